#include "ops/transpose_kernels.h"

#include "core/source.h"
#include "ops/common.h"
#include "transpose/params.h"

namespace rtk {
namespace {

using Path = TransposeVariant::Path;

constexpr int line_bytes = 128;
constexpr i64 small_bytes = 16 << 20;
constexpr i64 tiny_elements = 2 << 20;
constexpr i64 streaming_bytes = 8 << 20;  // Beyond what a CPU's cache would keep for the next reader.
constexpr int capped_stages = 4;  // Used only when a block has several tiles, as under a cap on multiprocessors.

struct Template {
  std::string_view name;
  std::string_view header;
  std::string_view kernel;
};

// In the order of Path.
constexpr Template templates[] = {{"aligned", "transpose/aligned.cuh", "AlignedTranspose"},
                                  {"ragged", "transpose/ragged.cuh", "RaggedTranspose"},
                                  {"strided", "transpose/strided.cuh", "StridedTranspose"},
                                  {"cached", "transpose/cpu.h", "CpuTranspose"},
                                  {"streaming", "transpose/cpu.h", "CpuTranspose"}};

/// The bytes in one of its columns and in one of its rows.
struct Tile {
  int down;
  int across;
  int threads;
};

/// For elements of 1, 2, 4 and 8 bytes, as measured on Hopper.
std::array<Tile, 4> best_tiles(const TransposeVariant& variant, bool accumulate) {
  const bool aligned = variant.path == Path::aligned;
  if (variant.small)
    return {aligned ? Tile{64, 128, 128} : Tile{128, 128, 256}, {128, 256, 128}, {128, 256, 128}, {128, 256, 128}};
  if (accumulate && aligned) return {Tile{}, {128, 256, 256}, {256, 128, 256}, {256, 128, 256}};
  if (accumulate) return {Tile{}, {512, 128, 512}, {512, 128, 512}, {512, 128, 512}};
  if (aligned) return {Tile{128, 128, 128}, {256, 256, 128}, {512, 256, 128}, {256, 512, 128}};
  return {Tile{128, 256, 256}, {256, 256, 256}, {256, 256, 256}, {256, 256, 128}};
}

u8 short_side(i64 bytes) {
  return bytes > line_bytes / 2 ? 0 : static_cast<u8>(std::bit_ceil(static_cast<u64>(bytes)));
}

int tile_bytes(Path path, const Config& config, int size, bool accumulate) {
  switch (path) {
    case Path::aligned: return device::aligned_tile_bytes(config.block_m, config.block_n, size);
    case Path::ragged: return device::ragged_tile_bytes(config.block_m, config.block_n, size, accumulate);
    case Path::strided: return device::strided_tile_bytes(config.block_m, config.block_n, size);
    default: return cpu_tile_buffer_bytes(config, size);
  }
}

/// The strided kernel uses only its tile's area, which must give every thread from one element to a few registers'
/// worth.
Config fit_strided(Config config, int size, const Target& target) {
  const int most = config.num_warps * target.wave_size * std::min(32, 64 / size) / (config.num_warps > 8 ? 2 : 1);
  while (config.block_m * config.block_n > most)
    (config.block_m > config.block_n ? config.block_m : config.block_n) /= 2;
  config.num_warps = std::min(config.num_warps, config.block_m * config.block_n / target.wave_size);
  config.num_stages = 1;
  return config;
}

/// TMA adds the 16-bit types with the reference's bits.
bool can_use_tma(const TransposeVariant& variant, bool accumulate, const Target& target) {
  return target.has_bulk_copy && variant.path == Path::aligned && variant.short_m == 0 && variant.short_n == 0 &&
         (!accumulate || size_of(variant.dtype) == 2);
}

}  // namespace

Config fit_tma_tile(Config config, int size) {
  constexpr int most_bytes = 32 << 10;
  config.block_m = std::min(config.block_m, DescriptorFields::max_box_side);
  config.block_n = std::min(config.block_n, DescriptorFields::max_box_side);
  config = fit_tile(config, line_bytes / size, most_bytes,
                    [&](const Config& tile) { return tile.block_m * tile.block_n * size; });
  return overlay({.num_stages = 1, .tma = 1}, config);
}

void describe_transpose_maps(const Tensor& src, const Tensor& dst, const Config& config, bool accumulate, Plan& plan,
                             device::TensorMap& src_map, device::TensorMap& dst_map) {
  // Rewritable maps are neither folded nor widened, so the tiles lie in shared memory as the kernel expects.
  const Dims tile = TransposeShape{1, config.block_m, config.block_n}.dims(src.rank() == 3);
  plan.describe(src_map, derive_map(src, {.tile = tile, .rewritable = true}));
  const TensorMapUse use = accumulate ? TensorMapUse::reduce : TensorMapUse::store;
  plan.describe(dst_map,
                derive_map(dst, {.tile = transposed(tile), .use = use, .swizzle = line_bytes, .rewritable = true}));
}

TransposeVariant classify_transpose(DType dtype, bool accumulate, const TransposeShape& shape, Layout layout,
                                    const Target& target) {
  const int size = size_of(dtype);
  const i64 down = shape.m * size;
  const i64 across = shape.n * size;
  const i64 bytes = shape.batches * shape.m * across;
  TransposeVariant variant{accumulate ? dtype : bytes_type(size), Path::strided, 0, 0, false};
  if (!target.is_gpu()) {
    const bool streams = !accumulate && layout != Layout::strided && bytes > streaming_bytes;
    variant.path = streams ? Path::cpu_streaming : Path::cpu_cached;
    return variant;
  }

  if (layout == Layout::strided || std::max(down, across) <= line_bytes / 2) return variant;
  // The aligned variant without short sides may go by TMA, whose coordinates have 32 bits.
  const bool in_reach =
      std::min(down, across) <= line_bytes / 2 || (shape.batches | shape.m | shape.n) <= INT32_MAX / 2;
  if (layout == Layout::dense && (down | across) % vector_bytes == 0 && in_reach) {
    variant.path = Path::aligned;
    variant.short_m = short_side(down);
    variant.short_n = short_side(across);
  } else if (std::min(down, across) > device::sector_bytes) {
    variant.path = Path::ragged;
  } else {
    return variant;
  }
  variant.small = bytes <= small_bytes && variant.short_m == 0 && variant.short_n == 0;
  variant.tiny = variant.path == Path::ragged && bytes <= tiny_elements * size;
  return variant;
}

std::vector<i64> transpose_sides(DType dtype, i64 batches, i64 other_side) {
  const int size = size_of(dtype);
  SizeClasses classes{.multiples = {vector_bytes / size}};
  for (int bytes = vector_bytes; bytes <= line_bytes / 2; bytes *= 2) classes.limits.push_back(bytes / size);
  if (other_side != Field::unset) {
    for (const i64 elements : {tiny_elements, streaming_bytes / size, small_bytes / size})
      classes.limits.push_back(elements / batches / other_side);
  }
  return sizes_across(classes);
}

std::vector<Config> transpose_candidates(const TransposeVariant& variant, bool accumulate, const Target& target) {
  const int size = size_of(variant.dtype);
  std::vector<Config> configs;
  const auto add = [&](int down, int across, int threads) {
    configs.push_back({down / size, across / size, std::max(threads / target.wave_size, 1), capped_stages});
  };

  if (!target.is_gpu()) {
    for (const int down : {512, 256, 1024}) add(down, (64 << 10) / down * size, 0);
  } else if (variant.path == Path::strided) {
    for (const int threads : {128, 256}) add(32 * size, 64 * size, threads);
  } else if (variant.short_m != 0 || variant.short_n != 0) {
    for (const int bytes : {4 << 10, 8 << 10}) {
      const int other = bytes * size / std::max(variant.short_m, variant.short_n);
      add(variant.short_m != 0 ? variant.short_m : other, variant.short_m != 0 ? other : variant.short_n, 128);
    }
  } else {
    if (variant.tiny) configs.push_back({32, 32, 128 / target.wave_size, 1});
    const Tile best = best_tiles(variant, accumulate)[ceil_log2(size)];
    add(best.down, best.across, best.threads);
    add(accumulate ? 256 : 128, size == 1 ? 256 : 128, accumulate ? 512 : 256);
  }
  if (can_use_tma(variant, accumulate, target)) configs.push_back(overlay({.tma = 1}, configs.front()));
  return configs;
}

Instance instantiate_transpose(std::string_view op, const TransposeVariant& variant, bool accumulate, Config config,
                               const Target& target) {
  const int size = size_of(variant.dtype);
  const Path path = variant.path;
  const int least = path == Path::strided ? 8 : (path == Path::ragged ? device::sector_bytes : 16) / size;
  const auto bytes = [&](const Config& tile) { return tile_bytes(path, tile, size, accumulate); };
  const bool tma = config.tma > 0 && can_use_tma(variant, accumulate, target);
  config = fit_tile(fit_block(config, target), least, target.is_gpu() ? target.shared_bytes : cpu_buffer_bytes, bytes);
  if (tma) config = fit_tma_tile(config, size);
  if (path == Path::strided) config = fit_strided(config, size, target);

  Template source = templates[static_cast<int>(path)];
  if (tma) source = {"tma", "transpose/tma.cuh", "TmaTranspose"};
  if (path == Path::ragged && is_elementwise(config, target))
    source = {"elementwise", "transpose/elementwise.cuh", "ElementwiseTranspose"};
  const std::string type = accumulate ? cat(variant.dtype) : cat('b', 8 * size);
  Instance instance{config, cat(op, '_', type, '_', source.name, name_suffix(config)), {}};
  Spec spec;
  spec.type("T", accumulate ? type : cat('u', 8 * size)).flag("accumulate", accumulate);
  spec.constant("block_m", config.block_m).constant("block_n", config.block_n);
  if (target.is_gpu()) {
    spec.constant("num_warps", config.num_warps).constant("num_stages", config.num_stages);
    instance.block = {
        config.num_warps * target.wave_size,
        tma ? device::tma_tile_bytes(config.block_m, config.block_n, size) : bytes(config) * config.num_stages};
  } else {
    spec.flag("streaming", path == Path::cpu_streaming);
  }
  instance.source = spec.instantiate(source.header, source.kernel, instance.name);
  return instance;
}

}  // namespace rtk

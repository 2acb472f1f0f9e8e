#include "ops/transpose/kernels.h"

#include "core/source.h"
#include "ops/common.h"
#include "ops/transpose/thin.h"
#include "transpose/params.h"

namespace rtk {
namespace {

using Path = TransposeVariant::Path;

constexpr i64 small_bytes = 16 << 20;
constexpr i64 tiny_elements = 2 << 20;
constexpr i64 streaming_bytes = 8 << 20;  // Beyond what a CPU's cache would keep for the next reader.
constexpr int capped_buffers = 4;  // Used only when a block has several tiles, as under a cap on multiprocessors.

// Below these, a matrix makes poor use of the aligned or ragged kernel's tile, and goes to the thin kernel.
constexpr i64 filling_side = 64;
constexpr i64 filling_ragged_rows = 192;  // The ragged kernel writes the two ends of each column by elements.
constexpr i64 filling_ragged_row_bytes = 96;
constexpr i64 filling_bytes = 16 << 10;
constexpr i64 filling_bytes_of_cut_tile = 4 << 10;

struct Template {
  std::string_view name;
  std::string_view header;
  std::string_view kernel;
};

// In the order of TransposeKernel.
constexpr Template templates[] = {{"aligned", "transpose/aligned.cuh", "AlignedTranspose"},
                                  {"tma", "transpose/tma.cuh", "TmaTranspose"},
                                  {"ragged", "transpose/ragged.cuh", "RaggedTranspose"},
                                  {"elementwise", "transpose/elementwise.cuh", "ElementwiseTranspose"},
                                  {"thin", "transpose/thin.cuh", "ThinTranspose"},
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
  if (accumulate) return {Tile{}, {512, 128, 256}, {512, 128, 256}, {512, 128, 512}};
  if (aligned) return {Tile{128, 128, 128}, {256, 256, 128}, {512, 256, 128}, {256, 512, 128}};
  return {Tile{128, 256, 256}, {256, 256, 256}, {256, 256, 256}, {256, 256, 128}};
}

u8 short_side(i64 bytes) {
  return bytes > line_bytes / 2 ? 0 : static_cast<u8>(std::bit_ceil(static_cast<u64>(bytes)));
}

int tile_bytes(Path path, const Tiling& tiling, int size, bool accumulate) {
  switch (path) {
    case Path::aligned: return device::aligned_tile_bytes(tiling.rows, tiling.cols, size);
    case Path::ragged: return device::ragged_tile_bytes(tiling.rows, tiling.cols, size, accumulate);
    case Path::thin: return device::thin_tile_bytes(tiling.rows, tiling.cols, size);
    case Path::strided: return device::strided_tile_bytes(tiling.rows, tiling.cols, size);
    default: return cpu_tile_buffer_bytes(tiling, size);
  }
}

/// In elements. The thin kernel uses only its tile's area, which raising a side would take out of its range.
int least_tile_side(Path path, int size) {
  if (path == Path::thin) return 1;
  if (path == Path::strided) return 8;
  return (path == Path::ragged ? device::sector_bytes : vector_bytes) / size;
}

/// The strided kernel uses only its tile's area, which must give each thread from one element to a few registers full.
void fit_strided(Tiling& tiling, int size, const Target& target) {
  const int most = tiling.threads(target) * std::min(32, 64 / size) / (tiling.warps > 8 ? 2 : 1);
  while (tiling.elements() > most) tiling.halve();
  tiling.warps = std::min(tiling.warps, tiling.elements() / target.wave_size);
  tiling.buffers = 1;
}

/// TMA adds the 16-bit types with the reference's bits.
bool can_use_tma(const TransposeVariant& variant, bool accumulate, const Target& target) {
  return target.has_bulk_copy && variant.path == Path::aligned && variant.short_m == 0 && variant.short_n == 0 &&
         (!accumulate || size_of(variant.dtype) == 2);
}

}  // namespace

void fit_tma_tile(Tiling& tiling, int size) {
  constexpr int most_bytes = 32 << 10;
  tiling.rows = std::min(tiling.rows, DescriptorFields::max_box_side);
  tiling.cols = std::min(tiling.cols, DescriptorFields::max_box_side);
  tiling.fit(line_bytes / size, most_bytes, [&](const Tiling& tile) { return tile.elements() * size; });
  tiling.buffers = 1;
}

void describe_transpose_maps(const Tensor& src, const Tensor& dst, const Tiling& tiling, bool accumulate, Plan& plan,
                             device::TensorMap& src_map, device::TensorMap& dst_map) {
  // Rewritable maps are neither folded nor widened, so the tiles lie in shared memory as the kernel expects.
  const Dims tile = TransposeShape{1, tiling.rows, tiling.cols}.dims(src.rank() == 3);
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

  if (layout == Layout::strided) return variant;
  const i64 shorter = std::min(down, across);
  // The aligned variant without short sides may go by TMA, whose coordinates have 32 bits.
  const bool in_reach = shorter <= line_bytes / 2 || (shape.batches | shape.m | shape.n) <= INT32_MAX / 2;
  const bool aligned = layout == Layout::dense && (down | across) % vector_bytes == 0 && in_reach;
  const bool has_cut_tile = aligned && shorter <= line_bytes / 2;
  const bool fills_tile = has_cut_tile
                              ? shape.m * across >= filling_bytes_of_cut_tile
                              : shape.m * across >= filling_bytes && shorter >= filling_side * size &&
                                    (aligned || (shape.m >= filling_ragged_rows && across >= filling_ragged_row_bytes));
  // A tiny problem waits on latency, to which an empty part of a tile adds nothing.
  const bool tiny = bytes <= tiny_elements * size;
  const bool too_short = std::max(down, across) <= line_bytes / 2 || (!aligned && shorter <= device::sector_bytes);
  if (too_short || (!fills_tile && !tiny)) {
    variant.path = Path::thin;
    variant.needs_large_tile = accumulate || shorter >= filling_side * size;
  } else if (has_cut_tile) {
    variant.path = Path::aligned;
    variant.short_m = short_side(down);
    variant.short_n = short_side(across);
  } else {
    variant.path = aligned ? Path::aligned : Path::ragged;
    // With more matrices, only a few odd sizes would both fill a tile and be small, and warm-up would not find them.
    variant.small = tiny || (bytes <= small_bytes && shape.batches <= small_bytes / (2 * filling_bytes));
    variant.tiny = !aligned && tiny;
  }
  return variant;
}

std::vector<i64> transpose_sides(DType dtype, i64 batches, i64 other_side) {
  const int size = size_of(dtype);
  SizeClasses classes{.multiples = {vector_bytes / size}};
  for (int bytes = vector_bytes; bytes <= line_bytes / 2; bytes *= 2) classes.limits.push_back(bytes / size);
  classes.limits.insert(classes.limits.end(),
                        {filling_side - 1, filling_ragged_rows - 1, (filling_ragged_row_bytes - 1) / size});
  classes.limits.push_back(filling_bytes_of_cut_tile / vector_bytes);  // Beside the shortest other side.
  if (other_side != Field::unset) {
    for (const i64 bytes : {filling_bytes_of_cut_tile, filling_bytes})
      classes.limits.push_back((bytes - 1) / size / other_side);
    for (const i64 elements : {tiny_elements, streaming_bytes / size, small_bytes / size})
      classes.limits.push_back(elements / batches / other_side);
  }
  return sizes_across(classes);
}

std::vector<Config> transpose_candidates(const TransposeVariant& variant, bool accumulate, const Target& target) {
  const int size = size_of(variant.dtype);
  std::vector<Config> configs;
  const auto add = [&](int down, int across, int threads) {
    configs.push_back(
        Tiling{down / size, across / size, std::max(threads / target.wave_size, 1), capped_buffers}.config());
  };

  if (!target.is_gpu()) {
    for (const int down : {512, 256, 1024}) add(down, (64 << 10) / down * size, 0);
  } else if (variant.path == Path::strided) {
    for (const int threads : {128, 256}) add(32 * size, 64 * size, threads);
  } else if (variant.path == Path::thin) {
    add(128 * size, variant.needs_large_tile ? 256 : 128, 128);  // Only the area counts.
    add(64 * size, 128, 128);
    add(128 * size, 256, 256);
  } else if (variant.short_m != 0 || variant.short_n != 0) {
    for (const int bytes : {4 << 10, 8 << 10}) {
      const int other = bytes * size / std::max(variant.short_m, variant.short_n);
      add(variant.short_m != 0 ? variant.short_m : other, variant.short_m != 0 ? other : variant.short_n, 128);
    }
  } else {
    // Eight elements a thread and one buffer: the elementwise kernel.
    if (variant.tiny) configs.push_back(Tiling{32, 32, 128 / target.wave_size, 1}.config());
    const Tile best = best_tiles(variant, accumulate)[ceil_log2(size)];
    add(best.down, best.across, best.threads);
    add(accumulate ? 256 : 128, size == 1 ? 256 : 128, accumulate ? 512 : 256);
  }
  if (can_use_tma(variant, accumulate, target)) configs.push_back(overlay({.tma = 1}, configs.front()));
  return configs;
}

Instance instantiate_transpose(std::string_view op, const TransposeVariant& variant, bool accumulate,
                               const Config& config, const Target& target) {
  const int size = size_of(variant.dtype);
  const Path path = variant.path;
  const auto bytes = [&](const Tiling& tile) { return tile_bytes(path, tile, size, accumulate); };
  Tiling tiling = Tiling::wanted(config, target, can_use_tma(variant, accumulate, target));
  if (path == Path::thin) fit_thin_area(tiling, size);
  tiling.fit(least_tile_side(path, size), target.is_gpu() ? target.shared_bytes : cpu_buffer_bytes, bytes);
  if (tiling.tma) fit_tma_tile(tiling, size);
  if (path == Path::strided) fit_strided(tiling, size, target);

  const TransposeKernel which = transpose_kernel(variant, tiling, target);
  const Template& source = templates[static_cast<int>(which)];
  const std::string type = accumulate ? cat(variant.dtype) : cat('b', 8 * size);
  Instance instance{tiling.config(), cat(op, '_', type, '_', source.name, name_suffix(tiling.config())), {}};
  Spec spec;
  spec.type("T", accumulate ? type : cat('u', 8 * size)).flag("accumulate", accumulate);
  spec.constant("block_m", tiling.rows).constant("block_n", tiling.cols);
  if (target.is_gpu()) {
    spec.constant("num_warps", tiling.warps).constant("num_stages", tiling.buffers);
    instance.block = {tiling.threads(target), tiling.tma ? device::tma_tile_bytes(tiling.rows, tiling.cols, size)
                                                         : bytes(tiling) * tiling.buffers};
  } else {
    spec.flag("streaming", path == Path::cpu_streaming);
  }
  if (which == TransposeKernel::elementwise) {
    spec.constant("m", variant.m).constant("n", variant.n);
    // An add reads its destination first too, and is 0.2 us faster with the loop, which asks for every parameter at
    // once.
    spec.flag("loops", variant.m == 0 || target.max_blocks < tiny_elements || accumulate);
    if (variant.m != 0) instance.name += cat("_m", variant.m, "_n", variant.n);
  }
  instance.source = spec.instantiate(source.header, source.kernel, instance.name);
  return instance;
}

}  // namespace rtk

#include "ops/copy/kernels.h"

#include "copy/params.h"

namespace rtk {
namespace {

using Movement = CopyVariant::Movement;

constexpr int least_tma_tile_bytes = 1 << 10;
constexpr int most_tma_tile_bytes = 64 << 10;

/// A kernel whose threads move the data themselves.
struct Template {
  std::string_view suffix;
  std::string_view header;
  std::string_view kernel;
  int most_per_thread;  // The elements or Vectors that it can hold in registers.
};

// In the order of Movement.
constexpr Template templates[] = {{"", "copy/strided.cuh", "StridedCopy", 16},
                                  {"_ragged", "copy/ragged.cuh", "RaggedCopy", 4},
                                  {"_aligned", "copy/gpu.cuh", "AlignedCopy", 4}};

bool assigns(const CopyVariant& variant) { return variant.combine == static_cast<int>(device::Combine::assign); }

/// TMA's own reduction has no f32 minimum or maximum, and its f32 add flushes subnormals.
bool can_use_tma(const CopyVariant& variant, const Target& target) {
  return target.has_bulk_copy && variant.path == Movement::aligned && variant.dtype != DType::f32;
}

/// The very kernel of the transposing op, so that the two share a binary. A copy's block_n may be longer than a tile's
/// side can be.
Instance by_transposing(const CopyVariant& variant, Config config, const Target& target) {
  config.block_n = std::min(config.block_n, max_tile_side);
  const std::string_view op = assigns(variant) ? "transpose_copy" : "transpose_add";
  return instantiate_transpose(op, variant.transpose, !assigns(variant), config, target);
}

// Each of these finishes a kernel whose name begins with `stem`, and whose `spec` has its type and its reduction.

Instance on_cpu(const std::string& stem, Spec& spec, const CopyBlock& wanted) {
  const CopyBlock task{.elements = wanted.elements};
  const std::string name = stem + name_suffix(task.config());
  return {task.config(), name, spec.constant("block_n", task.elements).instantiate("copy/cpu.h", "Copy", name)};
}

Instance by_tma(const std::string& stem, Spec& spec, const CopyBlock& wanted, int size, const Target& target) {
  const int tile_bytes = std::clamp(wanted.elements * size, least_tma_tile_bytes, most_tma_tile_bytes);
  const int tiles_that_fit = (target.shared_bytes - ring_barrier_bytes) / tile_bytes;
  const CopyBlock block{tile_bytes / size, 1, std::min(wanted.ring_tiles, tiles_that_fit), true};
  const std::string name = cat(stem, "_tma", name_suffix(block.config()));
  spec.constant("tile_bytes", tile_bytes).constant("num_stages", block.ring_tiles);
  return {block.config(),
          name,
          spec.instantiate("copy/tma.cuh", "TiledCopy", name),
          {target.wave_size, ring_barrier_bytes + tile_bytes * block.ring_tiles}};
}

Instance by_threads(const std::string& stem, Spec& spec, const CopyBlock& wanted, const CopyVariant& variant,
                    const Target& target) {
  const Template& source = templates[static_cast<int>(variant.path)];
  const int warps = fit_warps(wanted.warps, target);
  const int threads = warps * target.wave_size;
  const int per_pass = threads * variant.unit_length();
  const int per_thread = std::clamp(wanted.elements / per_pass, 1, source.most_per_thread);
  const CopyBlock block{per_thread * per_pass, warps};
  const std::string name = cat(stem, source.suffix, name_suffix(block.config()));
  spec.constant("num_warps", warps).constant("per_thread", per_thread);
  return {block.config(), name, spec.instantiate(source.header, source.kernel, name), {threads}};
}

}  // namespace

std::vector<Config> copy_candidates(const CopyVariant& variant, const Target& target) {
  if (variant.path == Movement::transposed) return transpose_candidates(variant.transpose, !assigns(variant), target);
  const int size = size_of(variant.dtype);
  if (!target.is_gpu()) return {CopyBlock{(256 << 10) / size}.config()};
  const int warps = 256 / target.wave_size;
  if (variant.path == Movement::strided) {
    // A thread keeps memory busy with 16 bytes, in at least four loads. A reduction is fastest with just four elements.
    const int per_thread = assigns(variant) ? std::max(vector_bytes / size, 4) : 4;
    return {CopyBlock{256 * per_thread, warps, 1}.config()};
  }
  if (variant.path == Movement::ragged)
    return {CopyBlock{4096 / size, warps / 2, 1}.config(), CopyBlock{16384 / size, warps, 1}.config()};

  // The first has a ring too, for a caller whose config asks for TMA and says no more.
  constexpr int ring_tiles = 4;
  std::vector<Config> configs;
  for (const int bytes : {8192, 4096})
    configs.push_back(overlay({.tma = -1}, CopyBlock{bytes / size, warps, ring_tiles}.config()));
  if (can_use_tma(variant, target)) configs.push_back(CopyBlock{8192 / size, 1, ring_tiles, true}.config());
  return configs;
}

Instance instantiate_copy(std::string_view op, const CopyVariant& variant, const Config& config, const Target& target) {
  if (variant.path == Movement::transposed) return by_transposing(variant, config, target);
  const CopyBlock wanted = CopyBlock::of(config);
  const int size = size_of(variant.dtype);
  const std::string type = assigns(variant) ? cat('u', 8 * size) : cat(variant.dtype);
  const std::string stem = cat(op, '_', assigns(variant) ? "" : cat(reduction_names[variant.combine - 1], '_'), type);
  Spec spec;
  spec.type("T", type).constant("combine", variant.combine);
  if (!target.is_gpu()) return on_cpu(stem, spec, wanted);
  if (wanted.tma && can_use_tma(variant, target)) return by_tma(stem, spec, wanted, size, target);
  return by_threads(stem, spec, wanted, variant, target);
}

}  // namespace rtk

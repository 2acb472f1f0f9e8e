// Which transpose kernel a problem gets, and with which tiles.
#pragma once

#include <array>
#include <vector>

#include "ops/transpose_axes.h"

namespace rtk {

struct TransposeVariant {
  enum class Path : u8 { aligned, ragged, strided, cpu_cached, cpu_streaming };

  DType dtype;  // For a copy, only its size counts.
  Path path;
  u8 short_m;  // If not 0, a side of the matrix has at most this many bytes, and the tile is cut to match.
  u8 short_n;
  bool small;         // Too few tiles of the usual size to fill a card.
  bool tiny = false;  // Ragged, and with so few elements that the time before the first load is what counts.
  std::array<u8, 3> unused{};
};

TransposeVariant classify_transpose(DType dtype, bool accumulate, const TransposeShape& shape, Layout layout,
                                    const Target& target);

/// The lengths of one side that reach every variant. The other side may be unset, and is then left to vary the total.
std::vector<i64> transpose_sides(DType dtype, i64 batches, i64 other_side);

std::vector<Config> transpose_candidates(const TransposeVariant& variant, bool accumulate, const Target& target);

Instance instantiate_transpose(std::string_view op, const TransposeVariant& variant, bool accumulate, Config config,
                               const Target& target);

/// On the ragged path, so small a tile with one stage needs no asynchronous copies, and goes by single elements.
inline bool is_elementwise(const Config& config, const Target& target) {
  return config.num_stages == 1 && config.block_m * config.block_n <= 16 * config.num_warps * target.wave_size;
}

/// The buffer that the CPU turns a tile into, and the most that it may take, so that it stays in the cache.
inline int cpu_tile_buffer_bytes(const Config& config, int size) {
  return (config.block_m * size + 64) * config.block_n;
}
inline constexpr int cpu_buffer_bytes = 96 << 10;

/// A tile for TMA is one box, with sides of at least 128 bytes.
Config fit_tma_tile(Config config, int size);

/// The last two axes of `src` and `dst` are those of the matrices.
void describe_transpose_maps(const Tensor& src, const Tensor& dst, const Config& config, bool accumulate, Plan& plan,
                             device::TensorMap& src_map, device::TensorMap& dst_map);

}  // namespace rtk

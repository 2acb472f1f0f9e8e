// Which transpose kernel a problem gets, and with which tiles.
#pragma once

#include <array>
#include <vector>

#include "ops/transpose/axes.h"
#include "ops/transpose/tiling.h"

namespace rtk {

struct TransposeVariant {
  enum class Path : u8 { aligned, ragged, strided, cpu_cached, cpu_streaming, thin };

  DType dtype;  // For a copy, only its size counts.
  Path path;
  u8 short_m;  // If not 0, a side of the matrix has at most this many bytes, and the tile is cut to match.
  u8 short_n;
  bool small;         // Too few tiles of the usual size to fill a GPU.
  bool tiny = false;  // Ragged, and with so few elements that the time before the first load is what counts.
  bool needs_large_tile = false;  // Thin, with runs that only a larger tile makes long: it has many, or reads them too.
  bool has_outer_axes = false;    // Ragged, and for a copy whose batch the elementwise kernel could not follow.
  u8 unused = 0;
  int m = 0;  // In a sized variant, the sides of every matrix.
  int n = 0;
};

TransposeVariant classify_transpose(DType dtype, bool accumulate, const TransposeShape& shape, Layout layout,
                                    const Target& target);

/// Only a tiny matrix spends enough of its time on index arithmetic to gain from a sized variant.
inline std::optional<TransposeVariant> sized_transpose(TransposeVariant variant, i64 m, i64 n) {
  if (!variant.tiny || m == Field::unset || n == Field::unset) return {};
  variant.m = static_cast<int>(m);
  variant.n = static_cast<int>(n);
  return variant;
}

/// The counts of matrices that reach every variant. So many that leave a square tile half empty are no tiny problem.
inline std::vector<i64> transpose_batches() { return {1, 513}; }

/// The lengths of one side that reach every variant. The other side may be unset, and is then left to vary the total.
std::vector<i64> transpose_sides(DType dtype, i64 batches, i64 other_side);

std::vector<Config> transpose_candidates(const TransposeVariant& variant, bool accumulate, const Target& target);

Instance instantiate_transpose(std::string_view op, const TransposeVariant& variant, bool accumulate,
                               const Config& config, const Target& target);

/// A variant's path allows one or two of these, and the tiling decides between them.
enum class TransposeKernel : u8 { aligned, tma, ragged, elementwise, thin, strided, cpu_cached, cpu_streaming };

inline TransposeKernel transpose_kernel(const TransposeVariant& variant, const Tiling& tiling, const Target& target) {
  using Path = TransposeVariant::Path;
  // With one buffer, a thread that has so few elements needs no asynchronous copies, and moves them singly.
  constexpr int few_elements = 16;
  switch (variant.path) {
    case Path::aligned: return tiling.tma ? TransposeKernel::tma : TransposeKernel::aligned;
    case Path::ragged: {
      const bool singly = tiling.buffers == 1 && tiling.elements() <= few_elements * tiling.threads(target);
      return singly && !variant.has_outer_axes ? TransposeKernel::elementwise : TransposeKernel::ragged;
    }
    case Path::thin: return TransposeKernel::thin;
    case Path::strided: return TransposeKernel::strided;
    default: return variant.path == Path::cpu_cached ? TransposeKernel::cpu_cached : TransposeKernel::cpu_streaming;
  }
}

/// The buffer that the CPU turns a tile into, and the most that it may take, so that it stays in the cache.
inline int cpu_tile_buffer_bytes(const Tiling& tiling, int size) { return (tiling.rows * size + 64) * tiling.cols; }
inline constexpr int cpu_buffer_bytes = 96 << 10;

/// A tile for TMA is one box, with sides of at least 128 bytes.
void fit_tma_tile(Tiling& tiling, int size);

/// The last two axes of `src` and `dst` are those of the matrices.
void describe_transpose_maps(const Tensor& src, const Tensor& dst, const Tiling& tiling, bool accumulate, Plan& plan,
                             device::TensorMap& src_map, device::TensorMap& dst_map);

}  // namespace rtk

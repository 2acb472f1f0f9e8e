// Which copy kernel a problem gets, and what a Config means to it.
#pragma once

#include "ops/transpose/kernels.h"

namespace rtk {

/// The values of reduce_into's `op`, in the order of device::Combine, which has `assign` before them.
inline constexpr std::string_view reduction_names[] = {"add", "min", "max"};

struct CopyVariant {
  /// How a GPU moves a row: by elements, or by Vectors that are shifted or that lie as they are needed. On any
  /// device, tensors that are contiguous along different axes go through a transpose's kernel.
  enum class Movement : int { strided, ragged, aligned, transposed };

  DType dtype;  // For a copy, only its size counts.
  int combine;  // A device::Combine.
  Movement path;
  TransposeVariant transpose{};

  /// The elements that a thread moves at once.
  int unit_length() const { return path == Movement::strided ? 1 : vector_bytes / size_of(dtype); }
};

/// A block's share of a copy.
struct CopyBlock {
  int elements;    // On the CPU, of a task; with TMA, of a tile.
  int warps;       // 0 on the CPU.
  int ring_tiles;  // Tiles that TMA may have in flight.
  bool tma;

  static CopyBlock of(const Config& config) {
    return {config.block_n, config.num_warps, config.num_stages, config.tma > 0};
  }
  Config config() const { return {0, elements, warps, ring_tiles, 0, tma ? 1 : 0}; }
};

/// The shared memory before the TMA kernel's ring of tiles.
inline constexpr int ring_barrier_bytes = 256;

std::vector<Config> copy_candidates(const CopyVariant& variant, const Target& target);

Instance instantiate_copy(std::string_view op, const CopyVariant& variant, const Config& config, const Target& target);

}  // namespace rtk

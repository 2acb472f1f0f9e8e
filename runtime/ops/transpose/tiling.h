// What a Config means to the transposing ops.
#pragma once

#include "ops/common.h"

namespace rtk {

inline constexpr int line_bytes = 128;  // Of a GPU's caches.

struct Tiling {
  int rows;  // Of the source, in a tile.
  int cols;
  int warps;    // In a block; 0 on the CPU.
  int buffers;  // Tiles that a block's shared memory holds, and so can have in flight; 0 on the CPU.
  bool tma;

  static Tiling of(const Config& config) {
    return {config.block_m, config.block_n, config.num_warps, config.num_stages, config.tma > 0};
  }

  /// With only as many warps as the target allows, and with TMA only if the kernel `can_use_tma`.
  static Tiling wanted(const Config& config, const Target& target, bool can_use_tma) {
    if (!target.is_gpu()) return {config.block_m, config.block_n, 0, 0, false};
    Tiling tiling = of(config);
    tiling.warps = fit_warps(tiling.warps, target);
    tiling.tma &= can_use_tma;
    return tiling;
  }

  Config config() const { return {rows, cols, warps, buffers, 0, tma ? 1 : 0}; }

  int elements() const { return rows * cols; }
  int threads(const Target& target) const { return warps * target.wave_size; }

  void halve() { (rows > cols ? rows : cols) /= 2; }

  /// Raises both sides to `least_side`, and halves the tile until `bytes(tiling)` is at most `limit`. Then keeps as
  /// many of the buffers as fit.
  template <typename Bytes>
  void fit(int least_side, int limit, const Bytes& bytes) {
    rows = std::max(rows, least_side);
    cols = std::max(cols, least_side);
    while (bytes(*this) > limit) halve();
    buffers = std::min(buffers, limit / bytes(*this));
  }
};

}  // namespace rtk

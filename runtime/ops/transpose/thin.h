// The tiles of the thin transpose, which takes their shape from the launch.
#pragma once

#include "ops/transpose/tiling.h"
#include "transpose/thin_params.h"

namespace rtk {

/// Only the area of a config's tile counts, and this brings it into the range that the kernel can use.
void fit_thin_area(Tiling& tiling, int size);

/// What a kernel that does more than transpose may have to forbid.
struct ThinFreedoms {
  bool several_matrices = true;  // In a tile.
  bool joined_lines = true;      // Of the source, in a run.
};

/// Completes `params`, whose matrices are set. Returns the bytes of shared memory that one tile takes.
int plan_thin_tiles(const Tiling& tiling, int size, const Target& target, device::ThinParams& params,
                    ThinFreedoms freedoms = {});

}  // namespace rtk

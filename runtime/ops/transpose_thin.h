// The tiles of the thin transpose, which takes their shape from the launch.
#pragma once

#include "ops/transpose_tiling.h"
#include "transpose/thin_params.h"

namespace rtk {

/// Only the area of a config's tile counts, and this brings it into the range that the kernel can use.
void fit_thin_area(Tiling& tiling, int size);

/// Completes `params`, whose matrices are set. Returns the bytes of shared memory that one tile takes.
int plan_thin_tiles(const Tiling& tiling, int size, const Target& target, device::ThinParams& params);

}  // namespace rtk

// How each copy kernel's work is shared out. Each function fills in that kernel's parameters.
#pragma once

#include "ops/copy/axes.h"

namespace rtk {

// These three return the number of threads that have work, when each moves up to `per_thread` Vectors or elements.

i64 plan_vectors(const Call& call, CopyAxes axes, int per_thread, Plan& plan);
i64 plan_ragged_rows(const Call& call, CopyAxes axes, int per_thread, Plan& plan);
i64 plan_elements(const Call& call, CopyAxes axes, int per_thread, Plan& plan);

/// For the CPU, and returns the number of tasks.
i64 plan_tasks(const Call& call, const CopyAxes& axes, int per_task, Plan& plan);

/// For TMA, and returns the number of tiles.
i64 plan_tiles(const Call& call, CopyAxes axes, bool assigns, i64 tile_bytes, Plan& plan);

}  // namespace rtk

// From a variant and a config to a row kernel's source, and from a kernel to its grid.
#pragma once

#include "core/kernel.h"
#include "ops/rows/variant.h"

namespace rtk::rows {

Instance instantiate(const Preset& preset, const RowVariant& variant, const Config& config, const Target& target);

/// Fills in the spans and walkers of `params`, whose tensors and sizes are set, and the grid.
void share_out(const Kernel& kernel, const Target& target, int max_sms, rt::device::RowParams& params, Plan& plan);

/// The same on the CPU.
void share_out_tasks(const Recipe& recipe, int task_elements, rt::device::RowParams& params, Plan& plan);

}  // namespace rtk::rows

// The tensors of a row op: checking their shapes, handing them to a kernel, and making some up for a problem.
#pragma once

#include "ops/rows/recipe.h"

namespace rtk::rows {

Problem describe(const Preset& preset, const Call& call);

/// Sets the addresses, sizes and strides.
void pass_tensors(const Preset& preset, const Call& call, const Quantizer& quantizer, rt::device::RowParams& params);

Call arrange(const Preset& preset, const Problem& problem);

}  // namespace rtk::rows

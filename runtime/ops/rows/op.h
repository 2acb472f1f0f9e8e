// The one Op behind every preset of the row kernel, and dequantize's.
#pragma once

#include "core/op.h"
#include "ops/rows/preset.h"

namespace rtk::rows {

/// Each lives as long as the process.
const Op& make_op(Preset::Definition definition);
const Op& make_dequantize_op(Preset::Definition definition);

}  // namespace rtk::rows

// The one Op behind every preset of the row kernel.
#pragma once

#include "core/op.h"
#include "ops/rows/preset.h"

namespace rtk::rows {

/// It lives as long as the process.
const Op& make_op(Preset::Definition definition);

}  // namespace rtk::rows

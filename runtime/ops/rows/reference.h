// The slow, obvious definition of a row op's result.
#pragma once

#include "ops/rows/preset.h"

namespace rtk::rows {

void reference(const Preset& preset, const Call& call);

}  // namespace rtk::rows

// rms_norm: T(v / sqrt(mean(v * v) + eps) * weight). What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

struct RmsNormParams {
  const void* weight;
  f32 eps;
  f32 weight_offset;
};

}  // namespace rt::builtin

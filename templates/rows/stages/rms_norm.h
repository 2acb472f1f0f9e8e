// rms_norm: T(v / sqrt(mean(v * v) + eps) * weight). What the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

template <typename Weight>
struct RmsNormParams {
  typename Weight::Params weight;
  f32 eps;
  f32 weight_offset;
};

}  // namespace rt::builtin

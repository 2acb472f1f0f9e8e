// rotate: H(v * pre * scale) * post. What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

/// Up to two vectors with a factor for each column. One that is as long as the rotation is wide `repeats`.
struct FactorVectors {
  const void* data[2];
  bool repeats[2];
};

struct RotateParams {
  f32 scale;
  FactorVectors pre;
  FactorVectors post;
};

}  // namespace rt::builtin

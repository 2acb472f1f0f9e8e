// act_and_mul: T(T(act(x)) * up). What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

enum class Activation : u8 { silu, gelu_tanh, swiglu_oai };

struct ActAndMulParams {
  f32 clamp;
};

}  // namespace rt::builtin

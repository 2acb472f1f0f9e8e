// The activations. What the host, the GPUs and the CPU share of act_and_mul and act.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

enum class Activation : u8 { silu, gelu_tanh, swiglu_oai, gelu, relu2, quick_gelu, sigmoid };

}  // namespace rt::builtin

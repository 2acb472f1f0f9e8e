// What act and act_and_mul share: the activations' names, costs and places in a Spec.
#pragma once

#include "ops/rows/stage.h"
#include "rows/stages/activation.h"

namespace rtk::rows {

using device::Activation;

/// In the order of Activation.
inline constexpr std::string_view activation_names[] = {"silu",  "gelu_tanh",  "swiglu_oai", "gelu",
                                                        "relu2", "quick_gelu", "sigmoid"};

inline int instructions_of(Activation activation) {
  switch (activation) {
    case Activation::relu2: return 3;
    case Activation::gelu: return 2 * activation_instructions;
    default: return activation_instructions;
  }
}

/// As a struct of that name.
inline void add_activation(KernelSource& source, std::string_view own, Activation activation) {
  const std::string_view name = activation_names[static_cast<int>(activation)];
  // The hardware's approximations may stand in only where a test on that hardware has shown that they give the portable
  // functions' bits: Activations.EveryInputGivesTheReferenceBits. For the sigmoid of f16, no dither does.
  const bool is_exact_enough =
      source.input_type == DType::bf16 || (source.input_type == DType::f16 && activation != Activation::sigmoid);
  const bool approximates = source.target.arch == "sm_90a" && is_exact_enough;
  source.spec.nest(
      own, Spec().member("static constexpr auto activation = Activation::", name).flag("approximates", approximates));
  source.name += cat('_', name);
}

}  // namespace rtk::rows

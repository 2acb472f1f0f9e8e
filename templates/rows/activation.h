// The activations, on one element, for GPUs and the CPU alike. Most are g * logistic(a polynomial of g).
#pragma once

#include "common/math.h"
#include "rows/stages/activation.h"

namespace rt::builtin {

/// What the logistic is taken of, in the precision F.
template <Activation activation, typename F>
RT_FN F logistic_argument(F g) {
  constexpr f64 gelu_slope = 1.5957691216057308;  // 2 sqrt(2 / pi)
  if constexpr (activation == Activation::gelu_tanh)
    return g * (g * g * static_cast<F>(gelu_slope * 0.044715) + static_cast<F>(gelu_slope));
  return activation == Activation::swiglu_oai || activation == Activation::quick_gelu ? g * static_cast<F>(1.702) : g;
}

/// The result is to be rounded to T. An f32 would show the rounding of the argument, so for it that is in f64.
/// `approximate` takes the hardware's logistic.
template <Activation activation, typename T, bool approximate = false>
RT_FN f32 activate(f32 g) {
  // A gate of minus infinity must give 0 too. A NaN that is lost here comes back through the other factor.
  const f32 finite = larger(g, -0x1p100F);
  if constexpr (activation == Activation::relu2) {
    return g < 0 ? 0 : g * g;
  } else if constexpr (activation == Activation::gelu) {
    return finite * normal_cdf<is_same<T, f32>, approximate>(g);
  } else {
    constexpr bool is_exact = activation == Activation::silu || activation == Activation::sigmoid;
    using F = Conditional<is_same<T, f32> && !is_exact, f64, f32>;
    const F argument = logistic_argument<activation, F>(g);
    const f32 factor = approximate ? approximate_logistic(argument) : logistic(argument);
    return activation == Activation::sigmoid ? factor : finite * factor;
  }
}

}  // namespace rt::builtin

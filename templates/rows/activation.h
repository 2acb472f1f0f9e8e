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

/// The approximation rounds to another T than the definition does for at most three inputs of the 65,536, which lie
/// next to a tie. Each shift deals those errors anew, and at least one in 1500 leaves none on Hopper. These are such
/// shifts.
template <Activation activation, typename T>
RT_FN constexpr Dither dither_for() {
  if (activation == Activation::swiglu_oai || activation == Activation::quick_gelu)
    return is_same<T, f16> ? Dither{-0x1.cp-2F, 0x1.5ab07cp0F} : Dither{-0x1.4p-20F, 0x1.00001p0F};
  if (!is_same<T, f16>) return {};
  return activation == Activation::silu ? Dither{-0x1.64p-2F, 0x1.45c204p0F} : Dither{-0x1.07p-2F, 0x1.31e20ap0F};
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
    const f32 factor = approximate ? approximate_logistic(argument, dither_for<activation, T>()) : logistic(argument);
    return activation == Activation::sigmoid ? factor : finite * factor;
  }
}

}  // namespace rt::builtin

// exp and logistic that give the same bits on every backend, because they are made only of operations that IEEE 754
// defines: multiply-adds and a reciprocal. docs/rows.md writes the steps down, since they are part of an op's result.
#pragma once

#include "common/convert.h"

namespace rt::builtin {

namespace math_detail {

constexpr f32 log2_e = 0x1.715476p0F;

/// Adding this to a number rounds it to an integer, and leaves that integer's biased exponent in the low bits.
constexpr f32 rounder = 0x1.8p23F + 127;

/// e^(x + tail) = fraction * 2^k.
struct Reduced {
  f32 fraction;  // From 0.707 to 1.415.
  u32 biased_k;  // In the low bits; the high ones are to be shifted out.

  template <typename Tail>
  RT_FN Reduced(f32 x, Tail tail) {
    const f32 rounded = multiply_add(x, log2_e, rounder);
    const f32 k = rounded - rounder;
    // ln 2 comes in two parts, or its rounding would cost 2 units in the last place for every 100 of k.
    f32 f = multiply_add(k, 0x1.05c61p-29F, multiply_add(k, -0x1.62e43p-1F, x));
    if constexpr (!is_same<Tail, None>) f += tail;
    // A minimax fit, whose own error is 0.05 units in the last place.
    fraction = multiply_add(1.3814467e-3F, f, 8.368781e-3F);
    fraction = multiply_add(fraction, f, 4.1668393e-2F);
    fraction = multiply_add(fraction, f, 1.666652e-1F);
    fraction = multiply_add(fraction, f, 4.9999994e-1F);
    fraction = multiply_add(fraction, f, 1);
    fraction = multiply_add(fraction, f, 1);
    biased_k = bit_cast<u32>(rounded);
  }
};

/// 1 / value, correctly rounded, for a value from 1 to 2^126.
RT_FN f32 reciprocal_in_range(f32 value) {
#if defined(__CUDA_ARCH__)
  // NVIDIA's own division takes these steps, behind a check of the range that would double their cost.
  f32 guess = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(value));
  return multiply_add(guess, multiply_add(-value, guess, 1), guess);
#else
  return 1 / value;
#endif
}

/// 1 / (1 + e^(y + tail)).
template <typename Tail>
RT_FN f32 logistic_of_minus(f32 y, Tail tail) {
  constexpr f32 least = -32;         // From here down, the sum rounds to 1 anyway.
  constexpr f32 largest = 87.3365F;  // 126 ln 2: beyond it the result would be subnormal.
  const Reduced e(y < least ? least : y, tail);
  const f32 result = reciprocal_in_range(multiply_add(e.fraction, bit_cast<f32>(e.biased_k << 23), 1));
  return y > largest ? 0 : result;
}

}  // namespace math_detail

/// e^x, within one unit in the last place. It overflows to infinity, and underflows through the subnormals to 0.
RT_FN f32 exp(f32 x) {
  const math_detail::Reduced e(x < -104 ? -104 : x > 89 ? 89 : x, None{});
  // Neither end's power of two is a normal number, so it is applied in halves.
  const i32 k = static_cast<i32>(e.biased_k - bit_cast<u32>(math_detail::rounder));
  const auto power_of_two = [](i32 exponent) { return bit_cast<f32>(static_cast<u32>(exponent + 127) << 23); };
  return e.fraction * power_of_two(k / 2) * power_of_two(k - k / 2);
}

/// 1 / (1 + e^-x), within three units in the last place. It is 0 below -87.3365, where it would be subnormal.
RT_FN f32 logistic(f32 x) { return math_detail::logistic_of_minus(-x, None{}); }

/// The same for an argument that was computed in f64. Rounding one near -80 to f32 would cost 64 units of the result.
RT_FN f32 logistic(f64 x) {
  const auto head = static_cast<f32>(x);
  return math_detail::logistic_of_minus(-head, head > -128 && head < 128 ? static_cast<f32>(head - x) : 0.0F);
}

/// By the hardware's approximations where there are any, in a third of the instructions. Its last bits depend on the
/// GPU, so it is for results that are rounded further, and only where a test of every input shows that none changes.
RT_FN f32 approximate_logistic(f32 x) {
#if defined(__CUDA_ARCH__)
  f32 power = 0, result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -math_detail::log2_e));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + power));
  return result;
#else
  return logistic(x);
#endif
}

}  // namespace rt::builtin

// exp, log, logistic, tanh and erf that give the same bits on every backend, because they are made only of operations
// that IEEE 754 defines: multiply-adds and a reciprocal. docs/recipes.md writes the steps down, since they are part of
// an op's result.
#pragma once

#include "common/in_range.h"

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

/// 1 / (1 + e^(y + tail)).
template <typename Tail>
RT_FN f32 logistic_of_minus(f32 y, Tail tail) {
  constexpr f32 least = -32;         // From here down, the sum rounds to 1 anyway.
  constexpr f32 largest = 87.3365F;  // 126 ln 2: beyond it the result would be subnormal.
  const Reduced e(y < least ? least : y, tail);
  const f32 result = in_range::reciprocal(multiply_add(e.fraction, bit_cast<f32>(e.biased_k << 23), 1));
  return y > largest ? 0 : result;
}

/// By Horner's rule, from the highest power down. The fits are minimax ones, of the relative error.
template <typename... Rest>
RT_FN f32 polynomial(f32 x, f32 sum, Rest... rest) {
  ((sum = multiply_add(sum, x, rest)), ...);
  return sum;
}

RT_FN f32 magnitude(f32 x) { return bit_cast<f32>(bit_cast<u32>(x) & f32_magnitude); }
RT_FN f32 with_sign_of(f32 x, f32 value) {
  return bit_cast<f32>(bit_cast<u32>(value) | (bit_cast<u32>(x) & ~f32_magnitude));
}

/// 2^x, where the platform `has_approximations`.
RT_FN f32 approximate_power([[maybe_unused]] f32 x) {
  f32 power = 0;
#if defined(__CUDA_ARCH__)
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
#endif
  return power;
}

#if defined(__CUDA_ARCH__)
constexpr bool has_approximations = true;
#else
constexpr bool has_approximations = false;
#endif

/// The chance that a standard normal variable is above `a`, which is not negative. It is e^(-a^2 / 2) times a smooth
/// function, so it is as accurate far out as near 0. An f32's square `has_tail` beyond its rounding.
template <bool has_tail, bool approximate>
RT_FN f32 upper_tail(f32 a) {
  constexpr f32 largest = 13;  // Beyond it the result is under 2^-126.
  const f32 t = in_range::reciprocal(multiply_add(a, 0.3125F, 1));
  const f32 smooth = t * polynomial(t, 3.5124633e-2F, -1.3491604e-1F, 1.3875431e-1F, -2.9688955e-3F, 1.0453326e-1F,
                                    1.09951235e-1F, 1.2485597e-1F, 1.2466562e-1F);
  f32 tail = 0;  // Within the choice below, it would take a branch for each element.
  if constexpr (approximate && has_approximations) {
    tail = smooth * approximate_power(a * a * (-0.5F * log2_e));
  } else {
    const f32 half = a * -0.5F, exponent = half * a;
    const Reduced e = has_tail ? Reduced(exponent, multiply_add(half, a, -exponent)) : Reduced(exponent, None{});
    tail = smooth * e.fraction * bit_cast<f32>(e.biased_k << 23);
  }
  return a > largest ? 0 : tail;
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

/// The standard normal distribution function, within 10 units in the last place. It is 0 below -13.
template <bool takes_any_f32 = true, bool approximate = false>
RT_FN f32 normal_cdf(f32 x) {
  const f32 tail = math_detail::upper_tail<takes_any_f32, approximate>(absolute(x));
  return x < 0 ? tail : 1 - tail;
}

/// Within three units in the last place, as are the next two.
RT_FN f32 erf(f32 x) {
  const f32 a = math_detail::magnitude(x);
  const f32 near = a * math_detail::polynomial(a * a, 7.853858e-5F, -8.0101925e-4F, 5.1883277e-3F, -2.6853811e-2F,
                                               1.12835854e-1F, -3.7612626e-1F, 1.1283791F);
  const f32 far = 1 - 2 * math_detail::upper_tail<false, false>(a * 1.4142135F);
  return math_detail::with_sign_of(x, a < 1 ? near : far);
}

RT_FN f32 tanh(f32 x) {
  const f32 a = math_detail::magnitude(x), square = a * a;
  const f32 series =
      math_detail::polynomial(square, -6.096937e-3F, 2.0997355e-2F, -5.3850953e-2F, 1.3332771e-1F, -3.3333328e-1F);
  const f32 near = multiply_add(a * square, series, a), far = 1 - 2 * logistic(-2 * a);
  return math_detail::with_sign_of(x, a < 0.625F ? near : far);
}

/// The natural logarithm. x is 2^k (1 + f), with 1 + f from 0.707 to 1.415.
RT_FN f32 log(f32 x) {
  constexpr u32 root_of_half = 0x3f3504f3;
  const bool is_subnormal = x < 0x1p-126F;
  const u32 bits = bit_cast<u32>(is_subnormal ? x * 0x1p24F : x) - root_of_half;
  const auto k = static_cast<f32>((static_cast<i32>(bits) >> 23) - (is_subnormal ? 24 : 0));
  const f32 f = bit_cast<f32>((bits & 0x7fffff) + root_of_half) - 1;
  const f32 series =
      math_detail::polynomial(f, -7.777935e-2F, 1.2777284e-1F, -1.3114052e-1F, 1.4196154e-1F, -1.6627093e-1F,
                              2.0001636e-1F, -2.5000778e-1F, 3.3333325e-1F, -4.9999997e-1F);
  const f32 result = multiply_add(k, 0x1.62e43p-1F, multiply_add(f * f, series, f));
  const f32 infinity = bit_cast<f32>(u32{f32_infinity});
  return x == 0 ? -infinity : x > 0 && x < infinity ? result : x > 0 ? x : bit_cast<f32>(u32{f32_magnitude});
}

/// 2^y may be computed as 2^(y + shift) * factor, where factor is 2^-shift. That changes only which way its errors
/// fall.
struct Dither {
  f32 shift = 0;
  f32 factor = 1;
};

/// By the hardware's approximations where there are any, in a third of the instructions. Its last bits depend on the
/// GPU, so it is for results that are rounded further, and only where a test of every input shows that none changes.
RT_FN f32 approximate_logistic(f32 x, [[maybe_unused]] Dither dither) {
#if defined(__CUDA_ARCH__)
  const f32 power = math_detail::approximate_power(multiply_add(x, -math_detail::log2_e, dither.shift));
  f32 result = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(multiply_add(power, dither.factor, 1)));
  return result;
#else
  return logistic(x);
#endif
}

}  // namespace rt::builtin

// The narrow floating-point types, and their conversions in software: the bits that every backend must give.
//
// All round to nearest even and keep subnormals. They have no branches, so that a CPU compiler vectorises them.
#pragma once

#include "common/base.h"

namespace rt::builtin {

// NOLINTBEGIN(readability-identifier-naming): these are spelt like the types of a problem's text.
struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

/// `fnuz` types have no -0: its code is their one NaN.
template <int mantissa, int exponent_bias, int largest, bool fnuz>
struct Fp8 {
  static constexpr int mantissa_bits = mantissa;
  static constexpr int bias = exponent_bias;
  static constexpr f32 limit = largest;
  static constexpr bool is_fnuz = fnuz;
  u8 bits;
};

using e4m3 = Fp8<3, 7, 448, false>;
using e5m2 = Fp8<2, 15, 57344, false>;
using e4m3fnuz = Fp8<3, 8, 240, true>;
using e5m2fnuz = Fp8<2, 16, 57344, true>;
// NOLINTEND(readability-identifier-naming)

constexpr u32 f32_magnitude = 0x7fffffff;
constexpr u32 f32_infinity = 0x7f800000;

template <typename T>
constexpr f32 largest_finite = is_same<T, f16>    ? 65504
                               : is_same<T, bf16> ? 0x1.fep127F
                                                  : 0x1.fffffep127F;

namespace soft {

/// The code of a non-negative f32 in a format with less range, which must reach that far.
template <int mantissa_bits, int bias>
RT_FN u32 narrow_magnitude(u32 magnitude) {
  // Adding a number whose last place is the format's at this exponent makes the f32 adder do the rounding. That
  // number's low bits hold the code's exponent, so the sum's hold the whole code, and a carry runs on as it should.
  constexpr u32 least_exponent = 127 + 1 - bias;
  const u32 steps = max(magnitude >> 23, u32{least_exponent}) - least_exponent;
  const u32 aligner = ((least_exponent + 23 - mantissa_bits + steps) << 23) + (steps << mantissa_bits);
  return bit_cast<u32>(bit_cast<f32>(magnitude) + bit_cast<f32>(aligner)) & 0xffff;
}

/// The opposite. A subnormal code, read as if it were normal, lies halfway between its value and the least normal one.
template <int mantissa_bits, int bias>
RT_FN f32 widen_magnitude(u32 code) {
  const auto as_normal = bit_cast<f32>((code << (23 - mantissa_bits)) + ((127 - bias) << 23));
  return min(as_normal, 2 * as_normal - bit_cast<f32>((128 - bias) << 23));
}

RT_FN f32 from_f16(u32 bits) {
  const u32 shifted = (bits & 0x7fff) << 13;
  const u32 finite = bit_cast<u32>(bit_cast<f32>(shifted) * 0x1p112F);  // Rebiases, and normalises subnormals.
  return bit_cast<f32>((bits & 0x8000) << 16 | (shifted >= 0x7c00 << 13 ? shifted | f32_infinity : finite));
}

RT_FN u32 to_f16(f32 value) {
  const u32 bits = bit_cast<u32>(value);
  const u32 magnitude = bits & f32_magnitude;
  const u32 code = narrow_magnitude<10, 15>(min(magnitude, bit_cast<u32>(65536.0F)));
  return magnitude > f32_infinity ? 0x7fff : (bits >> 16 & 0x8000) | code;
}

RT_FN u32 to_bf16(f32 value) {
  // NOLINTNEXTLINE(misc-redundant-expression): NVRTC 12.6 has no __builtin_isnan.
  const u32 bits = value != value ? 0x7fff0000 : bit_cast<u32>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// The sign is that of `bits`, and the magnitude rounds to no more than the limit.
template <typename Q>
RT_FN u32 to_fp8_in_range(u32 bits, u32 magnitude) {
  const u32 code = narrow_magnitude<Q::mantissa_bits, Q::bias>(magnitude);
  return Q::is_fnuz && code == 0 ? 0 : (bits >> 24 & 0x80) | code;
}

/// Saturates, infinities too.
template <typename Q>
RT_FN u32 to_fp8(f32 value) {
  const u32 bits = bit_cast<u32>(value);
  const u32 magnitude = bits & f32_magnitude;
  constexpr u32 nan = Q::is_fnuz ? 0x80 : 0x7f;
  return magnitude > f32_infinity ? nan : to_fp8_in_range<Q>(bits, min(magnitude, bit_cast<u32>(f32{Q::limit})));
}

template <typename Q>
RT_FN f32 from_fp8(u32 bits) {
  if constexpr (is_same<Q, e5m2>) return from_f16(bits << 8);
  const bool is_nan = Q::is_fnuz ? bits == 0x80 : (bits & 0x7f) == 0x7f;
  const auto magnitude = bit_cast<u32>(widen_magnitude<Q::mantissa_bits, Q::bias>(bits & 0x7f));
  return bit_cast<f32>(is_nan ? f32_magnitude : (bits & 0x80) << 24 | magnitude);
}

}  // namespace soft
// NOLINTBEGIN(readability-identifier-naming): these are named as their dtypes are.
/// Two 4-bit floats, the even column in the low half. Their magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
struct e2m1x2 {
  static constexpr int mantissa_bits = 1;
  static constexpr int bias = 1;
  static constexpr f32 limit = 6;
  u8 bits;
};

/// Two 4-bit integers in two's complement, in the same order.
struct i4x2 {
  static constexpr f32 limit = 7;
  u8 bits;
};

/// 2^(bits - 127), or NaN for 255.
struct e8m0 {
  u8 bits;
};
// NOLINTEND(readability-identifier-naming)

template <typename T>
concept IsFp8 = requires { T::is_fnuz; };

}  // namespace rt::builtin

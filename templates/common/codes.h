// The elements of quantised tensors: rounding values to their codes, a word at a time, and reading them back.
//
// A word has its first code in its low bits. All round to nearest even.
#pragma once

#include "common/convert.h"

namespace rt::builtin {

template <typename Q>
constexpr int codes_in_byte = is_same<Q, e2m1x2> || is_same<Q, i4x2> ? 2 : 1;

template <typename Q>
constexpr int code_bits = 8 / codes_in_byte<Q>;

template <typename Q>
constexpr int codes_in_word = 4 * codes_in_byte<Q>;

/// The largest magnitude that a quantiser writes.
template <typename Q>
constexpr f32 limit_of = Q::limit;
template <>
constexpr f32 limit_of<i8> = 127;

namespace codes_detail {

/// From here to twice this, an f32's last place is 1. So adding a small number to it rounds that number to an integer,
/// and leaves it in the low bits.
constexpr f32 rounder = 0x1p23F;
constexpr u32 rounder_bits = (127 + 23) << 23;

/// The sum of `count` copies of `term`, each `bits` further up than the last.
RT_FN constexpr u32 repeated(u32 term, int bits, int count) {
  u32 sum = 0;
  for (int i = 0; i < count; ++i) sum += term << bits * i;
  return sum;
}

/// The values are in range. With an offset that makes every code positive, shifting each one in is a multiply-add, and
/// what the rounders add to the word is a constant.
template <int bits, int count>
RT_FN u32 integer_codes(const f32* values, f32 multiplier) {
  constexpr u32 offset = 1 << (bits - 1);
  u32 word = 0;
#pragma unroll
  for (int i = count - 1; i >= 0; --i)
    word = (word << bits) + bit_cast<u32>(values[i] * multiplier + (rounder + offset));
  return (word - repeated(rounder_bits, bits, count)) ^ repeated(offset, bits, count);
}

/// The code of a magnitude `a`, in the low bits of a rounder. The codes lie on three straight lines, each flatter than
/// the last, so the least of the three is the right one:
///
///     2a       up to 2
///     a + 2    from 2 to 4
///     a/10 + 6 gives 6 up to the tie at 5, and then 7, as far as `a` goes. The slope is the f32 just under a tenth.
///
/// The argument is min(a / 8, 1).
RT_FN u32 rounded_e2m1(f32 eighth) {
  const auto line = [&](f32 slope, f32 start) { return bit_cast<i32>(multiply_add(eighth, slope, rounder + start)); };
  return min(min(line(16, 0), line(8, 2)), line(0x1.999998p-1F, 6));
}

/// The values are finite, and `multiplier` is a power of two.
template <int count>
RT_FN u32 e2m1_codes(const f32* values, f32 multiplier) {
  u32 word = 0;
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000
#pragma unroll
  for (int i = 0; i < count; i += 2) {
    u32 pair = 0;
    asm("{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, %2, %1; cvt.u32.u8 %0, b; }"
        : "=r"(pair)
        : "f"(values[i] * multiplier), "f"(values[i + 1] * multiplier));
    word |= pair << 4 * i;
  }
  return word;
#else
#pragma unroll
  for (int i = count - 1; i >= 0; --i) {
    const u32 with_sign = word << 1 | bit_cast<u32>(values[i]) >> 31;
    word = (with_sign << 3) + rounded_e2m1(saturated_magnitude(values[i], multiplier / 8));
  }
  return word - repeated(rounder_bits, 4, count);
#endif
}

}  // namespace codes_detail

/// The codes of `count` values times a multiplier: a byte of them, or a word, or for a 4-bit type also half a word.
template <typename Q, int count>
RT_FN u32 to_codes(const f32* values, f32 multiplier = 1) {
  if constexpr (is_same<Q, e2m1x2>) {
    return codes_detail::e2m1_codes<count>(values, multiplier);
  } else if constexpr (!IsFp8<Q>) {
    return codes_detail::integer_codes<code_bits<Q>, count>(values, multiplier);
  } else {
    f32 scaled[count];
#pragma unroll
    for (int i = 0; i < count; ++i) scaled[i] = values[i] * multiplier;
    return count == 1 ? narrow<Q>(scaled[0]).bits : narrow_to_word<Q>(scaled);
  }
}

template <typename Q>
RT_FN f32 from_codes(u32 word, int position) {
  constexpr u32 top = 1 << (code_bits<Q> - 1);
  if constexpr (IsFp8<Q>) {
    return widen_from_word<Q>(word, position);
  } else if constexpr (is_same<Q, e2m1x2>) {
    const u32 code = word >> 4 * position;
    return bit_cast<f32>((code & top) << 28 | bit_cast<u32>(soft::widen_magnitude<1, 1>(code % top)));
  } else {
    const u32 offset_code = (word >> code_bits<Q> * position ^ top) % (2 * top);
    return bit_cast<f32>(codes_detail::rounder_bits | offset_code) - (codes_detail::rounder + top);
  }
}

}  // namespace rt::builtin

// Arithmetic on a Vector of f16, bf16 or f32 as it lies in memory, each result rounded to that type.
//
// NVIDIA does two 16-bit elements in one instruction. Elsewhere they go through f32, which gives the same bits: it has
// more than twice their precision, so rounding twice is rounding once.
#pragma once

#include "common/gpu.cuh"

namespace rt::builtin::packed {

/// `combine(a, b)` in f32, for each element.
template <typename T, typename Combine>
RT_FN Vector through_f32(const Vector& a, const Vector& b, const Combine& combine) {
  f32 left[vector_length<T>], right[vector_length<T>];
  widen_vector<T>(a, left);
  widen_vector<T>(b, right);
#pragma unroll
  for (int i = 0; i < vector_length<T>; ++i) left[i] = combine(left[i], right[i]);
  return narrow_to_vector<T>(left);
}

#if defined(__CUDA_ARCH__)
#define RT_PACKED(instruction)                                                                          \
  if constexpr (is_same<T, f16> || (is_same<T, bf16> && __CUDA_ARCH__ >= 900)) {                        \
    Vector result;                                                                                      \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) {                                                     \
      if constexpr (is_same<T, f16>) {                                                                  \
        asm(instruction ".f16x2 %0, %1, %2;" : "=r"(result.word[i]) : "r"(a.word[i]), "r"(b.word[i]));  \
      } else {                                                                                          \
        asm(instruction ".bf16x2 %0, %1, %2;" : "=r"(result.word[i]) : "r"(a.word[i]), "r"(b.word[i])); \
      }                                                                                                 \
    }                                                                                                   \
    return result;                                                                                      \
  }
#else
#define RT_PACKED(instruction)
#endif

template <typename T>
RT_FN Vector add(const Vector& a, const Vector& b) {
  RT_PACKED("add.rn")
  return through_f32<T>(a, b, [](f32 x, f32 y) { return x + y; });
}

template <typename T>
RT_FN Vector multiply(const Vector& a, const Vector& b) {
  RT_PACKED("mul.rn")
  return through_f32<T>(a, b, [](f32 x, f32 y) { return x * y; });
}

/// These two keep a NaN of `a`. `b` is a bound, which is not NaN.
template <typename T>
RT_FN Vector at_most(const Vector& a, const Vector& b) {
  RT_PACKED("min.NaN")
  return through_f32<T>(a, b, [](f32 x, f32 y) { return x > y ? y : x; });
}

template <typename T>
RT_FN Vector at_least(const Vector& a, const Vector& b) {
  RT_PACKED("max.NaN")
  return through_f32<T>(a, b, [](f32 x, f32 y) { return x < y ? y : x; });
}

#undef RT_PACKED

/// Whether there is an instruction for the next function.
template <typename T>
#if defined(__CUDA_ARCH__)
constexpr bool has_magnitudes = sizeof(T) == 2 && __CUDA_ARCH__ >= 860;
#else
constexpr bool has_magnitudes = false;
#endif

/// Each half of the result has the largest magnitude in that half of `pair` and of the Vector's words, and any sign.
template <typename T, bool keeps_nan>
RT_FN u32 larger_magnitudes(u32 pair, const Vector& vector) {
  const auto larger = [](u32 a, [[maybe_unused]] u32 b) {
#if defined(__CUDA_ARCH__)
    if constexpr (is_same<T, f16> && keeps_nan) asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (is_same<T, f16> && !keeps_nan) asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (is_same<T, bf16> && keeps_nan) asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (is_same<T, bf16> && !keeps_nan) asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
    return a;
  };
  return larger(pair, larger(larger(vector.word[0], vector.word[1]), larger(vector.word[2], vector.word[3])));
}

/// Every element is `value`, rounded.
template <typename T>
RT_FN Vector splat(f32 value) {
  const f32 pair[2] = {value, value};
  const u32 word = narrow_to_word<T>(pair);
  return {{word, word, word, word}};
}

/// The even elements, or the odd ones, of two Vectors laid end to end.
template <typename T, int parity>
RT_FN Vector every_other(const Vector& low, const Vector& high) {
  Vector result;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32* const pair = (i < 2 ? low : high).word + i % 2 * 2;
    result.word[i] = sizeof(T) == 4 ? pair[parity] : permute_bytes(pair[0], pair[1], parity == 0 ? 0x5410 : 0x7632);
  }
  return result;
}

}  // namespace rt::builtin::packed

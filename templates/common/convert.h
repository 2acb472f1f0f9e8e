// Conversions between f32 and the narrow types: in hardware where that gives the bits of common/floats.h, else by it.
#pragma once

#include "common/floats.h"

namespace rt::builtin {

// ---- One element.

RT_FN f32 widen(f32 value) { return value; }
RT_FN f32 widen(bf16 value) { return bit_cast<f32>(u32{value.bits} << 16); }

RT_FN f32 widen(f16 value) {
#if defined(__CUDA_ARCH__)
  f32 wide = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#elif defined(__AMDGCN__) || defined(__F16C__) || defined(__aarch64__)
  return bit_cast<_Float16>(value.bits);
#else
  return soft::from_f16(value.bits);
#endif
}

template <IsFp8 Q>
RT_FN f32 widen(Q value) {
  return soft::from_fp8<Q>(value.bits);
}

RT_FN f32 widen(e8m0 value) {
  constexpr u32 least = 1 << 22;  // 2^-127 is subnormal.
  return bit_cast<f32>(value.bits == 255 ? f32_magnitude : max(u32{value.bits} << 23, u32{least}));
}

template <typename T>
RT_FN T narrow(f32 value) {
  if constexpr (is_same<T, f32>) {
    return value;
  } else if constexpr (is_same<T, bf16>) {
    return {static_cast<u16>(soft::to_bf16(value))};
  } else if constexpr (is_same<T, f16>) {
#if defined(__AMDGCN__)
    // Opaque to the compiler, which would otherwise fuse a multiply into the conversion and skip a rounding.
    asm("" : "+v"(value));
#endif
#if defined(__AMDGCN__) || defined(__F16C__) || defined(__aarch64__)
    return {bit_cast<u16>(static_cast<_Float16>(value))};
#else
    return {static_cast<u16>(soft::to_f16(value))};
#endif
  } else {
    return {static_cast<u8>(soft::to_fp8<T>(value))};
  }
}

/// a + b, rounded once. Going through f32 is exact enough: it has more than twice the precision of f16 and bf16.
template <typename T>
RT_FN T add(T a, T b) {
  if constexpr (sizeof(T) == 2) {
    return narrow<T>(widen(a) + widen(b));
  } else {
    return a + b;
  }
}

/// a * b + c, rounded once.
RT_FN f32 multiply_add(f32 a, f32 b, f32 c) {
#if defined(__CUDACC_RTC__)
  return __fmaf_rn(a, b, c);
#else
  return __builtin_fmaf(a, b, c);
#endif
}

/// Correctly rounded.
RT_FN f32 square_root(f32 value) {
#if defined(__CUDACC_RTC__)
  return __fsqrt_rn(value);
#else
  return __builtin_sqrtf(value);
#endif
}

/// It takes no instruction on a GPU, where the arithmetic that follows does it. A NaN may change its bits.
RT_FN f32 absolute(f32 value) {
#if defined(__CUDACC_RTC__)
  return fabsf(value);
#else
  return __builtin_fabsf(value);
#endif
}

/// max(top, |value|), ignoring a value that is NaN.
RT_FN f32 max_magnitude(f32 top, f32 value) {
#if defined(__CUDACC_RTC__)
  return fmaxf(top, fabsf(value));
#else
  return absolute(value) > top ? absolute(value) : top;
#endif
}

// ---- A 32-bit word of elements, the first in its low bits.

template <typename T>
RT_FN f32 widen_from_word(u32 word, int position) {
  if constexpr (is_same<T, f32>) {
    return bit_cast<f32>(word);
  } else if constexpr (is_same<T, bf16>) {
    return bit_cast<f32>(position == 0 ? word << 16 : word & 0xffff0000);
  } else if constexpr (is_same<T, f16>) {
    return widen(T{static_cast<u16>(word >> (16 * position))});
  } else {
#if defined(__CUDA_ARCH__)
    if constexpr (is_same<T, e5m2>) return widen(f16{static_cast<u16>(word >> (8 * position) << 8)});
    if constexpr (__CUDA_ARCH__ >= 890 && is_same<T, e4m3>) {
      u32 halves = 0;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<u16>(word >> (position / 2 * 16))));
      return widen_from_word<f16>(halves, position % 2);
    }
#endif
    return widen(T{static_cast<u8>(word >> (8 * position))});
  }
}

#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__) || defined(__GFX12__)
#define RT_AMD_FP8

/// gfx94x converts to the fnuz types, and later GPUs to the others.
template <typename T>
concept AmdFp8 = sizeof(T) == 1 &&
#if defined(__gfx950__) || defined(__GFX12__)
                 !T::is_fnuz;
#else
                 T::is_fnuz;
#endif

/// The instruction does not saturate. So it is given only what it has to round: clamped, with no NaN, and for a type
/// with no -0, with nothing negative that rounds to zero.
template <typename Q>
RT_FN u32 amd_fp8_word(const f32* values) {
  constexpr f32 rounds_to_zero = 1.0F / (1 << (Q::bias + Q::mantissa_bits));
  f32 tame[4];
  u32 nans = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const bool is_nan = __builtin_isnan(values[i]);
    const bool vanishes = Q::is_fnuz && __builtin_fabsf(values[i]) <= rounds_to_zero;
    tame[i] = is_nan || vanishes ? 0 : __builtin_amdgcn_fmed3f(values[i], -Q::limit, Q::limit);
    nans |= is_nan ? (Q::is_fnuz ? 0x80U : 0x7fU) << 8 * i : 0;
  }
  if constexpr (Q::mantissa_bits == 3) {
    return nans | __builtin_amdgcn_cvt_pk_fp8_f32(tame[2], tame[3],
                                                  __builtin_amdgcn_cvt_pk_fp8_f32(tame[0], tame[1], 0, false), true);
  } else {
    return nans | __builtin_amdgcn_cvt_pk_bf8_f32(tame[2], tame[3],
                                                  __builtin_amdgcn_cvt_pk_bf8_f32(tame[0], tame[1], 0, false), true);
  }
}
#endif

/// Reads 4 / sizeof(T) values.
template <typename T>
RT_FN u32 narrow_to_word(const f32* values) {
  u32 word = 0;
#if defined(__CUDA_ARCH__)
  if constexpr (is_same<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(values[0]), "f"(values[1]));
    return word;
  } else if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(values[0]), "f"(values[1]));
    return word;
  } else if constexpr (__CUDA_ARCH__ >= 890 && (is_same<T, e4m3> || is_same<T, e5m2>)) {
    u16 pairs[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const f32 low = values[2 * i], high = values[2 * i + 1];
      if constexpr (is_same<T, e4m3>) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pairs[i]) : "f"(low), "f"(high));
      } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pairs[i]) : "f"(low), "f"(high));
      }
    }
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(pairs[0]), "h"(pairs[1]));
    return word;
  }
#elif defined(RT_AMD_FP8)
  if constexpr (AmdFp8<T>) return amd_fp8_word<T>(values);
#endif
#pragma unroll
  for (int i = 0; i < int{4 / sizeof(T)}; ++i) {
    word |= u32{bit_cast<Bits<sizeof(T)>>(narrow<T>(values[i]))} << (8 * sizeof(T) * i);
  }
  return word;
}

// ---- A Vector of elements.

template <typename T>
RT_FN void widen_vector(const Vector& vector, f32* values) {
  constexpr int per_word = 4 / sizeof(T);
#pragma unroll
  for (int i = 0; i < vector_length<T>; ++i) values[i] = widen_from_word<T>(vector.word[i / per_word], i % per_word);
}

template <typename T>
RT_FN Vector narrow_to_vector(const f32* values) {
  constexpr int per_word = 4 / sizeof(T);
  Vector vector;
#pragma unroll
  for (int i = 0; i < 4; ++i) vector.word[i] = narrow_to_word<T>(values + i * per_word);
  return vector;
}

/// `position` must be a constant, or the vector leaves its registers.
template <typename T>
RT_FN T element_of(const Vector& vector, int position) {
  if constexpr (sizeof(T) == 8) {
    return bit_cast<T>(u64{vector.word[2 * position + 1]} << 32 | vector.word[2 * position]);
  } else {
    const int byte = position * int{sizeof(T)};
    return bit_cast<T>(static_cast<Bits<sizeof(T)>>(vector.word[byte / 4] >> (byte % 4 * 8)));
  }
}

/// The element must be zero beforehand.
template <typename T>
RT_FN void set_element(Vector& vector, int position, T value) {
  const auto bits = bit_cast<Bits<sizeof(T)>>(value);
  const int byte = position * int{sizeof(T)};
  vector.word[byte / 4] |= static_cast<u32>(bits) << (byte % 4 * 8);
  if constexpr (sizeof(T) == 8) vector.word[byte / 4 + 1] = static_cast<u32>(bits >> 32);
}

template <typename T>
RT_FN Vector add_vectors(const Vector& a, const Vector& b) {
  if constexpr (is_same<T, f64>) {
    Vector sum{};
#pragma unroll
    for (int i = 0; i < 2; ++i) set_element(sum, i, element_of<T>(a, i) + element_of<T>(b, i));
    return sum;
  } else {
    f32 left[vector_length<T>], right[vector_length<T>];
    widen_vector<T>(a, left);
    widen_vector<T>(b, right);
#pragma unroll
    for (int i = 0; i < vector_length<T>; ++i) left[i] += right[i];
    return narrow_to_vector<T>(left);
  }
}

/// `count` values as neighbouring elements of T, which take at most one Vector.
template <int count, typename T>
RT_FN auto narrow_run(const f32* values) {
  if constexpr (count == 1) {
    return narrow<T>(values[0]);
  } else {
    constexpr int per_word = 4 / sizeof(T);
    Words<count / per_word> words;
#pragma unroll
    for (int i = 0; i < count / per_word; ++i) words.word[i] = narrow_to_word<T>(values + i * per_word);
    return words;
  }
}

/// The larger of the two, or `bound` if `value` is NaN.
RT_FN f32 larger(f32 value, f32 bound) {
#if defined(__CUDACC_RTC__)
  return fmaxf(value, bound);
#else
  return value > bound ? value : bound;
#endif
}

/// max(top, |value|), where a NaN in either gives NaN.
RT_FN f32 max_magnitude_or_nan(f32 top, f32 value) {
#if defined(__CUDA_ARCH__)
  asm("{ .reg .f32 a; abs.f32 a, %1; max.NaN.f32 %0, %0, a; }" : "+f"(top) : "f"(value));
  return top;
#else
  return bit_cast<f32>(max(bit_cast<u32>(top), bit_cast<u32>(value) & f32_magnitude));
#endif
}

/// From -limit to limit. A NaN stays one.
RT_FN f32 clamp_magnitude(f32 value, f32 limit) {
#if defined(__CUDA_ARCH__)
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(-limit));
  return value;
#else
  return value > limit ? limit : value < -limit ? -limit : value;
#endif
}

/// min(|value| * factor, 1), which is one instruction on a GPU.
RT_FN f32 saturated_magnitude(f32 value, f32 factor) {
#if defined(__CUDACC_RTC__)
  return __saturatef(fabsf(value) * factor);
#else
  return min(1.0F, __builtin_fabsf(value) * factor);
#endif
}

}  // namespace rt::builtin

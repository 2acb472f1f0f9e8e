// Reciprocals, quotients and roots of numbers that are known to be neither huge nor tiny. Each is correctly rounded, so
// it has the bits of the plain operation.
//
// NVIDIA's own versions take the same steps, behind a check of the range and a branch that double their cost. A caller
// of these checks once for several operations, or knows the range already.
#pragma once

#include "common/convert.h"

namespace rt::builtin::in_range {

/// Elsewhere they are the plain operations, and a check would gain nothing.
#if defined(__CUDA_ARCH__)
constexpr bool is_faster = true;
#else
constexpr bool is_faster = false;
#endif

/// For a value from 2^-126 to 2^126.
RT_FN f32 reciprocal(f32 value) {
#if defined(__CUDA_ARCH__)
  f32 guess = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(value));
  return multiply_add(guess, multiply_add(-value, guess, 1), guess);
#else
  return 1 / value;
#endif
}

/// `inverse` is the reciprocal of `b`, which is positive. `a` is finite, and so is the result, which is correctly
/// rounded if it is a normal number and `a` is at least 2^-100. Any other result is close, and has the right sign.
RT_FN f32 quotient(f32 a, f32 b, f32 inverse) {
  if constexpr (!is_faster) return a / b;
  const f32 guess = a * inverse;
  return multiply_add(-multiply_add(guess, b, -a), inverse, guess);
}

/// For a finite value from 2^-100 on.
RT_FN f32 root(f32 value) {
#if defined(__CUDA_ARCH__)
  f32 inverse = 0;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
  const f32 guess = value * inverse;
  return multiply_add(multiply_add(-guess, guess, value), inverse * 0.5F, guess);
#else
  return square_root(value);
#endif
}

}  // namespace rt::builtin::in_range

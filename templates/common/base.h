// What every template needs, on every compiler, with no standard header. The host includes it too, for the structs
// that it shares with kernels.
#pragma once

#if defined(__CUDACC_RTC__)
#define RT_FN __device__ __forceinline__
#elif defined(__HIP__) || defined(__CUDA__)
#define RT_FN __attribute__((device, always_inline)) inline
#else
#define RT_FN __attribute__((always_inline)) inline
#endif

// It belongs to hipRTC's own header, which is left out because it takes ten times as long as a kernel to compile.
#if defined(__HIP__) && !defined(__shared__)
#define __shared__ __attribute__((shared))  // NOLINT(bugprone-reserved-identifier)
#endif

namespace rt::builtin {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using f32 = float;
using f64 = double;

/// The type of an operand that was left out.
struct None {};

template <typename A, typename B>
constexpr bool is_same = false;
template <typename A>
constexpr bool is_same<A, A> = true;

template <bool condition, typename A, typename B>
struct Choice {
  using Type = A;
};
template <typename A, typename B>
struct Choice<false, A, B> {
  using Type = B;
};

template <bool condition, typename A, typename B>
using Conditional = typename Choice<condition, A, B>::Type;

/// The unsigned integer of that many bytes.
template <int bytes>
using Bits = Conditional<bytes <= 2, Conditional<bytes == 1, u8, u16>, Conditional<bytes == 4, u32, u64>>;

template <typename To, typename From>
RT_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

template <typename T>
RT_FN constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
RT_FN constexpr T max(T a, T b) {
  return a < b ? b : a;
}

RT_FN constexpr int log2(int power_of_two) {
  int exponent = 0;
  while ((1 << exponent) < power_of_two) ++exponent;
  return exponent;
}

template <int count>
struct alignas(4 * count) Words {
  u32 word[count];
};

/// 16 bytes: the widest access that a GPU thread makes.
using Vector = Words<4>;

/// The elements of T in a Vector.
template <typename T>
constexpr int vector_length = sizeof(Vector) / sizeof(T);

/// A divisor that is known at launch, with the multiplier and shift that stand in for dividing by it.
struct Divisor {
  u64 value;
  u64 multiplier;  // 2^(63 + shift) / value, rounded up: exact for every dividend under 2^63.
  u32 shift;       // log2(value), rounded up.
};

namespace platform {

/// The memory that a CPU kernel may have for its `Buffers`, beside its stack.
constexpr u64 cpu_buffer_bytes = 512 << 10;

}  // namespace platform

struct Division {
  u64 quotient;
  u64 remainder;
};

RT_FN Division divide(u64 dividend, const Divisor& divisor) {
#if defined(__CUDACC_RTC__)
  const u64 high = __umul64hi(dividend * 2, divisor.multiplier);
#else
  const auto high = static_cast<u64>(static_cast<__uint128_t>(dividend * 2) * divisor.multiplier >> 64);
#endif
  const u64 quotient = high >> divisor.shift;
  return {quotient, dividend - quotient * divisor.value};
}

/// The same where both are under 2^31, in a quarter of the instructions. A larger dividend's quotient may be too large.
RT_FN Division divide_short(u32 dividend, const Divisor& divisor) {
  const u32 multiplier = static_cast<u32>(divisor.multiplier >> 32) + 1;
  const auto quotient = static_cast<u32>(u64{dividend} * multiplier >> (31 + divisor.shift));
  return {quotient, dividend - quotient * static_cast<u32>(divisor.value)};
}

}  // namespace rt::builtin

// Users' templates are written in rt::device. They see every name of the library there, and a name that they declare
// hides the library's, so a release can add names freely.
namespace rt::device {
using namespace builtin;
}

// What the stages of a CPU row kernel work on: two registers of neighbouring columns, and their conversions.
//
// The conversions give the bits of common/floats.h. They are written again here because they are most of a kernel's
// instructions, and a register does twice as much in 16-bit lanes as in the 32-bit ones that scalar code turns into.
#pragma once

#include "common/cpu.h"

/// For a lambda in an inner loop, which must see its caller's constants and keep its vectors in registers.
#define RT_INLINE __attribute__((always_inline))

namespace rt::builtin {

constexpr int float_lanes = simd_bytes / sizeof(f32);
constexpr int pair_lanes = 2 * float_lanes;

using Floats = Register<f32>;

/// Two registers of neighbouring elements, which narrow to one of 16-bit elements.
using Pair = Simd<f32, pair_lanes>;

/// The same elements as they lie in memory.
template <typename T>
using Packed = Simd<Bits<sizeof(T)>, pair_lanes>;

RT_FN Pair join(Floats low, Floats high) {
  return shuffle<pair_lanes>(low, high, [](int lane) { return lane; });
}

template <typename T>
RT_FN Packed<T> load_packed(const T* from, int count) {
  return load_first<Packed<T>>(from, count);
}

/// Calls `visit(first, size)` for each `step` of `count` elements. The size is a constant in all but a short last one.
template <int step, typename Visit>
RT_FN void in_steps(int count, const Visit& visit) {
  i64 first = 0;
#pragma nounroll
  for (; first + step <= count; first += step) visit(first, step);
  if (first < count) [[unlikely]]
    visit(first, count % step);
}

// ---- To f32 and back, in the order of lanes that is cheapest for T. For bf16 that is the even columns and then the
// odd ones, which a shift and a mask widen. For the others it is that of the columns.

template <typename T>
RT_FN Pair unpack(Packed<T> packed) {
  if constexpr (is_same<T, bf16>) {
    const auto words = bit_cast<Register<u32>>(packed);
    return join(bit_cast<Floats>(words << 16), bit_cast<Floats>(words & 0xffff0000));
  } else {
    return widen_lanes<T>(packed);
  }
}

/// Reads elements of any type, in the order in which T unpacks.
template <typename T, typename From>
RT_FN Pair load_unpacked(const From* from, int count) {
  if constexpr (is_same<T, From>) return unpack<T>(load_packed(from, count));
  const Pair pair = widen_lanes<pair_lanes>(from, count);
  return is_same<T, bf16> ? join(pair.even, pair.odd) : pair;
}

/// From the order in which T unpacks.
template <typename T>
RT_FN Pair in_column_order(Pair pair) {
  if constexpr (!is_same<T, bf16>) return pair;
  return shuffle<pair_lanes>(pair, pair, [](int lane) { return lane % 2 * float_lanes + lane / 2; });
}

RT_FN Packed<bf16> blend_halves(Register<u32> low, Register<u32> high) {
  return shuffle<pair_lanes>(bit_cast<Packed<bf16>>(low), bit_cast<Packed<bf16>>(high),
                             [](int lane) { return lane % 2 * pair_lanes + lane; });
}

// A shift and a blend, which the compiler would make into three shuffles.
RT_FN Packed<bf16> high_halves(Pair pair) {
  const auto words = bit_cast<Simd<u32, pair_lanes>>(pair);
  return blend_halves(opaque(words.lo >> 16), words.hi);
}
RT_FN Packed<bf16> low_halves(Pair pair) {
  const auto words = bit_cast<Simd<u32, pair_lanes>>(pair);
  return blend_halves(words.lo, opaque(words.hi << 16));
}

/// Rounds to T. A NaN stays one only if it has no bits beyond T's, as is true of any that came from values of type T.
template <typename T>
RT_FN Packed<T> pack_any_nan(Pair pair) {
  if constexpr (is_same<T, bf16>) {
    // The top bit of what is lost rounds up. Taking 1 from it first, where what is kept is even, sends a tie down.
    const Packed<T> kept = high_halves(pair);
    return kept + (__builtin_elementwise_sub_sat(low_halves(pair), ~kept & 1) >> 15);
  } else {
    return convert_lanes(pair, [](f32 value) { return narrow<T>(value); });
  }
}

/// The same with the NaN of `narrow`, which takes 3 instructions more than those 8. The values come from arithmetic, so
/// a NaN is quiet and shows in its high half.
template <typename T>
RT_FN Packed<T> pack(Pair pair) {
  if constexpr (is_same<T, bf16>)
    return bit_cast<Register<i16>>(high_halves(pair) & 0x7fff) > 0x7f80 ? Packed<T>(0x7fff) : pack_any_nan<T>(pair);
  return pack_any_nan<T>(pair);
}

template <typename T>
RT_FN Pair round_to(Pair pair) {
  return unpack<T>(pack_any_nan<T>(pair));
}

/// From f32 in the order of the columns.
template <typename T>
RT_FN Packed<T> narrow_pair(Pair pair) {
  const Packed<T> packed = pack<T>(pair);
  if constexpr (!is_same<T, bf16>) return packed;
  return shuffle<pair_lanes>(packed, packed, [](int lane) { return lane % float_lanes * 2 + lane / float_lanes; });
}

// ---- Dealt: with the runs of four columns given to the two registers in turn. That is how bf16 widens by one shuffle
// and how x86 packs, and it makes a transform's stride 4 a plain add.

constexpr int dealt_from(int lane) { return lane % float_lanes / 4 * 8 + lane / float_lanes * 4 + lane % 4; }

RT_FN Pair deal(Pair pair) {
  return shuffle<pair_lanes>(pair, pair, [](int lane) { return dealt_from(lane); });
}

template <typename T>
RT_FN Pair widen_dealt(Packed<T> packed) {
  if constexpr (is_same<T, bf16>) {
    return bit_cast<Pair>(shuffle<2 * pair_lanes>(
        Packed<T>(0), packed, [](int half) { return half % 2 * pair_lanes + dealt_from(half / 2); }));
  } else {
    return deal(widen_lanes<T>(packed));
  }
}

}  // namespace rt::builtin

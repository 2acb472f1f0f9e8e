// What a quantiser on the CPU does to a run of values, in f32 or bf16: it finds their range, and writes their codes.
#pragma once

#include "common/formats.h"
#include "rows/cpu/pairs.h"

namespace rt::builtin {

/// The largest magnitude of some values, and whether all of them are finite.
struct Range {
  f32 largest = 0;
  bool finite = true;

  /// Magnitudes are ordered as their bits are, with NaNs on top.
  template <typename Value>
  RT_FN void include(const Value* values, int count) {
    using Lane = Bits<sizeof(Value)>;
    using Tops = Simd<Lane, simd_bytes>;
    constexpr int missing_bits = 32 - 8 * sizeof(Value);
    Tops tops = 0;
    in_steps<simd_bytes>(count, [&](i64 at, int size) RT_INLINE {
      tops = __builtin_elementwise_max(tops, load_first<Tops>(values + at, size) & Lane{f32_magnitude >> missing_bits});
    });
    const u32 top = u32{__builtin_reduce_max(tops)} << missing_bits;
    if (top < f32_infinity) [[likely]] {
      largest = max(largest, bit_cast<f32>(top));
      return;
    }
    finite = false;
#pragma clang loop vectorize(disable) unroll(disable)
    for (int at = 0; at < count; ++at) largest = max_magnitude(largest, widen(values[at]));
  }
};

template <typename Q>
class CpuFp8 {
 public:
  /// Writes whole registers of `values` times a multiplier, none of which is NaN or needs saturating.
  template <typename Value>
  RT_FN static void write(Q* out, const Value* values, int count, f32 multiplier, bool streaming) {
    streaming = streaming && can_stream(out);
#pragma nounroll
    for (i64 at = 0; at < count; at += simd_bytes)
      store_or_stream(out + at, encode(values + at, multiplier), streaming);
  }

 private:
  static constexpr int spare_bits = 7 - Q::mantissa_bits;

  /// Adding a number whose last place is Q's at this exponent makes the adder round. Then the sum's low half counts
  /// those places and its high half is the exponent, and one instruction weighs the two into a code, with `spare_bits`
  /// zeros below it. The count starts below zero, by as much as the exponent is too high.
  RT_FN static Register<i32> shifted_codes(Floats magnitudes) {
#pragma clang fp contract(on)  // The product is exact.
    constexpr int dropped_bits = 23 - Q::mantissa_bits;
    constexpr int least_exponent = 127 + 1 - Q::bias;
    constexpr int excess = (least_exponent + dropped_bits) << Q::mantissa_bits;
    const auto aligner = bit_cast<f32>((127 + dropped_bits) << 23 | (0x10000 - excess));
    const auto power = bit_cast<Floats>(__builtin_elementwise_max(bit_cast<Register<u32>>(magnitudes) & f32_infinity,
                                                                  Register<u32>(least_exponent << 23)));
    return weigh_halves<1 << spare_bits, 1>(bit_cast<Register<i32>>(power * aligner + magnitudes));
  }

  /// A Pair in 16-bit lanes.
  struct Halves {
    Register<i16> codes;
    Register<i16> signs;  // Only the top bit counts, which saturating keeps.
  };

  RT_FN static Register<i16> codes_of(Pair magnitudes) {
    return pack_saturated(shifted_codes(magnitudes.lo), shifted_codes(magnitudes.hi)) >> spare_bits;
  }

  RT_FN static Halves halves_of(const f32* values, f32 multiplier) {
    const Pair pair = load<Pair>(values) * multiplier;
    const auto bits = bit_cast<Simd<i32, pair_lanes>>(pair);
    return {codes_of(__builtin_elementwise_abs(pair)), pack_saturated(bits.lo, bits.hi)};
  }

  RT_FN static Halves halves_of(const bf16* values, f32 multiplier) {
    return {codes_of(widen_dealt<bf16>(load<Packed<bf16>>(values) & 0x7fff) * multiplier), load<Register<i16>>(values)};
  }

  template <typename Value>
  RT_FN static Register<i32> encode(const Value* values, f32 multiplier) {
    const Halves first = halves_of(values, multiplier), second = halves_of(values + pair_lanes, multiplier);
    const Register<i8> codes = pack_saturated(first.codes, second.codes);
    Register<i8> bytes = codes | (pack_saturated(first.signs, second.signs) & i8{-128});
    if constexpr (Q::is_fnuz) bytes &= codes != 0;

    // Packing left a run from each register of values in every 16 bytes.
    const auto words = bit_cast<Register<i32>>(bytes);
    return shuffle<float_lanes>(words, words, [](int word) {
      constexpr int run = sizeof(f32) / sizeof(Value), runs_in_register = simd_bytes / 16;
      return word / run % runs_in_register * 4 + word / run / runs_in_register * run + word % run;
    });
  }
};

/// For at most `most` values. `finite` says that all of them are. Whole registers of uncapped fp8 then have a short
/// cut, and the rest is left to the vectoriser.
template <typename Format, int most, typename Value>
RT_FN void write_codes(typename Format::Element* __restrict out, const Value* values, int count,
                       const typename Format::Group& group, bool finite, bool streaming) {
  using Q = typename Format::Element;
  constexpr int step = codes_in_byte<Q>;
  const auto write_byte = [&](i64 at) RT_INLINE {
    f32 wide[step];
    for (int i = 0; i < step; ++i) wide[i] = widen(values[at * step + i]);
    out[at] = bit_cast<Q>(static_cast<u8>(group.template encode<step>(wide)));
  };
  if constexpr (IsFp8<Q> && Format::never_saturates && most >= simd_bytes) {
    const int whole = finite ? count & -simd_bytes : 0;
    CpuFp8<Q>::write(out, values, whole, group.multiplier(), streaming);
#pragma clang loop vectorize(disable) unroll(disable)
    for (int at = whole; at < count; ++at) write_byte(at);
  } else {
#pragma clang loop vectorize_width(min(float_lanes, most / step)) unroll(disable)
    for (int at = 0; at < count / step; ++at) write_byte(at);
  }
}

}  // namespace rt::builtin

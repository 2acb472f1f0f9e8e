// The K x K step of a rotation on the CPU, in place. A register holds neighbouring columns of one of the K inputs.
#pragma once

#include "rows/cpu_pairs.h"
#include "rows/fours.h"

namespace rt::device {

template <typename Spec>
class CpuMix {
 public:
  /// `count` is a multiple of the width.
  RT_FN static void apply(f32* values, int count) {
#pragma nounroll
    for (int run = 0; run < count; run += Spec::width) {
#pragma nounroll
      for (int column = 0; column < apart; column += lanes) mix(values + run + column);
    }
  }

 private:
  static constexpr int order = Spec::order;
  static constexpr int fours = (order + 3) / 4;
  static constexpr int apart = Spec::butterflies;
  static constexpr int lanes =
      min(apart, order > 64 ? min(float_lanes, 8) : float_lanes);  // The sums take 16 KiB at most.
  using V = Simd<f32, lanes>;

  /// A small matrix is unrolled, which leaves nothing but its adds. A large one would take seconds to compile so.
  static constexpr int unrolled = order <= 32 ? order : 4;

  RT_FN static void mix(f32* first) {
    V sums[fours][8];
#pragma clang loop unroll_count(unrolled)
    for (int four = 0; four < fours; ++four) {
      V inputs[4] = {};
      for (int i = 0; i < min(order, 4); ++i) inputs[i] = load<V>(first + (4 * four + i) * apart);
      signed_sums<order>(inputs, sums[four]);
    }
#pragma clang loop unroll_count(unrolled)
    for (int k = 0; k < order; ++k) {
      V output = -0.0F;  // Adding to -0 changes no number.
#pragma clang loop unroll_count(unrolled)
      for (int four = 0; four < fours; ++four) {
#pragma clang fp contract(on)  // Multiplying by +-1 is exact.
        const Term term = Term::of<Spec>(k, four);
        output += sums[four][term.sum] * (term.negated ? -1.0F : 1.0F);
      }
      store(first + k * apart, output);
    }
  }
};

}  // namespace rt::device

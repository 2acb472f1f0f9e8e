// The K x K step of a rotation on the CPU, in place. A register holds neighbouring columns of one of the K inputs.
#pragma once

#include "rows/cpu/pairs.h"
#include "rows/fours.h"

namespace rt::builtin {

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
  static constexpr int lanes = min(apart, float_lanes);
  using V = Simd<f32, lanes>;

  /// A small matrix is unrolled, which leaves nothing but its adds. A large one would take seconds to compile so, and
  /// looks its terms up instead.
  static constexpr bool is_small = order <= 32;

  RT_FN static void mix(f32* first) {
    V outputs[order];
    for (V& output : outputs) output = -0.0F;  // Adding to -0 changes no number.
#pragma clang loop unroll_count(is_small ? fours : 1)
    for (int four = 0; four < fours; ++four) {
      V inputs[4] = {}, sums[8], terms[16];
      for (int i = 0; i < min(order, 4); ++i) inputs[i] = load<V>(first + (4 * four + i) * apart);
      signed_sums<order>(inputs, sums);
#pragma unroll
      for (int signs = 0; signs < 16; ++signs) terms[signs] = term(sums, signs);
#pragma clang loop unroll_count(is_small ? order : 4)
      for (int k = 0; k < order; ++k) outputs[k] += terms[signs_of<Spec>(four, k)];
    }
    for (int k = 0; k < order; ++k) store(first + k * apart, outputs[k]);
  }
};

}  // namespace rt::builtin

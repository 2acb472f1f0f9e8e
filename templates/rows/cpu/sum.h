// A norm's sums on the CPU. It is a pairwise tree over the columns, as on every backend, so each level
// shuffles neighbours apart and adds them: running sums in each lane would give other bits.
#pragma once

#include "rows/cpu/pairs.h"

namespace rt::builtin {

template <typename T>
class RowSum {
 public:
  /// `read(column, count)` gives up to a Pair of terms, in the order in which T unpacks. It is called once for each.
  template <typename Read>
  RT_FN static f32 of(i64 n, const Read& read) {
    f32 subtrees[64];  // One for each bit of `done` that is set, as in a binary counter.
    u64 done = 0;
    for (i64 first = 0; first < n; first += stretch, ++done) {
      f32 sum = of_stretch(first, static_cast<int>(min<i64>(stretch, n - first)), read);
      int level = 0;
      for (; (done >> level & 1) != 0; ++level) sum += subtrees[level];
      subtrees[level] = sum;
    }
    f32 total = 0;
    for (; done != 0; done &= done - 1) total += subtrees[__builtin_ctzl(done)];
    return total;
  }

 private:
  using Quad = Simd<f32, 4>;

  static constexpr int block = 4 * pair_lanes;  // Its Pairs' sums fill a Quad.
  static constexpr int stretch = 64 * block;

  /// In each 16 bytes: the sums of a's neighbours, and then of b's. Shuffles within 16 bytes are the cheap ones, and
  /// x86's own horizontal add, which the compiler would choose, is slower than they are.
  template <int lanes>
  RT_FN static Simd<f32, lanes> fold(Simd<f32, lanes> a, Simd<f32, lanes> b) {
    return opaque(shuffle<lanes>(a, b, [](int lane) { return lane / 2 % 2 * lanes + lane / 4 * 4 + lane % 2 * 2; })) +
           shuffle<lanes>(a, b, [](int lane) { return lane / 2 % 2 * lanes + lane / 4 * 4 + lane % 2 * 2 + 1; });
  }

  template <int lanes>
  RT_FN static Quad add_quads(Simd<f32, lanes> quads) {
    if constexpr (lanes == 4)
      return quads;
    else
      return add_quads<lanes / 2>(quads.lo) + add_quads<lanes / 2>(quads.hi);
  }

  /// The first level: lane i is the sum of the terms of columns 2i and 2i + 1. Those from `count` on are left out.
  RT_FN static Floats neighbours(Pair terms, int count) {
    for (int column = count; column < pair_lanes; ++column)
      terms[is_same<T, bf16> ? column % 2 * float_lanes + column / 2 : column] = 0;
    return is_same<T, bf16> ? terms.lo + terms.hi : terms.even + terms.odd;
  }

  template <typename Read>
  RT_FN static f32 of_stretch(i64 first, int count, const Read& read) {
    Quad sums[stretch / block + 1];
    int quads = 0;
    in_steps<block>(count, [&](i64 at, int size) RT_INLINE {
      Floats level[4] = {};
      for (int i = 0; i * pair_lanes < size; ++i) {
        const int in_pair = min(size - i * pair_lanes, pair_lanes);
        level[i] = neighbours(read(first + at + i * pair_lanes, in_pair), in_pair);
      }
      sums[quads++] = add_quads(fold(fold(level[0], level[1]), fold(level[2], level[3])));
    });
#pragma nounroll
    for (; quads > 1; quads = (quads + 1) / 2) {
      sums[quads] = 0;
#pragma nounroll
      for (int i = 0; i < quads; i += 2) sums[i / 2] = fold(sums[i], sums[i + 1]);
    }
    return (sums[0].x + sums[0].y) + (sums[0].z + sums[0].w);
  }
};

}  // namespace rt::builtin

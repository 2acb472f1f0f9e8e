// The Hadamard transform on the CPU. It reads through one callable and writes through another, so that widening and
// narrowing are part of its first and last passes. Between passes, values lie in a buffer in the first-level cache.
//
// A pass takes two strides in registers. The first also takes all those within a Pair.
#pragma once

#include "rows/cpu/pairs.h"

namespace rt::builtin {

template <int width>
class CpuTransform {
 public:
  static constexpr int radix = 4;
  static constexpr int block = radix * pair_lanes;

  /// `read(i)` gives the dealt Pair at element i, and `write(i, pair)` takes one in order. `count` is a multiple of
  /// both `block` and `width`.
  template <typename Read, typename Write>
  RT_FN static void run(int count, f32* buffer, const Read& read, const Write& write) {
    pass<pair_lanes>(count, buffer, read, write);
  }

 private:
  template <typename V>
  RT_FN static void butterfly(V& a, V& b) {
    const V sum = a + b;
    b = a - b;
    a = sum;
  }

  /// Multiplying by +-1 is exact, so it may be fused.
  template <int stride>
  RT_FN static Pair across_lanes(Pair v) {
#pragma clang fp contract(on)
    if constexpr (stride < width) {
      const Pair sign =
          shuffle<pair_lanes>(Pair(1), Pair(-1), [](int lane) { return (lane & stride) != 0 ? pair_lanes : 0; });
      return v * sign + shuffle<pair_lanes>(v, v, [](int lane) { return lane ^ stride; });
    }
    return v;
  }

  RT_FN static Pair within_pair(Pair dealt) {
    dealt = across_lanes<2>(across_lanes<1>(dealt));
    Floats low = dealt.lo, high = dealt.hi;
    if constexpr (width > 4) butterfly(low, high);
    Pair pair =
        shuffle<pair_lanes>(low, high, [](int lane) { return lane / 4 % 2 * float_lanes + lane / 8 * 4 + lane % 4; });
    if constexpr (float_lanes > 8) pair = across_lanes<8>(pair);
    if constexpr (float_lanes == 4 || float_lanes >= width) return pair;
    low = pair.lo;
    high = pair.hi;
    butterfly(low, high);
    return join(low, high);
  }

  template <int stride, typename Read, typename Write>
  RT_FN static void pass(int count, f32* buffer, const Read& read, const Write& write) {
    constexpr bool is_first = stride == pair_lanes;
    constexpr int pairs = is_first ? radix : min(width / stride, radix);
    constexpr bool is_last = stride * pairs >= width;
#pragma nounroll
    for (int first = 0; first < count; first += stride * pairs) {
#pragma unroll 4
      for (int at = first; at < first + stride; at += pair_lanes) {
        Pair v[pairs];
#pragma unroll
        for (int i = 0; i < pairs; ++i)
          v[i] = is_first ? within_pair(read(at + i * stride)) : load<Pair>(buffer + at + i * stride);
#pragma unroll
        for (int step = 1; step < min(pairs, width / stride); step *= 2) {
#pragma unroll
          for (int i = 0; i < pairs; ++i) {
            if ((i & step) == 0) butterfly(v[i], v[i + step]);
          }
        }
#pragma unroll
        for (int i = 0; i < pairs; ++i) is_last ? write(at + i * stride, v[i]) : store(buffer + at + i * stride, v[i]);
      }
    }
    if constexpr (!is_last) pass<stride * pairs>(count, buffer, read, write);
  }
};

}  // namespace rt::builtin

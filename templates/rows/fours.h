// Multiplying K values by a matrix of signs, four inputs at a time.
//
// Up to sign, four values have only eight signed sums, which take 12 adds. Each output then adds one of those from each
// four. So an element costs K / 4 + 2 adds in place of K: 9 for K = 28.
#pragma once

#include "common/base.h"

namespace rt::device {

/// (x0 +- x1) +- (x2 +- x3), for a number or a register of them. A matrix of order 1 or 2 has only so many inputs.
template <int order, typename V>
RT_FN void signed_sums(const V (&x)[4], V (&sums)[8]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const V left = order == 1 ? x[0] : (i & 1) != 0 ? x[0] - x[1] : x[0] + x[1];
    const V right = (i & 2) != 0 ? x[2] - x[3] : x[2] + x[3];
    sums[i] = order < 4 ? left : (i & 4) != 0 ? left - right : left + right;
  }
}

/// What one output takes from one four.
struct Term {
  int sum;
  bool negated;

  /// The Spec has a hexadecimal digit for each four of each row, whose bits are set for -1.
  template <typename Spec>
  RT_FN static Term of(int output, int four) {
    const int digit = Spec::signs()[output * ((Spec::order + 3) / 4) + four];
    const int bits = digit - (digit <= '9' ? '0' : 'a' - 10);
    const int first = bits >> 3, second = bits >> 2 & 1, third = bits >> 1 & 1, fourth = bits & 1;
    return {(first ^ second) + 2 * (third ^ fourth) + 4 * (first ^ third), first != 0};
  }
};

}  // namespace rt::device

// Multiplying K values by a matrix of signs, four inputs at a time.
//
// Up to sign, four values have only eight signed sums, which take 12 adds. Each output then adds one of those from each
// four. So an element costs K / 4 + 2 adds in place of K: 9 for K = 28.
#pragma once

#include "common/base.h"

namespace rt::builtin {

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

/// The signs with which an output takes the inputs of one four: a bit is set for -1, the highest for the first input.
/// The Spec has a letter for each, from 'a' on.
template <typename Spec>
RT_FN int signs_of(int four, int output) {
  return Spec::signs()[four * Spec::order + output] - 'a';
}

/// The sum with those signs.
template <typename V>
RT_FN V term(const V (&sums)[8], int signs) {
  const int first = signs >> 3, second = signs >> 2 & 1, third = signs >> 1 & 1, fourth = signs & 1;
  const V sum = sums[(first ^ second) + 2 * (third ^ fourth) + 4 * (first ^ third)];
  return first != 0 ? -sum : sum;
}

}  // namespace rt::builtin

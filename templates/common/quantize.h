// The scale that takes a group's largest magnitude to the limit of its elements.
#pragma once

#include "common/convert.h"

namespace rt::device {

template <typename Q>
struct GroupScale {
  GroupScale() = default;

  /// Never 0, since a matrix product multiplies by the scale; and not so small that `multiplier` overflows.
  RT_FN GroupScale(f32 largest, f32 floor, bool power_of_two, f32 q_max = Q::limit)
      : amax(max(largest, floor)), pow2(power_of_two), limit(q_max) {
    amax = amax == 0 ? 1 : max(amax, 0x1p-100F);
  }

  /// What is stored, and what a value is multiplied by.
  RT_FN f32 scale() const {
    const f32 exact = amax / limit;
    return pow2 ? bit_cast<f32>((bit_cast<u32>(exact) + 0x7fffff) & f32_infinity) : exact;
  }
  RT_FN f32 multiplier() const { return pow2 ? 1 / scale() : limit / amax; }

  f32 amax;
  bool pow2;
  f32 limit;
};

}  // namespace rt::device

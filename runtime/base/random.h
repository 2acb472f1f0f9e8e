// A seeded generator (SplitMix64) that gives the same numbers with every standard library.
#pragma once

#include "base/types.h"

namespace rtk {

class Random {
 public:
  explicit Random(u64 seed) : state_(seed) {}

  u64 bits() {
    u64 mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  /// Both ends are included.
  i64 between(i64 least, i64 most) { return least + static_cast<i64>(bits() % static_cast<u64>(most - least + 1)); }
  bool one_in(i64 count) { return between(1, count) == 1; }

 private:
  u64 state_;
};

}  // namespace rtk

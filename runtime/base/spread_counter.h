// A counter that threads can raise together without fighting over a cache line.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>

#include "base/types.h"

namespace rtk {

class SpreadCounter {
 public:
  /// The part of the count that this thread's core keeps.
  std::atomic<u64>& here() { return parts_[static_cast<unsigned>(sched_getcpu()) % parts_.size()].value; }

  u64 total() const {
    u64 sum = 0;
    for (const Part& part : parts_) sum += part.value;
    return sum;
  }

 private:
  struct alignas(64) Part {
    std::atomic<u64> value = 0;
  };

  std::array<Part, 32> parts_;
};

}  // namespace rtk

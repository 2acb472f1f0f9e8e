// Runs a grid on the calling thread, one cluster at a time, with a fiber for each GPU thread.
//
// It throws ErrorKind::device for a deadlock, a divergent shuffle, a race on shared memory, and an access that is
// misaligned or out of bounds. Shared memory starts as noise, and an asynchronous copy lands only when it is waited
// for.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "emulator/hooks.h"

namespace emulator {

/// Global memory that kernels may touch.
struct Range {
  std::uintptr_t begin;
  std::uintptr_t end;
};

/// `seed` picks the order in which threads run.
void run_grid(Entry entry, const rtk::Plan& plan, int wave_size, const std::vector<Range>& memory, rtk::u64 seed);

}  // namespace emulator

// A block's share of the work, through a ring of shared-memory buffers.
#pragma once

#include "common/gpu.cuh"

namespace rt::builtin {

/// The block takes items block_index(), block_index() + block_count(), ... below `items`, of which there is at least
/// one. `locate(item)` works out where one lies, and `fetch(place, buffer)` starts its copies. `consume(place, buffer,
/// wait)` uses it once every thread has called `wait()`, and can start loads of its own before that.
///
/// Up to `stages` items are in flight. A block with fewer items than that touches only as many buffers, so the launch
/// may leave the rest out and fit more blocks on a multiprocessor.
template <int stages, u32 buffer_bytes, typename Locate, typename Fetch, typename Consume>
RT_FN void pipeline(u64 items, const Locate& locate, const Fetch& fetch, const Consume& consume) {
  const auto buffer = [](u32 step) { return Shared{} + step % stages * buffer_bytes; };
  const auto wait = [] {
    wait_for_copies<stages - 1>();
    block_barrier();
  };
  u64 item = block_index();
  u64 ahead = item;
  auto place = locate(item);
  for (u32 step = 0, fetched = 0;; place = locate(item)) {
#pragma unroll 1
    for (; fetched < step + stages; ++fetched, ahead += block_count()) {
      if (stages == 1 || ahead < items) fetch(stages == 1 || ahead == item ? place : locate(ahead), buffer(fetched));
      commit_copies();
    }
    consume(place, buffer(step), wait);
    if ((item += block_count()) >= items) return;
    if (ahead < items) block_barrier();  // This buffer is the next to be refilled.
    if (++step == stages) {
      step = 0;
      fetched -= stages;
    }
  }
}

}  // namespace rt::builtin

// A block's share of the work, through a ring of shared-memory buffers.
#pragma once

#include "common/gpu.cuh"

namespace rt::device {

/// The block takes items block_index(), block_index() + block_count(), ... below `items`. `fetch(item, buffer)` starts
/// the copies of one, and `consume(item, buffer)` runs once the whole block's copies of it have landed. Up to `stages`
/// items are in flight. A block with fewer items than that touches only as many buffers, so the launch may leave the
/// rest out and fit more blocks on a multiprocessor.
template <int stages, u32 buffer_bytes, typename Fetch, typename Consume>
RT_FN void pipeline(u64 items, const Fetch& fetch, const Consume& consume) {
  const auto buffer = [](u32 step) { return Shared{} + step % stages * buffer_bytes; };
  u64 ahead = block_index();
  u32 fetched = 0;
  u32 step = 0;
  for (u64 item = block_index(); item < items; item += block_count()) {
#pragma unroll 1
    for (; fetched < step + stages; ++fetched, ahead += block_count()) {
      if (ahead < items) fetch(ahead, buffer(fetched));
      commit_copies();
    }
    wait_for_copies<stages - 1>();
    block_barrier();
    consume(item, buffer(step));
    if (ahead < items) block_barrier();  // This buffer is the next to be refilled.
    if (++step == stages) {
      step = 0;
      fetched -= stages;
    }
  }
}

}  // namespace rt::device

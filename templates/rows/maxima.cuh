// The largest magnitude among the waves of a group, row after row.
//
// Barriers: one a row in a block. In a cluster each wave sends its maximum to every block, and an mbarrier counts them
//           in. Either way there are two sets of words, used in turn, so no wave overwrites what another has yet to
//           read.
#pragma once

#include "common/gpu.cuh"

namespace rt::device {

/// It takes the start of shared memory. A group is `group_waves` neighbouring waves, or all of the cluster's if that is
/// `most_waves`.
template <u32 most_waves, u32 group_waves, u32 cluster>
class Maxima {
 public:
  RT_FN Maxima() {
    if constexpr (cluster > 1) {
      if (thread_index() < 2) arrivals(thread_index()).init(1);
      cluster_arrive();
    }
    const u32 wave = block_index() % cluster * waves() + thread_index() / wave_size;
    mine_ = kept(word(wave));
    // A lane with no wave of its own to read takes the group's last again.
    const u32 first = group_waves == most_waves ? 0 : wave - wave % group_waves;
    const u32 last = group_waves == most_waves ? waves() * cluster - 1 : first + group_waves - 1;
#pragma unroll
    for (u32 k = 0; k < reads; ++k) theirs_[k] = kept(word(min(first + k * wave_size + lane(), last)));
  }

  /// Every thread of the cluster must call it. Magnitudes are ordered as their bits are.
  RT_FN f32 operator()(f32 magnitude) {
    const Shared set{turn_ % 2 * most_waves * u32{sizeof(u32)}};
    const u32 top = wave_max(bit_cast<u32>(magnitude));
    if constexpr (cluster > 1) {
      if (turn_ == 0) cluster_wait();  // Every block has set up its mbarriers.
      if (thread_index() == 0) arrivals(turn_).arrive(waves() * cluster * sizeof(u32));
      if (lane() < cluster) arrivals(turn_).send(lane(), set + mine_, top);
      arrivals(turn_).wait(turn_ / 2);
      turn_ = turn_ % 4 + 1;
    } else {
      if (lane() == 0) (set + mine_).store(top);
      block_barrier();
      ++turn_;
    }
    u32 largest = 0;
#pragma unroll
    for (const u32 theirs : theirs_) largest = max(largest, (set + theirs).template load<u32>());
    return bit_cast<f32>(wave_max(largest));
  }

 private:
  static constexpr u32 reads = (group_waves + wave_size - 1) / wave_size;

  RT_FN static u32 lane() { return thread_index() % wave_size; }
  RT_FN static u32 waves() { return block_threads() / wave_size; }
  RT_FN static Mbarrier arrivals(u32 turn) { return {Shared{turn % 2 * 8}}; }
  RT_FN static u32 word(u32 wave) { return 16 + wave * u32{sizeof(u32)}; }

  u32 turn_ = 0;
  u32 mine_;
  u32 theirs_[reads];
};

}  // namespace rt::device

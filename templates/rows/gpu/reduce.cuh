// Sums and maxima over a team.
//
// Order:    a sum is a pairwise tree over the column index, padded with zeros. Lanes, segments, warps and blocks all
//           hold aligned powers of two of columns, so however a row is shared out, they add up the same tree.
// Barriers: one for each sum or maximum that crosses warps. In a cluster, each warp sends its word to every block, and
//           an mbarrier counts them in. Either way there are two sets of words, used in turn, so no warp overwrites
//           what another has yet to read.
#pragma once

#include "common/in_range.h"
#include "rows/gpu/columns.cuh"

namespace rt::builtin {

/// It uses the values up. Their count is a power of two.
template <int count>
RT_FN f32 pairwise_sum(f32 (&values)[count]) {
#pragma unroll
  for (int stride = 1; stride < count; stride *= 2) {
#pragma unroll
    for (int i = 0; i < count; i += 2 * stride) values[i] += values[i + stride];
  }
  return values[0];
}

/// Over the lanes that differ in the bits from `first` up to but not including `end`. They all get it.
template <int first, int end>
RT_FN f32 sum_across_lanes(f32 value) {
#pragma unroll
  for (int mask = first; mask < end; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

/// The sum over a lane's segment, from `of_vector(v)`, the tree over each of the lane's Vectors. It takes a lane's
/// neighbouring columns first, then the lanes, and last the lane's stretches, because that is the order of their
/// columns.
template <typename Spec, typename OfVector>
RT_FN f32 sum_over_segment(const OfVector& of_vector) {
  constexpr int length = vector_length<typename Spec::In>, stretch = SegmentOf<Spec>::stretch;
  f32 sums[Spec::elements / stretch];
#pragma unroll
  for (int first = 0; first < Spec::elements; first += stretch) {
    f32 of_vectors[stretch / length];
#pragma unroll
    for (int i = 0; i < stretch / length; ++i) of_vectors[i] = of_vector(first / length + i);
    sums[first / stretch] = sum_across_lanes<1, Spec::lanes>(pairwise_sum(of_vectors));
  }
  return pairwise_sum(sums);
}

/// The same for `term(value)` of each column up to the row's end.
template <typename Spec, bool takes_wide_sum, typename Rows, typename Term>
RT_FN f32 sum_of_terms(const Rows& rows, const Columns<Spec, Side::in>& columns, const Term& term) {
  constexpr int length = vector_length<typename Spec::In>;
  return sum_over_segment<Spec>([&](int v) {
    f32 values[length];
    rows.template widen<takes_wide_sum>(v, values);
#pragma unroll
    for (int i = 0; i < length; ++i) values[i] = Spec::aligned || columns.has(v * length + i) ? term(values[i]) : 0;
    const f32 sum = pairwise_sum(values);
    return columns.has(v * length) ? sum : 0;
  });
}

/// 1 / sqrt(squares / n + eps), as a norm defines it.
template <typename Spec>
RT_FN f32 inverse_root_of_mean(f32 squares, const RowWalk& walk, f32 eps) {
  const auto n = static_cast<f32>(RowSizes<Spec>::n(walk));
  const f32 mean = in_range::quotient(squares, n, Spec::n != 0 ? 1 / n : in_range::reciprocal(n)) + eps;
  const f32 result = in_range::reciprocal(in_range::root(mean));
  if (!in_range::is_faster || (squares >= 0x1p-60F && mean <= 0x1p126F)) [[likely]]
    return result;
  return 1 / square_root(squares / n + eps);
}

/// The tree over sums that arrive one after another, as a row's chunks do. It carries as a binary counter does, and
/// lane i keeps the finished subtree of 2^i chunks. Every lane of the warp makes the same calls.
class RunningSum {
 public:
  RT_FN void add(f32 sum) {
    u32 level = 0;
    for (; (count_ >> level & 1) != 0; ++level) sum += subtree(level);
    if (thread_index() % wave_size == level) mine_ = sum;
    ++count_;
  }

  RT_FN f32 total() const {
    f32 sum = 0;
    for (u32 level = 0; count_ >> level != 0; ++level) {
      if ((count_ >> level & 1) != 0) sum += subtree(level);
    }
    return sum;
  }

 private:
  RT_FN f32 subtree(u32 level) const {
    return bit_cast<f32>(warp_max(thread_index() % wave_size == level ? bit_cast<u32>(mine_) : 0));
  }

  u64 count_ = 0;
  f32 mine_ = 0;
};

/// Where the warps of a block or a cluster meet, at the start of shared memory. Every thread makes the same calls. A
/// maximum is over `group_warps` neighbouring warps, or over all of them if that is `most_warps`. A block has
/// `fixed_threads`, or if that is 0, as many as it was launched with.
template <u32 most_warps, u32 group_warps, u32 cluster, u32 fixed_threads>
class AcrossWarps {
 public:
  RT_FN AcrossWarps() {
    if constexpr (cluster > 1) {
      if (thread_index() < 2) arrivals(thread_index()).init(1);
      cluster_arrive();
    }
    const u32 warp = block_index() % cluster * warps_in_block() + thread_index() / wave_size;
    mine_ = kept(word(warp));
    // A lane with no warp of its own to read takes the group's last again.
    const u32 first = group_warps == most_warps ? 0 : warp - warp % group_warps;
    const u32 last = group_warps == most_warps ? warps() - 1 : min(first + group_warps, warps()) - 1;
#pragma unroll
    for (u32 k = 0; k < reads; ++k) theirs_[k] = kept(word(min(first + k * wave_size + lane(), last)));
  }

  /// Magnitudes are ordered as their bits are.
  RT_FN f32 maximum(f32 magnitude) {
    const Shared set = exchange(warp_max(bit_cast<u32>(magnitude)));
    u32 largest = 0;
#pragma unroll
    for (const u32 theirs : theirs_) largest = max(largest, (set + theirs).template load<u32>());
    return bit_cast<f32>(warp_max(largest));
  }

  /// A lane adds up at least a Vector of the warps' sums, since two levels of adds are quicker than two shuffles.
  RT_FN f32 sum(f32 of_warp) {
    constexpr int each = max(words / wave_size, 4);
    constexpr int readers = words / each;
    const u32 first = lane() % readers * each;
    const Shared mine = exchange(bit_cast<u32>(of_warp)) + word(first);
    f32 sums[each];
#pragma unroll
    for (int i = 0; i < each; i += 4) widen_vector<f32>((mine + i * sizeof(f32)).template load<Vector>(), sums + i);
#pragma unroll
    for (int i = 0; i < each; ++i) sums[i] = first + i < warps() ? sums[i] : 0;
    return sum_across_lanes<1, readers>(pairwise_sum(sums));
  }

 private:
  static constexpr int words = reduction_words(most_warps);
  static constexpr u32 reads = (group_warps + wave_size - 1) / wave_size;

  /// Leaves the warp's word, waits for all the others', and returns the set that they are in.
  RT_FN Shared exchange(u32 value) {
    const Shared set{turn_ % 2 * words * u32{sizeof(u32)}};
    if constexpr (cluster > 1) {
      if (turn_ == 0) cluster_wait();  // Every block has set up its mbarriers.
      if (thread_index() == 0) arrivals(turn_).arrive(warps() * sizeof(u32));
      if (lane() < cluster) arrivals(turn_).send(lane(), set + mine_, value);
      arrivals(turn_).wait(turn_ / 2);
      turn_ = turn_ % 4 + 1;
    } else {
      if (lane() == 0) (set + mine_).store(value);
      block_barrier();
      ++turn_;
    }
    return set;
  }

  RT_FN static u32 lane() { return thread_index() % wave_size; }
  RT_FN static u32 warps_in_block() { return (fixed_threads != 0 ? fixed_threads : block_threads()) / wave_size; }
  RT_FN static u32 warps() { return warps_in_block() * cluster; }
  RT_FN static Mbarrier arrivals(u32 turn) { return {Shared{turn % 2 * 8}}; }
  RT_FN static u32 word(u32 warp) { return 16 + warp * u32{sizeof(u32)}; }

  u32 turn_ = 0;
  u32 mine_;
  u32 theirs_[reads];
};

}  // namespace rt::builtin

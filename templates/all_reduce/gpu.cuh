// The all-reduce, with or without the residual and RMS norm after it. Latency is all that counts.
//
// Threads:  up to `norm_lanes` workers move data. One more wave does the block's arrival, so that no worker waits for
//           an atomic.
// Order:    a worker sends all that it has before it waits for anything. Its first load goes out with the flags'.
// Rows:     with the norm, a block takes whole rows, and the order of a row's sum never depends on the grid.
// Barriers: one before the arrival. With the norm, one for each reduction, whose two buffers are used in turn.
#pragma once

#include "common/gpu.cuh"
// The protocol takes the platform from what precedes it.
#include "all_reduce/steps.h"

namespace rt::device {

template <typename Spec>
class AllReduce {
 public:
  using Params = AllReduceParams;
  static constexpr u32 threads = norm_lanes + wave_size;
  static constexpr bool polls = true;

  RT_FN static void run(const Params& params) {
    Exchange<T> exchange(params);
    bool rotates = false;
    if (params.view.world != 0) {
      const Vector first = first_index() < params.row_vectors ? exchange.input(first_row(), first_index()) : Vector{};
      for_each_vector(params, [&](i64 row, u64 index) {
        exchange.send(row, index, row == first_row() && index == first_index() ? first : exchange.input(row, index));
      });
      block_barrier();
      if constexpr (Spec::has_clusters) {
        if (params.cluster > 1) cluster_barrier();
      }
      if (thread_index() == workers() && block_index() % params.cluster == 0)
        rotates = exchange.lamport.arrive(block_count() / params.cluster);
      if (is_worker())
        exchange.lamport.refill(u64{block_index()} * workers() + thread_index(), u64{block_count()} * workers());
      if (params.shard_vectors != 0)
        for_each_vector(params, [&](i64 row, u64 index) { exchange.sum_if_owned(row, index); });
    }
    if (rotates) exchange.rotate();
    if constexpr (Spec::norm) {
      norm_rows(params, exchange);
    } else {
      for_each_vector(params, [&](i64, u64 index) {
        write_part(params, static_cast<T*>(params.out), index, exchange.sum(0, index));
      });
    }
  }

 private:
  using T = typename Spec::T;
  static constexpr u32 waves = norm_lanes / wave_size;

  RT_FN static u32 workers() { return Spec::norm ? norm_lanes : block_threads() - wave_size; }
  RT_FN static bool is_worker() { return thread_index() < workers(); }
  RT_FN static i64 first_row() { return Spec::norm ? block_index() : 0; }
  RT_FN static u64 first_index() {
    return is_worker() ? (Spec::norm ? 0 : u64{block_index()} * workers()) + thread_index() : ~u64{0};
  }

  template <typename Visit>
  RT_FN static void for_each_vector(const Params& params, const Visit& visit) {
#pragma unroll 1
    for (i64 row = first_row(); row < params.m; row += Spec::norm ? block_count() : 1) {
#pragma unroll 1
      for (u64 index = first_index(); index < params.row_vectors; index += (Spec::norm ? 1 : block_count()) * workers())
        visit(row, index);
    }
  }

  /// A butterfly over the workers, with strides in rising order, so that the wave's size makes no difference.
  template <typename Combine>
  RT_FN static f32 over_lanes(f32 value, u32& turn, const Combine& combine) {
#pragma unroll
    for (int mask = 1; mask < wave_size; mask *= 2) value = combine(value, shuffle_xor(value, mask));
    const Shared partials = Shared{} + turn++ % 2 * waves * sizeof(f32);
    if (is_worker() && thread_index() % wave_size == 0)
      (partials + thread_index() / wave_size * sizeof(f32)).store(value);
    block_barrier();
    value = (partials + thread_index() % waves * sizeof(f32)).template load<f32>();
#pragma unroll
    for (int mask = 1; mask < waves; mask *= 2) value = combine(value, shuffle_xor(value, mask));
    return value;
  }

  RT_FN static void norm_rows(const Params& params, Exchange<T>& exchange) {
    const u32 lane = thread_index();
    u32 turn = 0;
#pragma unroll 1
    for (i64 row = block_index(); row < params.m; row += block_count()) {
      NormLane<T> mine;
      f32 value = is_worker() ? mine.add_residual(params, exchange, row, lane) : 0;
      value = over_lanes(value, turn, [](f32 a, f32 b) { return a + b; });
      value = is_worker() ? mine.normalise(params, row, lane, value) : 0;
      if (params.q == nullptr) continue;
      value = over_lanes(value, turn, [](f32 a, f32 b) { return max(a, b); });
      if (is_worker()) mine.quantize(params, row, lane, value);
    }
  }
};

}  // namespace rt::device

// The all-reduce, with or without the residual and RMS norm after it. Latency is all that counts.
//
// Threads:  up to `norm_lanes` workers move data. One more warp does the block's arrival, so that no worker waits for
//           an atomic. In the first block, a last warp trades the call's terms with the peers, a lane for each. It
//           sends and polls while the workers do, so the check adds no round trip.
// Order:    a worker sends all that it has before it waits for anything. Its first load goes out with the flags'.
// Rows:     with the norm, a block takes whole rows, and the order of a row's sum never depends on the grid.
// Barriers: one before the arrival. With the norm, one for each reduction, whose two buffers are used in turn.
#pragma once

#include "common/gpu.cuh"
// The protocol takes the platform from what precedes it.
#include "all_reduce/steps.h"

namespace rt::builtin {

template <typename Spec>
class AllReduce {
 public:
  using Params = AllReduceParams;
  static constexpr u32 threads = norm_lanes + spare_warps * wave_size;
  static constexpr bool polls = true;

  RT_FN static void run(const Params& params) {
    // Making the Exchange waits for the flags, so the first load of x goes out before it.
    const T* const first_x = static_cast<const T*>(params.x) + first_row() * params.x_stride;
    const Vector first =
        params.exchanges && first_index() < params.row_vectors ? read_part(params, first_x, first_index()) : Vector{};
    Exchange<T> exchange(params);
    bool rotates = false;
    if (params.exchanges) {
      if (is_worker()) {
        for_each_vector(params, [&](i64 row, u64 index) {
          const bool is_first = row == first_row() && index == first_index();
          exchange.send(row, index, is_first ? without_negative_zero<T>(first) : exchange.input(row, index));
        });
      } else if (checks_peer(params)) {
        exchange.lamport.announce(checked_peer(), params.terms);
      }
      block_barrier();
      if constexpr (Spec::has_clusters) {
        if (params.cluster > 1) cluster_barrier();
      }
      if (is_worker()) {
        exchange.lamport.refill(u64{block_index()} * workers() + thread_index(), u64{block_count()} * workers());
      } else if (thread_index() == workers()) {
        if (block_index() % params.cluster == 0) rotates = exchange.lamport.arrive(block_count() / params.cluster);
      } else if (checks_peer(params)) {
        exchange.lamport.confirm(checked_peer(), params.terms);
      }
      if (params.shard_vectors != 0)
        for_each_vector(params, [&](i64 row, u64 index) { exchange.sum_if_owned(row, index); });
    } else {
      if (params.nccl != nullptr) exchange.nccl_has_ended = finish_nccl_call(params);
      if (block_index() == 0 && checked_peer() < wave_size) only_agree(params);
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
  static constexpr u32 warps = norm_lanes / wave_size;

  RT_FN static u32 workers() { return Spec::norm ? norm_lanes : block_threads() - spare_warps * wave_size; }
  RT_FN static bool is_worker() { return thread_index() < workers(); }
  RT_FN static i64 first_row() { return Spec::norm ? block_index() : 0; }
  RT_FN static u64 first_index() {
    return is_worker() ? (Spec::norm ? 0 : u64{block_index()} * workers()) + thread_index() : ~u64{0};
  }

  /// The lane, for a thread of the last warp. For any other it wraps round to a large number.
  RT_FN static u32 checked_peer() { return thread_index() - workers() - wave_size; }
  RT_FN static bool checks_peer(const Params& params) {
    return block_index() == 0 && checked_peer() < params.view.world;
  }

  /// Returns whether NCCL has ended. A graph may still hold the calls of one that a reset has replaced, and replaying
  /// those is an error. The flags are across the bus, so one thread of the block reads for all.
  RT_FN static bool finish_nccl_call(const Params& params) {
    if (thread_index() == 0) {
      volatile NcclFlags& flags = *params.nccl;
      volatile u32& status = *params.view.status;
      const u32 has_ended = flags.has_ended;
      Shared{}.store(has_ended);
      if (block_index() == 0) flags.in_call = 0;
      if (has_ended != 0 && status == 0) status = nccl_was_replaced;
    }
    block_barrier();
    const bool has_ended = Shared{}.template load<u32>() != 0;
    block_barrier();
    return has_ended;
  }

  /// For a call with nothing to exchange: an empty one, or one that NCCL has summed.
  RT_FN static void only_agree(const Params& params) {
    Lamport lamport(params.view, 1);
    if (checks_peer(params)) lamport.announce(checked_peer(), params.terms);
    wave_barrier();
    if (checks_peer(params)) lamport.confirm(checked_peer(), params.terms);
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

  /// A butterfly over the workers, with strides in rising order, so that the warp's size makes no difference.
  template <typename Combine>
  RT_FN static f32 over_lanes(f32 value, u32& turn, const Combine& combine) {
#pragma unroll
    for (int mask = 1; mask < wave_size; mask *= 2) value = combine(value, shuffle_xor(value, mask));
    const Shared partials = Shared{} + turn++ % 2 * warps * sizeof(f32);
    if (is_worker() && thread_index() % wave_size == 0)
      (partials + thread_index() / wave_size * sizeof(f32)).store(value);
    block_barrier();
    value = (partials + thread_index() % warps * sizeof(f32)).template load<f32>();
#pragma unroll
    for (int mask = 1; mask < warps; mask *= 2) value = combine(value, shuffle_xor(value, mask));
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

}  // namespace rt::builtin

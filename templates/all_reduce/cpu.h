// The all-reduce on the CPU: the same protocol over shared memory, by the rank's own thread as a grid of one.
#pragma once

#include "common/cpu.h"
// The protocol takes the platform from what precedes it.
#include "all_reduce/steps.h"

namespace rt::builtin {

template <typename Spec>
struct AllReduce {
  using Params = AllReduceParams;
  using T = typename Spec::T;

  template <typename Visit>
  RT_FN static void for_each_vector(const Params& params, const Visit& visit) {
    for (i64 row = 0; row < params.m; ++row) {
      for (u64 index = 0; index < params.row_vectors; ++index) visit(row, index);
    }
  }

  static void norm_row(const Params& params, Exchange<T>& exchange, i64 row) {
    const auto used = static_cast<u32>(min<u64>(params.row_vectors, norm_lanes));
    NormLane<T> lanes[norm_lanes];
    f32 squares[norm_lanes] = {};
    for (u32 lane = 0; lane < used; ++lane) squares[lane] = lanes[lane].add_residual(params, exchange, row, lane);
    for (int stride = 1; stride < norm_lanes; stride *= 2) {
      for (int lane = 0; lane < norm_lanes; lane += 2 * stride) squares[lane] += squares[lane + stride];
    }
    f32 largest = 0;
    for (u32 lane = 0; lane < used; ++lane)
      largest = max(largest, lanes[lane].normalise(params, row, lane, squares[0]));
    for (u32 lane = 0; lane < used && params.q != nullptr; ++lane) lanes[lane].quantize(params, row, lane, largest);
  }

  /// `meanwhile` runs while the terms are on their way.
  template <typename Work>
  RT_FN static void agree(const Params& params, Lamport& lamport, const Work& meanwhile) {
    for (u32 peer = 0; peer < params.view.world; ++peer) lamport.announce(peer, params.terms);
    meanwhile();
    for (u32 peer = 0; peer < params.view.world; ++peer) lamport.confirm(peer, params.terms);
  }

  static void run(const Params& params, i64 /*task*/) {
    // On a GPU the end of one kernel and the start of the next order memory like this.
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    Exchange<T> exchange(params);
    if (params.exchanges) {
      agree(params, exchange.lamport, [&] {
        for_each_vector(params, [&](i64 row, u64 index) { exchange.send(row, index, exchange.input(row, index)); });
        exchange.lamport.refill(0, 1);
      });
      if (params.shard_vectors != 0)
        for_each_vector(params, [&](i64 row, u64 index) { exchange.sum_if_owned(row, index); });
    } else {
      Lamport lamport(params.view, 1);
      agree(params, lamport, [] {});
    }
    if constexpr (Spec::norm) {
      for (i64 row = 0; row < params.m; ++row) norm_row(params, exchange, row);
    } else {
      for_each_vector(params, [&](i64, u64 index) {
        write_part(params, static_cast<T*>(params.out), index, exchange.sum(0, index));
      });
    }
    if (params.exchanges) exchange.rotate();
  }
};

}  // namespace rt::builtin

// dst = src, or dst += src, one aligned Vector a thread.
#pragma once

#include "baseline/params.h"
#include "common/gpu.cuh"

namespace rt::builtin {

template <typename Spec>
struct Baseline {
  using Params = BaselineParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
    const u64 step = u64{block_count()} * threads;
#pragma unroll 1
    for (u64 at = u64{block_index()} * threads + thread_index(); at < params.vectors; at += step) {
      Vector value = load<Vector>(params.src + at);
      if constexpr (Spec::accumulate) value = add_vectors<f32>(load<Vector>(params.dst + at), value);
      store(params.dst + at, value);
    }
  }
};

}  // namespace rt::builtin

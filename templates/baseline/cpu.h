// dst = src, or dst += src, `block_n` Vectors a task.
#pragma once

#include "baseline/params.h"
#include "common/cpu.h"

namespace rt::builtin {

template <typename Spec>
struct Baseline {
  using Params = BaselineParams;

  static void run(const Params& params, i64 task) {
    const i64 first = task * Spec::block_n;
    const i64 count = min<i64>(Spec::block_n, params.vectors - first);
    if constexpr (Spec::accumulate) {
      const auto* __restrict from = reinterpret_cast<const f32*>(params.src + first);
      auto* __restrict to = reinterpret_cast<f32*>(params.dst + first);
      for (i64 i = 0; i < count * vector_length<f32>; ++i) to[i] += from[i];
    } else {
      stream_out(params.dst + first, params.src + first, count * sizeof(Vector));
      finish_streaming();
    }
  }
};

}  // namespace rt::builtin

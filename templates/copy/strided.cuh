// dst = src, or dst = op(dst, src), over any strides, one element at a time.
//
// Sharing:  finding an element takes a division for each axis, which costs far more than moving it. So a unit is
//           `per_thread` elements that lie a fixed distance apart along one axis, and a thread finds only the first.
// Bytes:    the host has sorted the axes by the destination's strides, so neighbouring threads write neighbouring
//           bytes. A thread asks for all its elements before it stores the first.
#pragma once

#include "common/gpu.cuh"
#include "copy/params.h"

namespace rt::builtin {

template <typename Spec>
class StridedCopy {
 public:
  using Params = StridedCopyParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
#pragma unroll 1
    for (u64 unit = u64{block_index()} * threads + thread_index(); unit < params.units;
         unit += u64{block_count()} * threads) {
      move(params, params.locate(unit, params.shared_axis));
    }
  }

 private:
  using T = typename Spec::T;
  static constexpr auto how = static_cast<Combine>(Spec::combine);

  RT_FN static void move(const Params& params, const Params::Offsets& first) {
    const T* const src = static_cast<const T*>(params.src) + first.src;
    T* const dst = static_cast<T*>(params.dst) + first.dst;
    const int count = params.least_count + (first.along < params.fuller_units ? 1 : 0);
    T values[Spec::per_thread], old[Spec::per_thread];
#pragma unroll
    for (int k = 0; k < Spec::per_thread; ++k) {
      values[k] = load_if<T>(k < count, src + k * params.src_step);
      old[k] = load_if<T>(how != Combine::assign && k < count, dst + k * params.dst_step);
    }
#pragma unroll
    for (int k = 0; k < Spec::per_thread; ++k)
      store_if(k < count, dst + k * params.dst_step, combine<how>(old[k], values[k]));
  }
};

}  // namespace rt::builtin

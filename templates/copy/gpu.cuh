// dst = src, or dst = op(dst, src), for rows that are whole aligned Vectors, with no shared memory.
//
// The host has sorted the axes by the destination's strides and merged those that it can, so neighbouring threads write
// neighbouring bytes. A thread moves `per_thread` Vectors, and asks for them all before it stores the first.
#pragma once

#include "common/gpu.cuh"
#include "copy/params.h"

namespace rt::builtin {

template <Combine how, typename T>
RT_FN Vector combine_vectors(const Vector& old, const Vector& value) {
  if constexpr (how == Combine::assign) {
    return value;
  } else if constexpr (how == Combine::add && !is_same<T, i32>) {
    return add_vectors<T>(old, value);
  } else {
    Vector merged{};
#pragma unroll
    for (int i = 0; i < vector_length<T>; ++i)
      set_element(merged, i, combine<how>(element_of<T>(old, i), element_of<T>(value, i)));
    return merged;
  }
}

template <typename Spec>
struct AlignedCopy {
  using Params = CopyParams;
  using T = typename Spec::T;
  static constexpr auto how = static_cast<Combine>(Spec::combine);
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
    constexpr u32 per_block = threads * Spec::per_thread;
#pragma unroll 1
    for (u64 first = u64{block_index()} * per_block + thread_index(); first < params.units;
         first += u64{block_count()} * per_block) {
      Vector values[Spec::per_thread], old[Spec::per_thread] = {};
      T* to[Spec::per_thread];
#pragma unroll
      for (u32 k = 0; k < Spec::per_thread; ++k) {
        const auto at = params.locate(first + k * threads < params.units ? first + k * threads : first);
        to[k] = static_cast<T*>(params.dst) + at.dst;
        values[k] = load<Vector>(static_cast<const T*>(params.src) + at.src);
        if constexpr (how != Combine::assign) old[k] = load<Vector>(to[k]);
      }
#pragma unroll
      for (u32 k = 0; k < Spec::per_thread; ++k) {
        if (first + k * threads < params.units) store(to[k], combine_vectors<how, T>(old[k], values[k]));
      }
    }
  }
};

}  // namespace rt::builtin

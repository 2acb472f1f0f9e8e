// dst = src, or dst = op(dst, src), on the CPU. A task is `block_n` elements, taken a piece of a row at a time.
#pragma once

#include "common/cpu.h"
#include "copy/params.h"

namespace rt::builtin {

template <typename Spec>
struct Copy {
  using Params = CopyParams;
  using T = typename Spec::T;
  static constexpr auto how = static_cast<Combine>(Spec::combine);
  static constexpr u64 streaming_bytes = 8 << 20;

  RT_FN static void merge(T* __restrict to, i64 to_stride, const T* __restrict from, i64 from_stride, i64 count) {
    for (i64 i = 0; i < count; ++i) to[i * to_stride] = combine<how>(to[i * to_stride], from[i * from_stride]);
  }

  static void run(const Params& params, i64 task) {
    const u64 end = min<u64>((task + 1) * Spec::block_n, params.units);
    const bool streams = how == Combine::assign && params.units * sizeof(T) > streaming_bytes;
    for (u64 unit = task * Spec::block_n, count = 0; unit < end; unit += count) {
      count = min(end - unit, params.sizes[0].value - divide(unit, params.sizes[0]).remainder);
      const auto at = params.locate(unit);
      T* const to = static_cast<T*>(params.dst) + at.dst;
      const T* const from = static_cast<const T*>(params.src) + at.src;
      if (params.src_strides[0] != 1 || params.dst_strides[0] != 1) {
        merge(to, params.dst_strides[0], from, params.src_strides[0], count);
      } else if (streams) {
        stream_out(to, from, count * sizeof(T));
      } else {
        merge(to, 1, from, 1, count);
      }
    }
    if (streams) finish_streaming();
  }
};

}  // namespace rt::builtin

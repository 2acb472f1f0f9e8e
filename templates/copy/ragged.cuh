// dst = src, or dst = op(dst, src), for contiguous rows of any length and alignment, still with aligned Vectors.
//
// Sharing:  a unit is one thread's share of a row, so it finds its row once for several Vectors. With t threads on a
//           row, each has every t-th of the destination's aligned Vectors, and of the loose elements at the two ends.
// Reading:  a Vector's bytes lie in two aligned Vectors of the source, and are shifted out of them in registers. The
//           next thread wants one of the same two, which the first-level cache has. Only at the two ends of the source
//           would they stick out, and there one more Vector's elements count as loose.
#pragma once

#include "common/unaligned.cuh"
#include "copy/gpu.cuh"

namespace rt::builtin {

template <typename Spec>
class RaggedCopy {
 public:
  using Params = RaggedCopyParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  /// 1024 threads on an SM keep 64 KiB in flight. A reduction has as much with half of them, and needs the registers.
  static constexpr int least_blocks = static_cast<Combine>(Spec::combine) == Combine::assign ? 1024 / threads : 0;

  RT_FN static void run(const Params& params) {
#pragma unroll 1
    for (u64 unit = u64{block_index()} * threads + thread_index(); unit < params.units;
         unit += u64{block_count()} * threads) {
      move(params, params.locate(unit));
    }
  }

 private:
  using T = typename Spec::T;
  static constexpr auto how = static_cast<Combine>(Spec::combine);
  static constexpr int length = vector_length<T>;

  RT_FN static void move(const Params& params, const Params::Offsets& row) {
    const T* const src = static_cast<const T*>(params.src) + row.src;
    T* const dst = static_cast<T*>(params.dst) + row.dst;
    RowCut cut(dst, params.row_length);  // The host sees to it that there are at least three whole Vectors.
    if (row.src + cut.begin < length) cut.begin += length;
    if (row.src + cut.end + length > params.src_span) cut.end -= length;
    const auto sharers = static_cast<i64>(params.sizes[0].value);
    const i64 first = cut.begin + row.along * length, step = sharers * length;
    int count = 0;
#pragma unroll
    for (int k = 0; k < Spec::per_thread; ++k) count += first + k * step < cut.end ? 1 : 0;

    const u32 shift = misalignment<sizeof(Vector)>(src + first);
    Vector low[Spec::per_thread] = {}, high[Spec::per_thread] = {}, old[Spec::per_thread] = {};
#pragma unroll
    for (int k = 0; k < Spec::per_thread; ++k) {
      if (k >= count) break;
      low[k] = load<Vector>(src + first - shift + k * step);
      high[k] = load<Vector>(src + first - shift + k * step + length);
      if (how != Combine::assign) old[k] = load<Vector>(dst + first + k * step);
    }
    // These wait on memory while the Vectors are on their way too.
#pragma unroll 1
    for (i64 number = row.along; cut.loose(number) < cut.count; number += sharers) {
      T* const to = dst + cut.loose(number);
      store(to, combine<how>(how != Combine::assign ? load<T>(to) : T{}, load<T>(src + cut.loose(number))));
    }
#pragma unroll
    for (int k = 0; k < Spec::per_thread; ++k) {
      const Vector value = shift_vectors(low[k], high[k], shift * sizeof(T));
      store_if(k < count, dst + first + k * step, combine_vectors<how, T>(old[k], value));
    }
  }
};

}  // namespace rt::builtin

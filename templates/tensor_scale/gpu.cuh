// One scale for a whole tensor, on a GPU. The blocks fold their scales into the output, which a first launch has set to
// the least that there can be. So there is no workspace.
//
// Order: from the tensor's end to its start, which leaves in the second-level cache what a quantiser will read first.
#pragma once

#include "common/gpu.cuh"
#include "tensor_scale/params.h"

namespace rt::builtin {

template <typename Spec>
class FindTensorScale {
  using T = typename Spec::In;
  using Step = TensorScaleOpParams::Step;

 public:
  using Params = TensorScaleOpParams;
  static constexpr u32 threads = Spec::threads;
  static constexpr bool waits_for_inputs = true;  // Its first pieces are on their way while the first launch runs.

  RT_FN static void run(const Params& params) {
    if (params.step == Step::fold && params.is_flat()) prefetch_sector(piece_at<true>(params, 0, 0));
    wait_for_inputs<FindTensorScale>(params.starts_next_early);
    const f32 largest = params.step == Step::start ? 0 : params.is_flat() ? scan<true>(params) : scan<false>(params);
    const auto word_of = [](u32 warp) { return Shared{warp % (threads / wave_size) * u32{sizeof(u32)}}; };
    const u32 of_warp = warp_max(bit_cast<u32>(largest) & f32_magnitude);
    if (thread_index() % wave_size == 0) word_of(thread_index() / wave_size).store(of_warp);
    block_barrier();
    const i32 bits = params.bits_of_scale(warp_max(word_of(thread_index()).template load<u32>()));
    if (thread_index() != 0) return;
    if (params.step != Step::fold) return store(params.scale, bits);
    atomic_max(reinterpret_cast<i32*>(params.scale), bits);
  }

 private:
  RT_FN static u64 all_threads() { return u64{block_count()} * threads; }

  /// The thread's piece number `i` after those that are `done`. Beyond the last, it takes its own first again, since
  /// requests for one sector would take turns.
  template <bool is_flat>
  RT_FN static const T* piece_at(const Params& params, u64 done, u32 i) {
    const u64 first = (block_index() + 1) * threads - thread_index(), wanted = first + done + i * all_threads();
    const u64 from_end = wanted <= params.pieces ? wanted : min(first, params.pieces);
    return params.address<T, Spec::piece>(params.pieces - from_end, is_flat);
  }

  /// The largest magnitude in the thread's pieces. A branch between two loads would make the second wait for the first.
  template <bool is_flat>
  RT_FN static f32 scan(const Params& params) {
    f32 largest = 0;
#pragma unroll 1
    for (u64 done = 0; done < params.pieces; done += pieces_in_flight * all_threads()) {
      f32 values[pieces_in_flight][Spec::piece];
#pragma unroll
      for (u32 i = 0; i < pieces_in_flight; ++i) load_run<Spec::piece>(piece_at<is_flat>(params, done, i), values[i]);
#pragma unroll
      for (const auto& piece : values) {
#pragma unroll
        for (const f32 value : piece) largest = max_magnitude_or_nan(largest, value);
      }
    }
    return largest;
  }
};

}  // namespace rt::builtin

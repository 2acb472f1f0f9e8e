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

  RT_FN static void run(const Params& params) {
    constexpr u64 in_block = threads * pieces_in_flight;
    f32 largest = 0;
#pragma unroll 1
    for (u64 done = block_index() * in_block; done < params.pieces && params.step != Step::start;
         done += block_count() * in_block) {
      f32 values[pieces_in_flight][Spec::piece];
#pragma unroll
      for (u32 i = 0; i < pieces_in_flight; ++i) {
        const u64 from_end = min(done + (i + 1) * threads - thread_index(), params.pieces);
        load_run<Spec::piece>(params.address<T, Spec::piece>(params.pieces - from_end), values[i]);
      }
#pragma unroll
      for (const auto& piece : values) {
#pragma unroll
        for (const f32 value : piece) largest = max_magnitude_or_nan(largest, value);
      }
    }
    const auto word_of = [](u32 warp) { return Shared{warp % (threads / wave_size) * u32{sizeof(u32)}}; };
    const u32 of_warp = warp_max(bit_cast<u32>(largest) & f32_magnitude);
    if (thread_index() % wave_size == 0) word_of(thread_index() / wave_size).store(of_warp);
    block_barrier();
    const i32 bits = params.bits_of_scale(warp_max(word_of(thread_index()).template load<u32>()));
    if (thread_index() != 0) return;
    if (params.step != Step::fold) return store(params.scale, bits);
    atomic_max(reinterpret_cast<i32*>(params.scale), bits);
  }
};

}  // namespace rt::builtin

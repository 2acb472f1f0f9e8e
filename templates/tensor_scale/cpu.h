// One scale for a whole tensor, on the CPU. Tasks fold their scales into the output, as a GPU's blocks do.
#pragma once

#include "common/cpu.h"
#include "tensor_scale/params.h"

namespace rt::builtin {

template <typename Spec>
class FindTensorScale {
  using T = typename Spec::In;
  using Magnitude = Bits<sizeof(T)>;
  using Step = TensorScaleOpParams::Step;

 public:
  using Params = TensorScaleOpParams;

  static void run(const Params& params, i64 task) {
    const u64 end = params.step == Step::start ? 0 : min<u64>((task + 1) * Spec::block_n, params.pieces);
    Magnitude largest = 0;
    for (u64 first = task * Spec::block_n; first < end;) {
      const T* const from = params.address<T, 1>(first, params.is_flat());
      const u64 count = min(params.in_row.value - divide(first, params.in_row).remainder, end - first);
      for (u64 at = 0; at < count; ++at)
        largest = max<Magnitude>(largest, bit_cast<Magnitude>(from[at]) & Magnitude(~0U) >> 1);
      first += count;
    }
    const i32 bits = params.bits_of_scale(bit_cast<u32>(widen(bit_cast<T>(largest))));
    if (params.step != Step::fold) return store(params.scale, bits);
    __atomic_fetch_max(reinterpret_cast<i32*>(params.scale), bits, __ATOMIC_RELAXED);
  }
};

}  // namespace rt::builtin

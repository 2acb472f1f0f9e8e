// A sum and a maximum over the threads of a block, for users' templates. A CPU task counts as a block of one thread, so
// one function can serve both of a template's sources. It comes after common/gpu.cuh or common/cpu.h, as they do.
#pragma once

#include "common/base.h"

namespace rt::builtin {

#if defined(RT_SIMD_BYTES)  // That is, after common/cpu.h.

namespace reduce_detail {

template <typename T, typename Combine>
RT_FN T over_block(T value, const Combine& /*combine*/) {
  return value;
}

}  // namespace reduce_detail

#else

#if defined(__HIP__) || defined(__CUDACC_RTC__) || defined(__CUDA__)
namespace platform {

/// Eight bytes of shared memory for each warp of the largest block. They are static, so that the dynamic memory stays
/// the kernel's own. Any other platform defines this before this file is included.
RT_FN void* warp_slot(u32 warp, bool /*write*/) {
  __shared__ u64 slots[1024 / wave_size];  // NOLINT(bugprone-dynamic-static-initializers): it has no initialiser.
  return slots + warp;
}

}  // namespace platform
#endif

namespace reduce_detail {

template <typename T>
RT_FN T from_other_lane(T value, int lane_mask) {
  auto words = bit_cast<Words<sizeof(T) / 4> >(value);
#pragma unroll
  for (u32& word : words.word) word = shuffle_xor(word, lane_mask);
  return bit_cast<T>(words);
}

/// Every thread combines the warps' results in the same order, so all of them get the same bits.
template <typename T, typename Combine>
RT_FN T over_block(T value, const Combine& combine) {
#pragma unroll
  for (int mask = 1; mask < wave_size; mask *= 2) value = combine(value, from_other_lane(value, mask));

  using Slot = Words<sizeof(T) / 4>;
  const auto result_of = [](u32 warp) { return bit_cast<T>(*static_cast<Slot*>(platform::warp_slot(warp, false))); };
  if (thread_index() % wave_size == 0)
    *static_cast<Slot*>(platform::warp_slot(thread_index() / wave_size, true)) = bit_cast<Slot>(value);
  block_barrier();
  value = result_of(0);
  for (u32 warp = 1; warp < block_threads() / wave_size; ++warp) value = combine(value, result_of(warp));
  block_barrier();  // Otherwise a fast warp's next reduction could overwrite a slot that a slow one has yet to read.
  return value;
}

}  // namespace reduce_detail

#endif

template <typename T>
concept Reducible =
    is_same<T, f32> || is_same<T, f64> || is_same<T, i32> || is_same<T, u32> || is_same<T, i64> || is_same<T, u64>;

/// Every thread of the block must call it, and every one gets the result. The order of the adds depends on the number
/// of threads and the warp size, and so do the last bits of a floating-point sum.
template <Reducible T>
RT_FN T block_sum(T value) {
  return reduce_detail::over_block(value, [](T a, T b) { return a + b; });
}

/// Likewise. It is NaN if any thread's value is.
template <Reducible T>
RT_FN T block_max(T value) {
  // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
  return reduce_detail::over_block(value, [](T a, T b) { return a > b || a != a ? a : b; });
}

}  // namespace rt::builtin

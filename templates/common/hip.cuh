// The platform layer for AMD, on the compiler's builtins alone. common/gpu.cuh says what each function must do.
#pragma once

#include "common/base.h"

#define RT_KERNEL(name, ...)                                                                          \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, __VA_ARGS__::threads))) void name( \
      const __VA_ARGS__::Params params) {                                                             \
    ::rt::builtin::run_kernel<__VA_ARGS__>(params);                                                   \
  }

namespace rt::builtin {

#if defined(__GFX9__)
constexpr int wave_size = 64;
#else
constexpr int wave_size = 32;
#endif

// The scopes of __hip_atomic builtins.
constexpr int device_scope = 4;
constexpr int system_scope = 5;

RT_FN u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
RT_FN u32 block_threads() { return __builtin_amdgcn_workgroup_size_x(); }
RT_FN u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
RT_FN u32 block_count() { return __builtin_amdgcn_grid_size_x() / block_threads(); }

RT_FN void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Declared so that templates parse. No target here has clusters.
RT_FN void cluster_barrier() { __builtin_trap(); }
RT_FN void cluster_arrive() { __builtin_trap(); }
RT_FN void cluster_wait() { __builtin_trap(); }

RT_FN void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

RT_FN u32 shuffle_xor(u32 value, int lane_mask) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % wave_size ^ lane_mask) * 4, value);
}

RT_FN u32 shuffle_from(u32 value, int lane, int width) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % wave_size / width * width + lane) * 4, value);
}

RT_FN u32 warp_max(u32 value) {
#pragma unroll
  for (int mask = 1; mask < wave_size; mask *= 2) value = max(value, shuffle_xor(value, mask));
  return value;
}

RT_FN u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u32 spread = (selector & 0xf) | (selector & 0xf0) << 4 | (selector & 0xf00) << 8 | (selector & 0xf000) << 12;
  return __builtin_amdgcn_perm(high, low, spread);
}

RT_FN void atomic_max(i32* address, i32 value) {
  __hip_atomic_fetch_max(address, value, __ATOMIC_RELAXED, device_scope);
}

namespace platform {

RT_FN u8* shared_address(u32 offset, u32 /*bytes*/, bool /*write*/) {
  extern __attribute__((shared, aligned(16))) u8 shared_memory[];
  return shared_memory + offset;
}

RT_FN void note_global_access(const void* /*address*/, u32 /*bytes*/, bool /*write*/) {}

RT_FN void mbarrier_init(u32 /*offset*/, u32 /*arrivals*/) { __builtin_trap(); }
RT_FN void mbarrier_arrive(u32 /*offset*/, u32 /*bytes*/) { __builtin_trap(); }
RT_FN bool mbarrier_test(u32 /*offset*/, u32 /*parity*/) { __builtin_trap(); }
RT_FN void send_to_block(u32 /*rank*/, u32 /*offset*/, u32 /*value*/, u32 /*barrier*/) { __builtin_trap(); }

/// These GPUs copy 16 bytes only through registers, so there is nothing to wait for afterwards.
template <int reach>
RT_FN void copy_async(u32 offset, const void* from) {
  *reinterpret_cast<Vector*>(shared_address(offset, sizeof(Vector), true)) = *static_cast<const Vector*>(from);
}

RT_FN void wait_for_previous_grid() {}
RT_FN void allow_next_grid() {}

// For common/lamport.h. The widest atomic access is 8 bytes, and a word is all that the protocol needs.

RT_FN Vector load_relaxed(const Vector* from) {
  const auto* const halves = reinterpret_cast<const u64*>(from);
  const u64 both[] = {__hip_atomic_load(halves, __ATOMIC_RELAXED, system_scope),
                      __hip_atomic_load(halves + 1, __ATOMIC_RELAXED, system_scope)};
  return bit_cast<Vector>(both);
}

RT_FN void store_relaxed(Vector* to, const Vector& v) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    __hip_atomic_store(reinterpret_cast<u64*>(to) + half, u64{v.word[2 * half + 1]} << 32 | v.word[2 * half],
                       __ATOMIC_RELAXED, system_scope);
  }
}

RT_FN u32 count_arrival(u32* counter) { return __hip_atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL, device_scope); }

/// `counter` is in host memory.
RT_FN void add_in_shared(u32 offset, u32 value) {
  __atomic_fetch_add(reinterpret_cast<u32*>(shared_address(offset, sizeof(value), true)), value, __ATOMIC_RELAXED);
}

RT_FN void count_on_host(u64* counter, u64 count = 1) { __atomic_fetch_add(counter, count, __ATOMIC_RELAXED); }

/// The constant clock runs at 25 MHz up to gfx90a, and at 100 MHz from gfx942 and gfx10 on.
RT_FN u64 nanoseconds() {
#if defined(__gfx900__) || defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__)
  return __builtin_amdgcn_s_memrealtime() * 40;
#elif defined(__GFX9__) || defined(__GFX10__)
  return __builtin_amdgcn_s_memrealtime() * 10;
#else
  constexpr int get_realtime = 0x83;
  return __builtin_amdgcn_s_sendmsg_rtnl(get_realtime) * 10;
#endif
}

RT_FN void pause(u32 /*polls*/) {}

}  // namespace platform

RT_FN void commit_copies() {}

template <int pending>
RT_FN void wait_for_copies() {}

}  // namespace rt::builtin

// The platform layer of common/gpu.cuh for the emulator. It is put before a kernel's source, with RT_WAVE_SIZE defined.
#pragma once

#include "common/base.h"
#include "emulator/hooks.h"

#define RT_KERNEL(name, ...)                                                                  \
  extern "C" void name(const void* params, const emulator::Hooks* given) {                    \
    hooks = given;                                                                            \
    ::rt::builtin::run_kernel<__VA_ARGS__>(*static_cast<const __VA_ARGS__::Params*>(params)); \
  }

// Inlining everything is for a GPU's sake. Here it would only make compiling slow.
#undef RT_FN
#define RT_FN inline

namespace rt::builtin {

static const emulator::Hooks* hooks;

constexpr int wave_size = RT_WAVE_SIZE;

RT_FN u32 thread_index() { return hooks->place()->thread; }
RT_FN u32 block_threads() { return hooks->place()->threads; }
RT_FN u32 block_index() { return hooks->place()->block; }
RT_FN u32 block_count() { return hooks->place()->blocks; }

RT_FN void wave_barrier() { hooks->barrier(emulator::Scope::warp); }
RT_FN void block_barrier() { hooks->barrier(emulator::Scope::block); }
RT_FN void cluster_barrier() { hooks->barrier(emulator::Scope::cluster); }
RT_FN void cluster_arrive() {}
RT_FN void cluster_wait() { hooks->barrier(emulator::Scope::cluster); }

RT_FN u32 shuffle_xor(u32 value, int lane_mask) { return hooks->shuffle_xor(value, lane_mask); }
RT_FN u32 shuffle_from(u32 value, int lane, int width) { return hooks->shuffle_from(value, lane, width); }
RT_FN u32 warp_max(u32 value) { return hooks->warp_max(value); }

RT_FN u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<u32>((u64{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

RT_FN void atomic_max(i32* address, i32 value) {
  hooks->global(address, sizeof(value), true);
  __atomic_fetch_max(address, value, __ATOMIC_RELAXED);
}

RT_FN void commit_copies() { hooks->commit_copies(); }

template <int pending>
RT_FN void wait_for_copies() {
  hooks->wait_for_copies(pending);
}

namespace platform {

RT_FN u8* shared_address(u32 offset, u32 bytes, bool write) { return hooks->shared(offset, bytes, write); }
RT_FN void note_global_access(const void* address, u32 bytes, bool write) { hooks->global(address, bytes, write); }
template <int reach>
RT_FN void copy_async(u32 offset, const void* from) {
  hooks->copy_async(offset, from);
}
RT_FN void wait_for_previous_grid() {}
RT_FN void allow_next_grid() {}

/// A word at a time, so that a receiver can see a part of a Vector.
RT_FN Vector load_relaxed(const Vector* from) {
  Vector v;
  for (int i = 0; i < 4; ++i) v.word[i] = __atomic_load_n(from->word + i, __ATOMIC_RELAXED);
  return v;
}

RT_FN void store_relaxed(Vector* to, const Vector& v) {
  for (int i = 0; i < 4; ++i) {
    __atomic_store_n(to->word + i, v.word[i], __ATOMIC_RELAXED);
    if (i == 1) hooks->pause();
  }
}

RT_FN u32 count_arrival(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL); }
RT_FN void add_in_shared(u32 offset, u32 value) {
  *reinterpret_cast<u32*>(hooks->unwatched(-1, offset, sizeof(value))) += value;
}
RT_FN void count_on_host(u64* counter, u64 count = 1) { __atomic_fetch_add(counter, count, __ATOMIC_RELAXED); }
RT_FN u64 nanoseconds() { return hooks->nanoseconds(); }
RT_FN void pause(u32 /*polls*/) { hooks->pause(); }

struct MbarrierState {
  i32 bytes;
  u16 pending;
  u16 arrivals : 15;
  u16 phase : 1;

  static MbarrierState& at(int rank, u32 offset) {
    return *reinterpret_cast<MbarrierState*>(hooks->unwatched(rank, offset, 8));
  }

  void count(int threads, i32 more_bytes) {
    pending -= threads;
    bytes += more_bytes;
    if (pending != 0 || bytes != 0) return;
    pending = arrivals;
    phase ^= 1;
  }
};

RT_FN void mbarrier_init(u32 offset, u32 arrivals) {
  MbarrierState::at(-1, offset) = {0, static_cast<u16>(arrivals), static_cast<u16>(arrivals), 0};
}

RT_FN void mbarrier_arrive(u32 offset, u32 bytes) { MbarrierState::at(-1, offset).count(1, static_cast<i32>(bytes)); }

RT_FN bool mbarrier_test(u32 offset, u32 parity) {
  hooks->pause();
  return MbarrierState::at(-1, offset).phase != parity;
}

RT_FN void send_to_block(u32 rank, u32 offset, u32 value, u32 barrier) {
  *reinterpret_cast<u32*>(hooks->unwatched(static_cast<int>(rank), offset, sizeof(value))) = value;
  MbarrierState::at(static_cast<int>(rank), barrier).count(0, -4);
}

}  // namespace platform
}  // namespace rt::builtin

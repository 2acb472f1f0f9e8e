// The platform layer for NVIDIA, sm_80 and later. common/gpu.cuh says what each function must do.
#pragma once

#include "common/base.h"

#define RT_KERNEL(name, ...)                                                                                   \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__::threads, ::rt::builtin::least_blocks<__VA_ARGS__>) \
      name(const __grid_constant__ __VA_ARGS__::Params params, const bool starts_next_early) {                 \
    ::rt::builtin::run_kernel<__VA_ARGS__>(params, starts_next_early);                                         \
  }

namespace rt::builtin {

constexpr int wave_size = 32;

/// Except on Hopper, the assembler spills a few registers if that fits one more block on a multiprocessor.
/// A kernel that declares `many_registers` asks for one block, which stops that. One that declares `least_blocks` asks
/// for so many, which caps its registers. 0 asks for nothing.
constexpr bool spills_for_blocks = __CUDA_ARCH__ != 900;
template <typename Kernel>
constexpr int least_blocks = spills_for_blocks && requires { requires Kernel::many_registers; } ? 1 : 0;
template <typename Kernel>
  requires(Kernel::least_blocks > 0)
constexpr int least_blocks<Kernel> = Kernel::least_blocks;

RT_FN u32 thread_index() { return threadIdx.x; }
RT_FN u32 block_threads() { return blockDim.x; }
RT_FN u32 block_index() { return blockIdx.x; }
RT_FN u32 block_count() { return gridDim.x; }

RT_FN void wave_barrier() { __syncwarp(); }
RT_FN void block_barrier() { __syncthreads(); }

RT_FN void cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
RT_FN void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
RT_FN void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

RT_FN u32 shuffle_xor(u32 value, int lane_mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane_mask));
  return value;
}

RT_FN u32 shuffle_from(u32 value, int lane, int width) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, %2, -1;" : "+r"(value) : "r"(lane), "r"((32 - width) << 8 | 31));
  return value;
}

RT_FN u32 warp_max(u32 value) {
  asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(value));
  return value;
}

RT_FN u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

RT_FN void atomic_max(i32* address, i32 value) {
  asm volatile("red.global.max.s32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

namespace platform {

RT_FN u8* shared_address(u32 offset, u32 /*bytes*/, bool /*write*/) {
  extern __shared__ __align__(1024) u8 shared_memory[];
  return shared_memory + offset;
}

RT_FN void note_global_access(const void* /*address*/, u32 /*bytes*/, bool /*write*/) {}

/// As instructions on the shared state space take it.
RT_FN u32 shared_window(u32 offset) {
  return static_cast<u32>(__cvta_generic_to_shared(shared_address(0, 0, false))) + offset;
}

RT_FN void add_in_shared(u32 offset, u32 value) {
  asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(shared_window(offset)), "r"(value) : "memory");
}

RT_FN u32 window_in_block(u32 rank, u32 offset) {
  u32 there = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(shared_window(offset)), "r"(rank));
  return there;
}

RT_FN void mbarrier_init(u32 offset, u32 arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(shared_window(offset)),
               "r"(arrivals)
               : "memory");
}

RT_FN void mbarrier_arrive(u32 offset, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_window(offset)), "r"(bytes) : "memory");
}

RT_FN bool mbarrier_test(u32 offset, u32 parity) {
  u32 ended = 0;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ended)
               : "r"(shared_window(offset)), "r"(parity)
               : "memory");
  return ended != 0;
}

RT_FN void send_to_block(u32 rank, u32 offset, u32 value, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
                   window_in_block(rank, offset)),
               "r"(value), "r"(window_in_block(rank, barrier))
               : "memory");
}

// These three have their condition inside, or the compiler would work out each address behind a branch of its own.

#define RT_WITH_REACH(reach, ACCESS)     \
  if constexpr ((reach) == 256) {        \
    ACCESS(".L2::256B");                 \
  } else if constexpr ((reach) == 128) { \
    ACCESS(".L2::128B");                 \
  } else {                               \
    ACCESS("");                          \
  }

template <int reach>
RT_FN void copy_async(u32 offset, const void* from, bool wanted) {
#define RT_COPY(hint)                                                                                         \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global" hint " [%0], [%1], 16; }" \
               :                                                                                              \
               : "r"(shared_window(offset)), "l"(from), "r"(u32{wanted})                                      \
               : "memory")
  RT_WITH_REACH(reach, RT_COPY)
#undef RT_COPY
}

template <int reach>
RT_FN Vector load_vector(const void* from, bool wanted) {
  Vector v;
#define RT_LOAD(hint)                                                                                        \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global" hint ".v4.u32 {%0, %1, %2, %3}, [%4]; }" \
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])                          \
               : "l"(from), "r"(u32{wanted})                                                                 \
               : "memory")
  RT_WITH_REACH(reach, RT_LOAD)
#undef RT_LOAD
  return v;
}
#undef RT_WITH_REACH

RT_FN void store_vector(void* to, const Vector& v, bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
               "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3]), "r"(u32{wanted})
               : "memory");
}

RT_FN void wait_for_previous_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

RT_FN void allow_next_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A load with the given memory order and scope. It is a macro because `asm` takes only literals.
#define RT_LOAD_VECTOR(order, v, from)                                                      \
  asm volatile("ld." order ".global.v4.u32 {%0, %1, %2, %3}, [%4];"                         \
               : "=r"((v).word[0]), "=r"((v).word[1]), "=r"((v).word[2]), "=r"((v).word[3]) \
               : "l"(from)                                                                  \
               : "memory")

// For common/lamport.h. Each word of a Vector is atomic, at the scope of the whole system.

RT_FN Vector load_relaxed(const Vector* from) {
  Vector v;
  RT_LOAD_VECTOR("relaxed.sys", v, from);
  return v;
}

RT_FN void store_relaxed(Vector* to, const Vector& v) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.word[0]), "r"(v.word[1]),
               "r"(v.word[2]), "r"(v.word[3])
               : "memory");
}

RT_FN u32 count_arrival(u32* counter) {
  u32 before = 0;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before;
}

/// `counter` is in host memory, and only this GPU writes it. PCIe has no atomics of a wider scope.
RT_FN void count_on_host(u64* counter, u64 count = 1) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(counter), "l"(count) : "memory");
}

RT_FN u64 nanoseconds() {
  u64 now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

RT_FN void pause(u32 /*polls*/) {}

}  // namespace platform

RT_FN void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int pending>
RT_FN void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace rt::builtin

// The vocabulary of GPU templates. One source serves every platform, because all that differs is behind these names:
//
//   wave_size                          32 or 64 lanes
//   thread_index() block_threads()     grids and blocks have one dimension
//   block_index() block_count()
//   block_barrier()                    every thread of the block must call it
//   wave_barrier()                     every lane of the warp must call these four
//   shuffle_xor(value, lane_mask)
//   shuffle_from(value, lane, width)   from that lane of each `width` neighbours, which is a power of two
//   warp_max(value)
//   permute_bytes(low, high, selector) byte i of the result is byte (nibble i of selector) of high:low
//   atomic_max(address, value)         of signed integers, in global memory
//   commit_copies()                    closes a group of this thread's Shared::copy_async calls
//   wait_for_copies<pending>()         waits for all but the thread's last `pending` groups
//   cluster_barrier()                  every thread of the cluster must call it
//   cluster_arrive() cluster_wait()    the same in two halves, and cheaper, since it orders nothing but the
//                                      setting up of an Mbarrier. These, and Mbarrier, need a target with clusters
//   RT_KERNEL(name, Kernel)            the entry point of a struct with `Params`, `threads` and `run(params)`
//
// Memory goes through Shared, load and store below, which lets a platform check every access.
#pragma once

#include "common/base.h"

#if defined(__HIP__)
#include "common/hip.cuh"
#elif defined(__CUDACC_RTC__) || defined(__CUDA__)
#include "common/cuda.cuh"
#endif  // Any other platform is defined before this file is included.

#include "common/convert.h"

namespace rt::builtin {

/// A place in the block's shared memory. `Shared{}` is its start.
struct Shared {
  u32 offset = 0;

  RT_FN Shared operator+(u32 bytes) const { return {offset + bytes}; }

  /// `beyond` is a constant number of bytes further on. It becomes part of the instruction, where adding it to the
  /// place may take a register for each access.
  template <typename T>
  RT_FN T load(u32 beyond = 0) const {
    return *reinterpret_cast<const T*>(address(beyond, sizeof(T), false));
  }

  template <typename T>
  RT_FN void store(const T& value, u32 beyond = 0) const {
    *reinterpret_cast<T*>(address(beyond, sizeof(T), true)) = value;
  }

  /// Atomically, to a u32.
  RT_FN void add(u32 value) const { platform::add_in_shared(offset, value); }

  /// Starts copying one aligned Vector here from global memory, past the registers where the hardware can. The second-
  /// level cache may fetch the aligned `reach` bytes around it at the same time: 16, 128 or 256.
  template <int reach = 16>
  RT_FN void copy_async(const void* from, bool wanted = true) const {
#if defined(__CUDA_ARCH__)
    platform::copy_async<reach>(offset, from, wanted);
#else
    if (wanted) platform::copy_async<reach>(offset, from);
#endif
  }

 private:
  RT_FN u8* address(u32 beyond, u32 bytes, bool write) const {
#if defined(__CUDA_ARCH__)
    return platform::shared_address(offset, bytes, write) + beyond;
#else
    return platform::shared_address(offset + beyond, bytes, write);
#endif
  }
};

/// A barrier in 8 bytes of shared memory that counts bytes as well as threads. A phase ends when all have arrived.
struct Mbarrier {
  Shared place;

  /// By one thread, and before a barrier that the users of this one pass.
  RT_FN void init(u32 arrivals) const { platform::mbarrier_init(place.offset, arrivals); }

  /// Arrives, and makes the phase also wait for that many bytes of copies.
  RT_FN void arrive(u32 bytes_to_expect = 0) const { platform::mbarrier_arrive(place.offset, bytes_to_expect); }

  /// Returns once phase number `phase`, counted from 0, has ended. Only its lowest bit matters.
  RT_FN void wait(u32 phase) const {
    while (!platform::mbarrier_test(place.offset, phase % 2)) {
    }
  }

  /// Stores a word in block `rank` of the cluster, and counts its 4 bytes at that block's copy of this barrier.
  RT_FN void send(u32 rank, Shared to, u32 value) const {
    platform::send_to_block(rank, to.offset, value, place.offset);
  }
};

/// The thread's index, for work on one tile. A compiler would move all that follows from thread_index() out of the loop
/// over tiles, which seldom goes round: that doubles the registers, and the time before the first load.
RT_FN u32 thread_index_here() {
  u32 index = thread_index();
#if defined(__CUDA_ARCH__)
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
#endif
  return index;
}

/// The opposite, for a loop that does go round: NVRTC would work a cheap value out again on every trip.
template <typename T>
RT_FN T kept(T value) {
  u32 bits = bit_cast<u32>(value);
#if defined(__CUDA_ARCH__)
  asm("" : "+r"(bits));
#endif
  return bit_cast<T>(bits);
}

/// Global memory. The address must be aligned to T.
template <typename T>
RT_FN T load(const void* from) {
  platform::note_global_access(from, sizeof(T), false);
  return *static_cast<const T*>(from);
}

template <typename T>
RT_FN void store(void* to, const T& value) {
  platform::note_global_access(to, sizeof(T), true);
  *static_cast<T*>(to) = value;
}

/// Anything, if not `wanted`. For a Vector, `reach` is as for Shared::copy_async.
template <typename T, int reach = 16>
RT_FN T load_if(bool wanted, const void* from) {
#if defined(__CUDA_ARCH__)
  if constexpr (is_same<T, Vector>) return platform::load_vector<reach>(from, wanted);
#endif
  return wanted ? load<T>(from) : T{};
}

/// With no branch. A Vector is sure to be one store: left to itself, NVRTC may make four of one that was put together
/// from parts, which can halve a kernel's speed.
template <typename T>
RT_FN void store_if(bool wanted, void* to, const T& value) {
#if defined(__CUDA_ARCH__)
  if constexpr (is_same<T, Vector>) return platform::store_vector(to, value, wanted);
#endif
  if (wanted) store(to, value);
}

/// `count` neighbouring elements as f32, in the widest accesses that an address aligned to all of them allows.
template <int count, typename T>
RT_FN void load_run(const T* from, f32* values) {
  if constexpr (count == 1) {
    values[0] = widen(load<T>(from));
  } else {
    constexpr int per_word = 4 / sizeof(T), step = min(count, vector_length<T>);
#pragma unroll
    for (int first = 0; first < count; first += step) {
      const auto words = load<Words<step / per_word>>(from + first);
#pragma unroll
      for (int i = 0; i < step; ++i) values[first + i] = widen_from_word<T>(words.word[i / per_word], i % per_word);
    }
  }
}

template <int count, typename T>
RT_FN void store_run(T* to, const f32* values, bool wanted = true) {
  constexpr int step = min(count, vector_length<T>);
#pragma unroll
  for (int first = 0; first < count; first += step) store_if(wanted, to + first, narrow_run<step, T>(values + first));
}

RT_FN f32 shuffle_xor(f32 value, int lane_mask) { return bit_cast<f32>(shuffle_xor(bit_cast<u32>(value), lane_mask)); }

RT_FN u32 count_bits(u32 word) {
#if defined(__CUDA_ARCH__)
  asm("popc.b32 %0, %0;" : "+r"(word));
  return word;
#else
  return __builtin_popcount(word);
#endif
}

struct RunningTotal {
  u32 before;  // Of the lower lanes.
  u32 all;
};

/// Every lane of the warp must call it.
RT_FN RunningTotal add_up_lanes(u32 value) {
  RunningTotal total{0, value};
#pragma unroll
  for (int mask = 1; mask < wave_size; mask *= 2) {
    const u32 other = shuffle_xor(total.all, mask);
    total = {total.before + ((thread_index() & mask) != 0 ? other : 0), total.all + other};
  }
  return total;
}

/// A block's place among those that run one kernel's code. A launch may share its blocks out among several.
struct Blocks {
  u32 index;
  u32 count;
};

/// How many elements `address` is past a multiple of `bytes`.
template <int bytes, typename T>
RT_FN u32 misalignment(const T* address) {
  return static_cast<u32>(reinterpret_cast<u64>(address)) % bytes / u32{sizeof(T)};
}

template <typename Kernel>
concept Polls = Kernel::polls;

/// These loads are issued in the order of the program. The assembler puts others off until it thinks that their results
/// are nearly due, which can make two trips to memory of one.
/// One that `is_cached` goes by way of the first-level cache, where a multiprocessor's other teams find their weights.
template <bool is_cached = false>
RT_FN Vector load_in_order(const void* from) {
#if defined(__CUDA_ARCH__)
  Vector v;
  if constexpr (is_cached) {
    RT_LOAD_VECTOR("relaxed.cta", v, from);
  } else {
    RT_LOAD_VECTOR("volatile", v, from);
  }
  return v;
#else
  return load<Vector>(from);
#endif
}

/// Under a programmatic dependent launch a kernel starts before the previous one has finished. So every kernel waits
/// for it before touching memory. It then lets the next one start early, if that is the same call's or the caller has
/// asked. Otherwise it does not, because another library's dependent launch may read its weights before it waits, and
/// those may be this kernel's output. Nor does one that polls: the next one's blocks could take the room that a peer on
/// the same GPU needs.
///
/// A kernel that declares `waits_for_inputs` makes this call itself, in every thread, so that what it works out before
/// then overlaps the previous kernel. Without `starts_next_early`, the next one starts as this one's blocks end.
template <typename Kernel>
RT_FN void wait_for_inputs(bool starts_next_early) {
  platform::wait_for_previous_grid();
  if (starts_next_early && !Polls<Kernel>) platform::allow_next_grid();
}

/// Asks the second-level cache for the sector at `address`. That cache is coherent, so this may come before the wait.
/// Warps that ask for the same sector take turns, at 2 ns each.
RT_FN void prefetch_sector([[maybe_unused]] const void* address) {
#if defined(__CUDA_ARCH__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// The flag follows the parameters. A kernel with many keeps a copy among its first, which reach it sooner.
template <typename Kernel>
RT_FN void run_kernel(const typename Kernel::Params& params, bool starts_next_early = false) {
  if constexpr (requires { params.starts_next_early; }) starts_next_early = params.starts_next_early;
  if constexpr (!requires { requires Kernel::waits_for_inputs; }) wait_for_inputs<Kernel>(starts_next_early);
  Kernel::run(params);
}

}  // namespace rt::builtin

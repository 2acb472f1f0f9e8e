// Hopper's tensor copy engine. One thread starts a copy, and the engine does the addressing, the edges and the swizzle.
//
// A load reports to an Mbarrier, which must have been told to expect its bytes. Stores are counted in groups, by the
// thread that started them. Shared memory that threads wrote needs `fence_shared_for_copies` and a barrier before a
// store.
#pragma once

#include "common/cluster.h"
#include "common/gpu.cuh"
#include "common/tile_map.h"

namespace rt::builtin {

RT_FN u32 cluster_rank() {
  u32 rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// `stages` buffers that a producer fills and consumers empty, in steps that both count from 0.
template <int stages>
struct Ring {
  static constexpr u32 barrier_bytes = stages * 16;

  Shared buffers;
  u32 buffer_bytes;
  Shared barriers;

  /// By one thread, before a barrier. `consumers` threads will call `release` for each step.
  RT_FN void init(u32 consumers) const {
    for (u32 step = 0; step < stages; ++step) {
      full(step).init(1);
      empty(step).init(consumers);
    }
  }

  RT_FN Shared buffer(u32 step) const { return buffers + step % stages * buffer_bytes; }
  RT_FN Mbarrier full(u32 step) const { return {barriers + step % stages * 16}; }
  RT_FN Mbarrier empty(u32 step) const { return {barriers + step % stages * 16 + 8}; }

  /// The producer waits for the buffer to be free, and then loads `bytes` into it that report to `full(step)`.
  RT_FN Shared acquire(u32 step, u32 bytes) const {
    if (step >= stages) empty(step).wait(step / stages - 1);
    full(step).arrive(bytes);
    return buffer(step);
  }

  RT_FN Shared wait(u32 step) const {
    full(step).wait(step / stages);
    return buffer(step);
  }

  RT_FN void release(u32 step) const { empty(step).arrive(); }
};

namespace tma {

enum class Reduce : u8 { add, min, max };

// Where a load into the block's own memory goes. The two spellings mean the same there. But for sm_120 the cluster's
// becomes a call into the driver, which reserves gigabytes for it, and an NVRTC before 12.8 has no other.
#if __CUDA_ARCH__ >= 1000
#define RT_TMA_OWN_SHARED ".shared::cta"
#else
#define RT_TMA_OWN_SHARED ".shared::cluster"
#endif

// An instruction has to be a string literal, so these spell one out for each rank. Operands 0 to 4 are the coordinates.
#define RT_TMA_RANK(n, list, head, middle, tail, ...)                                                     \
  case n:                                                                                                 \
    asm volatile(head "." #n "d" middle "[%5, {" list "}]" tail ";" ::"r"(at.along[0]), "r"(at.along[1]), \
                 "r"(at.along[2]), "r"(at.along[3]), "r"(at.along[4]), "l"(descriptor), __VA_ARGS__       \
                 : "memory");                                                                             \
    break;

#define RT_TMA(...)                                   \
  switch (tile.dimensions) {                          \
    RT_TMA_RANK(1, "%0", __VA_ARGS__)                 \
    RT_TMA_RANK(2, "%0, %1", __VA_ARGS__)             \
    RT_TMA_RANK(3, "%0, %1, %2", __VA_ARGS__)         \
    RT_TMA_RANK(4, "%0, %1, %2, %3", __VA_ARGS__)     \
    RT_TMA_RANK(5, "%0, %1, %2, %3, %4", __VA_ARGS__) \
    default: break;                                   \
  }

/// A descriptor in a kernel's parameters or in global memory, and the TileMap that goes with it.
struct Tiles {
  const Descriptor* descriptor;
  const TileMap& tile;

  RT_FN Tiles(const TensorMap& map) : descriptor(&map.descriptor), tile(map.tile) {}
  RT_FN Tiles(const Descriptor* rewritten, const TileMap& map) : descriptor(rewritten), tile(map) {}

  /// Calls `copy(coordinates, shared address)` for some of a tile's boxes.
  template <int rank, typename Copy>
  RT_FN void for_each_box(const i32 (&origin)[rank], Shared buffer, Share share, const Copy& copy) const {
#pragma unroll 1
    for (u32 box = share.begin; box < share.end; ++box) {
      copy(tile.coordinates(origin, box), platform::shared_window(buffer.offset + box * tile.box_pitch));
    }
  }

  /// What lies outside the tensor is filled in. `origin`'s last coordinate is a multiple of 16 bytes.
  template <int rank>
  RT_FN void load(const i32 (&origin)[rank], Shared to, Mbarrier done) const {
    for_each_box(origin, to, {0, tile.copies}, [&](const TileMap::Coordinates& at, u32 box) {
      RT_TMA("cp.async.bulk.tensor", RT_TMA_OWN_SHARED ".global.mbarrier::complete_tx::bytes [%6], ", ", [%7]",
             "r"(box), "r"(platform::shared_window(done.place.offset)))
    });
  }

  /// Loads this block's share of a tile into every block in `mask`, of which it is number `member`. Each of them must
  /// do the same and expect the whole tile, and all their buffers and mbarriers must be ready before any does.
  template <int rank>
  RT_FN void load_multicast(const i32 (&origin)[rank], Shared to, Mbarrier done, u16 mask, u32 member) const {
    for_each_box(origin, to, partition(tile.copies, member, tile.multicast),
                 [&](const TileMap::Coordinates& at, u32 box) {
                   RT_TMA("cp.async.bulk.tensor",
                          ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ",
                          ", [%7], %8", "r"(box), "r"(platform::shared_window(done.place.offset)), "h"(mask))
                 });
  }

  /// What lies outside the tensor is left out.
  template <int rank>
  RT_FN void store(const i32 (&origin)[rank], Shared from) const {
    for_each_box(origin, from, {0, tile.copies}, [&](const TileMap::Coordinates& at, u32 box) {
      RT_TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group ", ", [%6]", "r"(box))
    });
  }

  /// Atomic for each element.
  template <Reduce op, int rank>
  RT_FN void reduce(const i32 (&origin)[rank], Shared from) const {
    for_each_box(origin, from, {0, tile.copies}, [&](const TileMap::Coordinates& at, u32 box) {
      if constexpr (op == Reduce::add) {
        RT_TMA("cp.reduce.async.bulk.tensor", ".global.shared::cta.add.bulk_group ", ", [%6]", "r"(box))
      } else if constexpr (op == Reduce::min) {
        RT_TMA("cp.reduce.async.bulk.tensor", ".global.shared::cta.min.bulk_group ", ", [%6]", "r"(box))
      } else {
        RT_TMA("cp.reduce.async.bulk.tensor", ".global.shared::cta.max.bulk_group ", ", [%6]", "r"(box))
      }
    });
  }
};

#undef RT_TMA
#undef RT_TMA_RANK

// ---- Contiguous bytes, with no descriptor. Addresses and sizes are multiples of 16.

RT_FN void load_bytes(Shared to, const void* from, u32 bytes, Mbarrier done) {
  asm volatile("cp.async.bulk" RT_TMA_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(platform::shared_window(to.offset)),
               "l"(from), "r"(bytes), "r"(platform::shared_window(done.place.offset))
               : "memory");
}

#undef RT_TMA_OWN_SHARED

RT_FN void store_bytes(void* to, Shared from, u32 bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to),
               "r"(platform::shared_window(from.offset)), "r"(bytes)
               : "memory");
}

// ---- Ordering.

/// By each thread that wrote shared memory which a store is to read, before the barrier.
RT_FN void fence_shared_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

RT_FN void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Until all but the thread's last `pending` groups have read their shared memory, which a block must wait for before
/// it reuses that memory or ends.
template <int pending>
RT_FN void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Until they have been written.
template <int pending>
RT_FN void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace tma
}  // namespace rt::builtin

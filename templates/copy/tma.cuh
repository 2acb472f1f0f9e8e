// dst = src, or dst = op(dst, src), by the tensor copy engine. One thread a block keeps a ring of tiles moving, and no
// byte passes through a register.
#pragma once

#include "common/tma.cuh"
#include "copy/params.h"

namespace rt::builtin {

template <typename Spec>
struct TiledCopy {
  using Params = TiledCopyParams;
  static constexpr auto how = static_cast<Combine>(Spec::combine);
  static constexpr u32 threads = wave_size;
  static constexpr u32 stages = Spec::num_stages;

  struct Place {
    i32 origin[max_descriptor_rank];
    u32 bytes;

    RT_FN Place(const Params& params, u64 tile) : bytes(params.src.tile.bytes()) {
      if (params.contiguous_bytes != 0)
        bytes = static_cast<u32>(min<u64>(params.contiguous_bytes - tile * Spec::tile_bytes, Spec::tile_bytes));
#pragma unroll
      for (int axis = 0; axis < max_descriptor_rank; ++axis) {
        const Division split = divide(tile, params.tiles_along[axis]);
        origin[max_descriptor_rank - 1 - axis] = static_cast<i32>(split.remainder) * params.sides[axis];
        tile = split.quotient;
      }
    }
  };

  RT_FN static void run(const Params& params) {
    if (thread_index() != 0) return;
    // The barriers come first, so that a launch may leave out buffers that it will not use.
    const Ring<stages> ring{Shared{256}, Spec::tile_bytes, Shared{}};
    ring.init(1);
    tma::fence_shared_for_copies();
    u64 ahead = block_index();
    u32 fetched = 0;
    for (u32 step = 0; block_index() + u64{step} * block_count() < params.tiles; ++step) {
#pragma unroll 1
      for (; fetched < step + stages && ahead < params.tiles; ++fetched, ahead += block_count()) {
        const Place place(params, ahead);
        const Shared buffer = ring.acquire(fetched, place.bytes);
        if (params.contiguous_bytes != 0) {
          tma::load_bytes(buffer, params.from + ahead * Spec::tile_bytes, place.bytes, ring.full(fetched));
        } else {
          tma::Tiles(params.src).load(place.origin, buffer, ring.full(fetched));
        }
      }
      const u64 tile = block_index() + u64{step} * block_count();
      const Place place(params, tile);
      const Shared buffer = ring.wait(step);
      if constexpr (how != Combine::assign) {
        tma::Tiles(params.dst).reduce<static_cast<tma::Reduce>(Spec::combine - 1)>(place.origin, buffer);
      } else if (params.contiguous_bytes != 0) {
        tma::store_bytes(params.to + tile * Spec::tile_bytes, buffer, place.bytes);
      } else {
        tma::Tiles(params.dst).store(place.origin, buffer);
      }
      tma::commit_stores();
      tma::wait_for_store_reads<0>();
      ring.release(step);
    }
  }
};

}  // namespace rt::builtin

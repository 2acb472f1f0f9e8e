// The transpose by the tensor copy engine, which does the addressing and the edges on both sides.
//
// Tiles:    the source's lands plain. The destination's is slabs 128 bytes wide, with the hardware's swizzle.
// Banks:    lanes read across a row. Each also starts at another group of rows, chosen so that eight lanes' Vectors
//           meet eight different banks under the swizzle.
// Barriers: an mbarrier for the load, and one barrier before the store.
#pragma once

#include "common/tma.cuh"
#include "transpose/aligned.cuh"

namespace rt::builtin {

template <typename Spec>
struct TmaTranspose {
  using Params = TmaTransposeParams;
  using T = typename Spec::T;
  using Word = Bits<max<int>(sizeof(T), 4)>;
  static constexpr u32 threads = Spec::num_warps * wave_size;
  static constexpr u32 length = vector_length<T>;
  static constexpr u32 per_word = sizeof(Word) / sizeof(T);
  static constexpr u32 words_across = Spec::block_n / per_word;
  static constexpr u32 strips = Spec::block_m / length * words_across;

  // Shared memory: the source's tile, the destination's, and then the mbarrier.
  static constexpr u32 tile_bytes = aligned_tile_bytes(Spec::block_m, Spec::block_n, sizeof(T));
  RT_FN static Mbarrier loaded() { return {Shared{2 * tile_bytes}}; }

  RT_FN static void begin() {
    if (thread_index() == 0) {
      loaded().init(1);
      tma::fence_shared_for_copies();
    }
  }

  /// `step` counts the block's tiles from 0. The origins have the axes of the maps.
  template <int rank>
  RT_FN static void move(tma::Tiles src, const i32 (&from)[rank], tma::Tiles dst, const i32 (&to)[rank], u32 step) {
    if (thread_index() == 0) {
      loaded().arrive(tile_bytes);
      src.load(from, Shared{}, loaded());
      tma::wait_for_store_reads<0>();
    }
    block_barrier();
    loaded().wait(step);
#pragma unroll 4
    for (u32 strip = thread_index(); strip < strips; strip += threads) {
      const u32 word = strip % words_across;
      const u32 group = strip / words_across ^ word % 8 ^ word * per_word % 8;
      Word words[length];
#pragma unroll
      for (u32 r = 0; r < length; ++r)
        words[r] = Shared{((group * length + r) * words_across + word) * u32{sizeof(Word)}}.load<Word>();
      Vector columns[per_word];
      turn_words<T>(words, columns);
#pragma unroll
      for (u32 e = 0; e < per_word; ++e) {
        const u32 offset = (group / 8 * Spec::block_n + word * per_word + e) * 128 + group % 8 * sizeof(Vector);
        Shared{tile_bytes + TileMap::swizzle(offset, 7)}.store(columns[e]);
      }
    }
    tma::fence_shared_for_copies();
    block_barrier();
    if (thread_index() != 0) return;
    if constexpr (Spec::accumulate) {
      dst.reduce<tma::Reduce::add>(to, Shared{tile_bytes});
    } else {
      dst.store(to, Shared{tile_bytes});
    }
    tma::commit_stores();
  }

  RT_FN static void run(const Params& params) {
    begin();
    u32 step = 0;
    for (u64 tile = block_index(); tile < params.grid.tiles; tile += block_count()) {
      const TileIndex at = locate_tile(params.grid, tile);
      const auto batch = static_cast<i32>(at.batch);
      const auto row = static_cast<i32>(at.down * Spec::block_m), col = static_cast<i32>(at.across * Spec::block_n);
      move<3>(params.src, {batch, row, col}, params.dst, {batch, col, row}, step++);
    }
    if (thread_index() == 0) tma::wait_for_store_reads<0>();
  }
};

}  // namespace rt::builtin

// Many transposes in one launch. Their addresses and shapes are in device memory, so the host knows none of them.
//
// Sharing:  the tiles of all the matrices are numbered in a row, and a block takes every block_count()-th. It finds
//           them by counting each matrix's tiles into shared memory, and walking that list.
// Tiles:    a matrix whose rows are aligned Vectors goes the way of aligned.cuh; any other, element by element.
// TMA:      with `tma`, aligned matrices go the way of tma.cuh instead. Each block has two descriptors of its own in
//           the workspace, and rewrites them when it moves on to another matrix.
#pragma once

#include "transpose/aligned.cuh"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "common/tma_descriptor.cuh"
#include "transpose/tma.cuh"
#endif

namespace rt::device {

template <typename Spec>
class RewrittenMaps;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
template <typename Spec>
class RewrittenMaps {
 public:
  using Turn = TmaTranspose<Spec>;

  RT_FN RewrittenMaps() { Turn::begin(); }

  RT_FN void aim(const GroupedParams& params, const GroupedEntry& entry) const {
    if (thread_index() >= wave_size) return;
    const Shared drafts{2 * Turn::tile_bytes + 128};
    if (thread_index() == 0) {
      tma::wait_for_stores<0>();
      const auto m = static_cast<u32>(entry.m), n = static_cast<u32>(entry.n);
      draft(drafts, params.src, entry.src, {m, n}, entry.src_stride);
      draft(drafts + sizeof(Descriptor), params.dst, entry.dst, {n, m}, entry.dst_stride);
    }
    wave_barrier();
    for (u32 side = 0; side < 2; ++side) tma::copy_and_release(mine(params) + side, drafts + side * sizeof(Descriptor));
    wave_barrier();
    for (u32 side = 0; side < 2; ++side) tma::acquire(mine(params) + side);
  }

  RT_FN void move(const GroupedParams& params, i32 row, i32 col) {
    Turn::template move<2>({mine(params), params.src.tile}, {row, col}, {mine(params) + 1, params.dst.tile}, {col, row},
                           step_++);
  }

  /// Between threads writing the tile and the engine doing so.
  RT_FN static void fence() { tma::fence_shared_for_copies(); }

  RT_FN static void finish() {
    if (thread_index() == 0) tma::wait_for_stores<0>();
  }

 private:
  RT_FN static Descriptor* mine(const GroupedParams& params) { return params.workspace + 2 * block_index(); }

  RT_FN static void draft(Shared place, const TensorMap& pattern, const void* address, const u32 (&shape)[2],
                          i64 stride) {
    Descriptor* const descriptor = tma::descriptor_at(place);
    tma::copy_descriptor(descriptor, pattern.descriptor);
    tma::replace_address(descriptor, address);
    tma::replace_shape(descriptor, shape);
    tma::replace_strides(descriptor, {stride * sizeof(typename Spec::T)});
  }

  u32 step_ = 0;
};
#endif

template <typename Spec>
struct GroupedTranspose {
  using Params = GroupedParams;
  using T = typename Spec::T;
  using Turn = AlignedTranspose<Spec>;
  using Maps = Conditional<Spec::tma, RewrittenMaps<Spec>, None>;
  static constexpr u32 threads = Turn::threads;
  static constexpr u32 area = Spec::block_m * Spec::block_n;

  RT_FN static GroupedEntry read_entry(const Params& params, i64 index) {
    const GroupedEntry& at = params.table[index];
    return {load<const void*>(static_cast<const void*>(&at.src)),
            load<void*>(static_cast<const void*>(&at.dst)),
            load<i64>(&at.m),
            load<i64>(&at.n),
            load<i64>(&at.src_stride),
            load<i64>(&at.dst_stride)};
  }

  RT_FN static void move_elements(const TransposeParams& matrix, const typename Turn::Tile& tile) {
#pragma unroll 8
    for (u32 index = thread_index(); index < area; index += threads) {
      const int row = index / Spec::block_n, col = index % Spec::block_n;
      if (row < tile.rows && col < tile.cols)
        Shared{Turn::Layout::place(row, col)}.store(load<T>(tile.src + row * matrix.src_strides.row + col));
    }
    block_barrier();
#pragma unroll 4
    for (u32 index = thread_index(); index < area; index += threads) {
      const int row = index % Spec::block_m, col = index / Spec::block_m;
      if (row < tile.rows && col < tile.cols) {
        store(tile.dst + col * matrix.dst_strides.col + row, Shared{Turn::Layout::place(row, col)}.template load<T>());
      }
    }
  }

  /// Moves tiles `next`, `next + block_count()`, ... of one matrix, and returns the first number beyond it.
  RT_FN static u64 move_tiles(const Params& params, const GroupedEntry& entry, u64 next, u64 tiles, Maps& maps) {
    const TransposeParams matrix{
        entry.src, entry.dst, 1, entry.m, entry.n, {0, entry.src_stride, 1}, {0, 1, entry.dst_stride}};
    const u64 steps = (entry.m | entry.n | entry.src_stride | entry.dst_stride) * sizeof(T);
    const bool aligned =
        (steps | reinterpret_cast<u64>(entry.src) | reinterpret_cast<u64>(entry.dst)) % sizeof(Vector) == 0;
    const bool by_tma = Spec::tma && aligned && steps < u64{1} << 31;
    const u64 down = (entry.m + Spec::block_m - 1) / Spec::block_m;
    if constexpr (Spec::tma) {
      if (by_tma) maps.aim(params, entry);
    }
#pragma unroll 1
    for (; next < tiles; next += block_count()) {
      const TileIndex at{0, static_cast<i64>(next % down), static_cast<i64>(next / down)};
      const typename Turn::Tile tile(matrix, at);
      if (by_tma) {
        if constexpr (Spec::tma)
          maps.move(params, static_cast<i32>(at.down * Spec::block_m), static_cast<i32>(at.across * Spec::block_n));
        continue;
      }
      if (aligned && !Spec::tma) {
        Turn::fetch(matrix, tile, Shared{});
        commit_copies();
        Turn::consume(matrix, tile, Shared{}, [] {
          wait_for_copies<0>();
          block_barrier();
        });
      } else {
        move_elements(matrix, tile);
      }
      if constexpr (Spec::tma) Maps::fence();
      block_barrier();
    }
    return next;
  }

  RT_FN static void run(const Params& params) {
    const Shared counts{grouped_list_offset(Spec::block_m, Spec::block_n, sizeof(T), Spec::tma)};
    Maps maps;
    u64 next = block_index();
    for (i64 first = 0; first < params.count; first += threads) {
      if (first != 0) block_barrier();
      if (first + thread_index() < params.count) {
        const GroupedEntry& entry = params.table[first + thread_index()];
        const u64 down = (max<i64>(load<i64>(&entry.m), 0) + Spec::block_m - 1) / Spec::block_m;
        const u64 across = (max<i64>(load<i64>(&entry.n), 0) + Spec::block_n - 1) / Spec::block_n;
        (counts + thread_index() * sizeof(u64)).store(down * across);
      }
      block_barrier();
      const u32 listed = static_cast<u32>(min<i64>(params.count - first, threads));
#pragma unroll 1
      for (u32 at = 0; at < listed; ++at) {
        const auto tiles = (counts + at * sizeof(u64)).template load<u64>();
        if (next < tiles) next = move_tiles(params, read_entry(params, first + at), next, tiles, maps);
        next -= tiles;
      }
    }
    if constexpr (Spec::tma) Maps::finish();
  }
};

}  // namespace rt::device

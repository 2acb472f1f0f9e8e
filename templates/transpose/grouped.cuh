// Many transposes in one launch. Their addresses and shapes are in device memory, so the host knows none of them.
//
// Grid:     it is one partition of blocks, or for a long table several, which take the matrices in turn. A block reads
//           only its own partition's entries.
// Sharing:  a partition's tiles are numbered in a row, and its blocks take them in turn. A block finds its
//           tiles by going down a tree of the matrices' tile counts, which it builds in shared memory.
// Tiles:    a matrix whose rows are aligned Vectors goes the way of aligned.cuh; any other, that of ragged.cuh.
// TMA:      with `tma`, aligned matrices go the way of tma.cuh instead. Each block has two descriptors of its own in
//           the workspace, and rewrites them when it moves on to another matrix.
#pragma once

#include "transpose/aligned.cuh"
#include "transpose/ragged.cuh"
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "common/tma_descriptor.cuh"
#include "transpose/tma.cuh"
#endif

namespace rt::builtin {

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

  /// After this, threads may write over a tile that was being stored.
  RT_FN static void make_room() {
    if (thread_index() == 0) tma::wait_for_store_reads<0>();
    block_barrier();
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
  using Ragged = RaggedTranspose<Spec>;
  using Maps = Conditional<Spec::tma, RewrittenMaps<Spec>, None>;
  static constexpr u32 threads = Spec::num_warps * wave_size;
  static constexpr bool many_registers = true;

  /// The place in the table of a partition's matrix with that number.
  RT_FN static i64 place_of(const Params& params, u32 partition, i64 number) {
    return number * params.partitions + partition;
  }

  RT_FN static GroupedEntry read_entry(const Params& params, i64 place) {
    const GroupedEntry& at = params.table[place];
    return {load<const void*>(static_cast<const void*>(&at.src)),
            load<void*>(static_cast<const void*>(&at.dst)),
            load<i64>(&at.m),
            load<i64>(&at.n),
            load<i64>(&at.src_stride),
            load<i64>(&at.dst_stride)};
  }

  RT_FN static bool is_aligned(const GroupedEntry& entry) {
    const u64 steps = (entry.m | entry.n | entry.src_stride | entry.dst_stride) * sizeof(T);
    const u64 starts = steps | reinterpret_cast<u64>(entry.src) | reinterpret_cast<u64>(entry.dst);
    return starts % sizeof(Vector) == 0 && (!Spec::tma || steps < u64{1} << 31);
  }

  RT_FN static u64 tiles_down(const GroupedEntry& entry) { return (u64(entry.m) + Spec::block_m - 1) / Spec::block_m; }

  RT_FN static void await_tile() {
    wait_for_copies<0>();
    block_barrier();
  }

  RT_FN static void move_ragged(const GroupedEntry& entry, const typename Ragged::Tile& tile) {
    // What may be read. The source's rows may also go backwards.
    TransposeParams bounds = as_matrix(entry);
    const i64 last_row = (entry.m - 1) * entry.src_stride;
    bounds.src = static_cast<const T*>(entry.src) + min<i64>(last_row, 0);
    bounds.src_span = max(last_row, -last_row) + entry.n;
    if constexpr (Spec::tma) Maps::make_room();
    Ragged::fetch(bounds, tile, Shared{});
    commit_copies();
    Ragged::consume(bounds, tile, Shared{}, [] { await_tile(); });
    if constexpr (Spec::tma) Maps::fence();
  }

  /// Moves tiles `next`, `next + partition_blocks`, ... of one matrix, and returns the first number beyond it.
  RT_FN static u64 move_tiles(const Params& params, const GroupedEntry& entry, u64 next, u64 tiles, Maps& maps) {
    if (!is_sound(entry, sizeof(T))) {
      if (next == 0 && thread_index() == 0) platform::count_on_host(params.bad_indices);
      return next + (tiles - next + params.partition_blocks - 1) / params.partition_blocks * params.partition_blocks;
    }
    const TransposeParams matrix = as_matrix(entry);
    const bool aligned = is_aligned(entry);
    const u64 down = tiles_down(entry);
    if constexpr (Spec::tma) {
      if (aligned) maps.aim(params, entry);
    }
#pragma unroll 1
    for (; next < tiles; next += params.partition_blocks) {
      const TileIndex at{0, static_cast<i64>(next % down), static_cast<i64>(next / down)};
      const typename Turn::Tile tile(matrix, at);
      if (!aligned) {
        move_ragged(entry, tile);
      } else if constexpr (Spec::tma) {
        maps.move(params, static_cast<i32>(at.down * Spec::block_m), static_cast<i32>(at.across * Spec::block_n));
        continue;
      } else {
        Turn::fetch(matrix, tile, Shared{});
        commit_copies();
        Turn::consume(matrix, tile, Shared{}, [] { await_tile(); });
      }
      block_barrier();
    }
    return next;
  }

  /// Node 1 is the root, node k has the sum of nodes 2k and 2k + 1, and node `threads + k` the tiles of one matrix.
  RT_FN static Shared node(u32 number) {
    constexpr u32 tree = grouped_tree_offset(Spec::block_m, Spec::block_n, sizeof(T), Spec::tma);
    return Shared{tree} + number * sizeof(u64);
  }
  RT_FN static u64 tiles_under(u32 number) { return node(number).template load<u64>(); }

  /// For up to `threads` matrices, from number `first`.
  RT_FN static void build_tree(const Params& params, u32 partition, i64 first) {
    u64 tiles = 0;
    if (const i64 place = place_of(params, partition, first + thread_index()); place < params.count) {
      const GroupedEntry entry = read_entry(params, place);
      if (entry.m > 0 && entry.n > 0) tiles = tiles_down(entry) * ((entry.n + Spec::block_n - 1) / Spec::block_n);
    }
    if (first != 0) block_barrier();
    node(threads + thread_index()).store(tiles);
    block_barrier();
#pragma unroll
    for (u32 level = threads / 2; level > 0; level /= 2) {
      const u32 mine = level + thread_index();
      if (thread_index() < level) node(mine).store(tiles_under(2 * mine) + tiles_under(2 * mine + 1));
      // The levels near the root are written and read by one warp.
      if (level > wave_size || level == 1) {
        block_barrier();
      } else {
        wave_barrier();
      }
    }
  }

  RT_FN static void run(const Params& params) {
    Maps maps;
    // A short table has one partition, most of whose blocks may find no tile. They need no division to learn that.
    const u32 partition = params.partitions == 1 ? 0 : block_index() / params.partition_blocks;
    u64 next = block_index() - partition * params.partition_blocks;
    for (i64 first = 0; place_of(params, partition, first) < params.count; first += threads) {
      build_tree(params, partition, first);
      while (next < tiles_under(1)) {
        u32 at = 1;
        u64 within = next;
#pragma unroll
        for (int level = 0; level < log2(threads); ++level) {
          const u64 left = tiles_under(2 * at);
          at = 2 * at + (within >= left ? 1 : 0);
          within -= within >= left ? left : 0;
        }
        const GroupedEntry entry = read_entry(params, place_of(params, partition, first + at - threads));
        next += move_tiles(params, entry, within, tiles_under(at), maps) - within;
      }
      next -= tiles_under(1);
    }
    if constexpr (Spec::tma) Maps::finish();
  }
};

}  // namespace rt::builtin

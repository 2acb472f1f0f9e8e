// fp8(src * inv_scale) in both layouts, and max |src|, from one read.
//
// Bytes:    a thread reads a run of a source row, converts it, and stores it both to q and to a tile in shared memory.
//           From there on it is the transpose of a 1-byte type. With `vectors`, a run is 16 bytes of the source, and
//           the tile is turned as in aligned.cuh; otherwise a run is one element, and any strides will do.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "transpose/aligned.cuh"
#include "transpose/converter.cuh"

namespace rt::builtin {

template <typename Spec>
struct TransposeQuantize {
  using Params = TransposeQuantizeParams;
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Tile = TransposeTile<Spec>;
  using Turn = AlignedTranspose<Spec>;
  static constexpr u32 threads = Turn::threads;
  static constexpr u32 length = Spec::vectors ? vector_length<In> : 1;
  static constexpr u32 runs_across = Spec::block_n / length;

  RT_FN static i64 offset(const TransposeStrides& strides, const TileIndex& tile, u32 row, u32 col) {
    return tile.batch * strides.batch + (tile.down * Spec::block_m + row) * strides.row +
           (tile.across * Spec::block_n + col) * (Spec::vectors ? 1 : strides.col);
  }

  RT_FN static Shared place(u32 row, u32 col) { return {Turn::Swizzled::place(row, col)}; }

  RT_FN static void fill(const Params& params, const TileIndex& at, const Tile& tile, Converter<In, Out>& convert) {
    using Raw = Conditional<Spec::vectors, Vector, In>;
    constexpr u32 runs = Spec::block_m * runs_across;
    constexpr u32 batch = min(max(runs / threads, 1U), Spec::vectors ? 4U : 8U);  // Loads that a thread has in flight.
#pragma unroll 1
    for (u32 first = thread_index(); first < runs; first += batch * threads) {
      const u32 top = first / runs_across, left = first % runs_across * length;
      const auto down = [](u32 k) { return k * threads / runs_across; };
      const auto across = [](u32 k) { return k * threads % runs_across * length; };
      const auto element = [&](const TransposeStrides& strides, u32 k) {
        return offset(strides, at, top, left) + offset(strides, {}, down(k), across(k));
      };
      const auto inside = [&](u32 k) {
        return static_cast<int>(top + down(k)) < tile.rows && static_cast<int>(left + across(k)) < tile.cols;
      };
      Raw raw[batch] = {};
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        if (inside(k)) raw[k] = load<Raw>(static_cast<const In*>(params.src) + element(params.src_strides, k));
      }
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const auto bytes = convert(raw[k]);
        place(top + down(k), left + across(k)).store(bytes);
        if (params.q != nullptr && inside(k)) store(static_cast<Out*>(params.q) + element(params.q_strides, k), bytes);
      }
    }
  }

  RT_FN static void write_transposed(const Params& params, const TileIndex& at, const Tile& tile) {
    if constexpr (Spec::vectors) {
      Turn::consume(params, tile, Shared{}, [] {});
    } else {
      for (u32 index = thread_index_here(); index < Spec::block_m * Spec::block_n; index += threads) {
        const u32 row = index % Spec::block_m, col = index / Spec::block_m;
        if (static_cast<int>(row) >= tile.rows || static_cast<int>(col) >= tile.cols) continue;
        store(static_cast<Out*>(params.dst) + offset(params.dst_strides, at, row, col),
              place(row, col).template load<Out>());
      }
    }
  }

  RT_FN static void run(const Params& params) {
    for (u64 index = block_index(); index < params.tiles; index += block_count()) {
      const TileIndex at = locate_tile_as_told(params, index);
      const Tile tile(params, at);
      Converter<In, Out> convert(params, at.batch);
      if (index != block_index()) block_barrier();
      fill(params, at, tile, convert);
      block_barrier();
      if (params.dst != nullptr) write_transposed(params, at, tile);
      convert.offer_maximum();
    }
  }
};

}  // namespace rt::builtin

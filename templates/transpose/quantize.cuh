// fp8(src * inv_scale) in both layouts, and max |src|, from one read.
//
// Bytes:    a thread reads a run of a source row, converts it, and stores it both to q and to a tile in shared memory.
//           From there on it is the transpose of a 1-byte type. With `vectors`, a run is 16 bytes of the source, and
//           the tile is turned as in aligned.cuh; otherwise a run is one element, and any strides will do.
// Odd m:    if `ragged`, the source's rows are aligned and q_t's are not. The tile is turned as in ragged.cuh, so the
//           rows of its halo are converted too, though only the tile above writes them to q.
// Odd n:    if `shifted` as well, no row need be aligned. A run is shifted out of two Vectors of the source, and q is
//           written from the finished tile, out of which its own aligned Vectors are shifted in turn.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "common/unaligned.cuh"
#include "transpose/aligned.cuh"
#include "transpose/converter.cuh"
#include "transpose/ragged.cuh"

namespace rt::device {

template <typename Spec>
struct TransposeQuantize {
  using Params = TransposeQuantizeParams;
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Convert = Converter<In, Out>;
  using Tile = TransposeTile<Spec>;
  using Turn = Conditional<Spec::ragged, RaggedTranspose<Spec, false>, AlignedTranspose<Spec>>;
  static constexpr u32 threads = Turn::threads;
  static constexpr u32 length = Spec::vectors ? vector_length<In> : 1;
  static constexpr u32 runs_across = Spec::block_n / length;

  RT_FN static i64 offset(const TransposeStrides& strides, const TileIndex& tile, int row, u32 col) {
    return tile.batch * strides.batch + (tile.down * Spec::block_m + row) * strides.row +
           (tile.across * Spec::block_n + col) * (Spec::vectors ? 1 : strides.col);
  }

  RT_FN static Shared place(int row, u32 col) {
    if constexpr (Spec::ragged) {
      return Shared{Turn::place(Turn::halo + row)} + col;
    } else {
      return {Turn::Swizzled::place(row, col)};
    }
  }

  /// Converts the rows from `start` up to `end`, which are a power of two, but for those above `first_needed`.
  template <int start, int end>
  RT_FN static void convert_rows(const Params& params, const TileIndex& at, const Tile& tile, Convert& convert,
                                 int first_needed = start) {
    using Raw = Conditional<Spec::shifted, UnalignedVector<In>, Conditional<Spec::vectors, Vector, In>>;
    constexpr u32 runs = (end - start) * runs_across;
    constexpr u32 batch = min(max(runs / threads, 1U), Spec::vectors ? 4U : 8U);  // Loads that a thread has in flight.
    constexpr bool is_halo = start < 0;
#pragma unroll 1
    for (u32 first = thread_index(); first < runs; first += batch * threads) {
      const int top = start + static_cast<int>(first / runs_across);
      const u32 left = first % runs_across * length;
      const auto down = [](u32 k) { return static_cast<int>(k * threads / runs_across); };
      const auto across = [](u32 k) { return k * threads % runs_across * length; };
      const auto element = [&](const TransposeStrides& strides, u32 k) {
        return offset(strides, at, top, left) + offset(strides, {}, down(k), across(k));
      };
      const auto columns_left = [&](u32 k) { return tile.cols - static_cast<int>(left + across(k)); };
      const auto inside = [&](u32 k) {
        const int row = top + down(k);
        return (!is_halo || row >= first_needed) && row < tile.rows && columns_left(k) > 0;
      };
      Raw raw[batch] = {};
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        if (!inside(k)) continue;
        if constexpr (Spec::shifted) {
          raw[k].read(params.src, params.src_span, element(params.src_strides, k));
        } else {
          raw[k] = load<Raw>(static_cast<const In*>(params.src) + element(params.src_strides, k));
        }
      }
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const auto bytes = convert(within_row(raw[k], columns_left(k)));
        place(top + down(k), left + across(k)).store(bytes);
        if (!is_halo && !Spec::shifted && params.q != nullptr && inside(k))
          store(static_cast<Out*>(params.q) + element(params.q_strides, k), bytes);
      }
    }
  }

  RT_FN static void fill(const Params& params, const TileIndex& at, const Tile& tile, Convert& convert) {
    if constexpr (Spec::ragged) {
      constexpr int halo = Turn::halo;
      convert_rows<-halo, 0>(params, at, tile, convert, static_cast<int>(Turn::first_needed_row(params, tile)) - halo);
    }
    convert_rows<0, Spec::block_m>(params, at, tile, convert);
  }

  /// Only a shifted run can reach beyond its row's end. What lies there must not count towards the maximum.
  template <typename Raw>
  RT_FN static auto within_row(const Raw& raw, int columns_left) {
    if constexpr (Spec::shifted) {
      const Vector whole = raw.value();
      if (columns_left >= int{length}) return whole;
      Vector part{};
#pragma unroll
      for (int e = 0; e < int{length}; ++e) set_element(part, e, e < columns_left ? element_of<In>(whole, e) : In{});
      return part;
    } else {
      return raw;
    }
  }

  /// A few neighbouring threads take a row of the tile. Each has one Vector of it, and a share of its loose bytes.
  RT_FN static void write_shifted_q(const Params& params, const TileIndex& at, const Tile& tile) {
    constexpr int lanes = Spec::block_n / sizeof(Vector);
#pragma unroll 1
    for (int index = static_cast<int>(thread_index_here()); index < tile.rows * lanes; index += threads) {
      const int row = index / lanes, lane = index % lanes;
      u8* const to = static_cast<u8*>(params.q) + offset(params.q_strides, at, row, 0);
      const RowCut cut(to, tile.cols);
      const Shared low = place(row, lane * sizeof(Vector));
      const int column = cut.begin + lane * int{sizeof(Vector)};
      store_if(column < cut.end, to + column,
               shift_vectors(low.template load<Vector>(), low.template load<Vector>(sizeof(Vector)), cut.begin));
#pragma unroll 1
      for (int number = lane; cut.loose(number) < cut.count; number += lanes)
        store(to + cut.loose(number), place(row, cut.loose(number)).template load<u8>());
    }
  }

  RT_FN static void write_transposed(const Params& params, const TileIndex& at, const Tile& tile) {
    if constexpr (Spec::vectors) {
      Turn::consume(params, tile, Shared{}, [] {});
    } else {
      for (u32 index = thread_index_here(); index < Spec::block_m * Spec::block_n; index += threads) {
        const u32 row = index % Spec::block_m, col = index / Spec::block_m;
        if (static_cast<int>(row) >= tile.rows || static_cast<int>(col) >= tile.cols) continue;
        store(static_cast<Out*>(params.dst) + offset(params.dst_strides, at, static_cast<int>(row), col),
              place(static_cast<int>(row), col).template load<Out>());
      }
    }
  }

  RT_FN static void run(const Params& params) {
    for (u64 index = block_index(); index < params.tiles; index += block_count()) {
      const TileIndex at = params.q != nullptr ? locate_tile_across(params, index) : locate_tile(params, index);
      const Tile tile(params, at);
      Convert convert(params, at.batch);
      if (index != block_index()) block_barrier();
      fill(params, at, tile, convert);
      block_barrier();
      if (Spec::shifted && params.q != nullptr) write_shifted_q(params, at, tile);
      if (params.dst != nullptr) write_transposed(params, at, tile);
      convert.offer_maximum();
    }
  }
};

}  // namespace rt::device

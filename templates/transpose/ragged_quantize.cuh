// The quantising transpose of matrices with contiguous rows of any length and alignment.
//
// Bytes:    a thread reads aligned Vectors of the source, converts them, and stores the codes both to q and to a tile
//           in shared memory. From there on it is ragged.cuh's transpose of a 1-byte type, so the rows of its halo are
//           converted too, though only the tile above writes them to q.
// Odd n:    if `shifted`, the source's rows are not aligned either, and lie in the tile as shifted as they are in
//           memory. Each has an EndVector on either side. Where q's rows are shifted otherwise than the source's, q is
//           written from the finished tile.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "common/unaligned.cuh"
#include "transpose/converter.cuh"
#include "transpose/ragged.cuh"

namespace rt::builtin {

template <typename Spec>
class RaggedTransposeQuantize {
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Turn = RaggedTranspose<Spec, In, Spec::shifted>;

 public:
  using Params = TransposeQuantizeParams;
  static constexpr u32 threads = Turn::threads;

  RT_FN static void run(const Params& params) {
#pragma unroll 1
    for (u64 index = block_index(); index < params.tiles; index += block_count()) {
      const TileIndex at = locate_tile_as_told(params, index);
      const Tile tile(params, at);
      Converter<In, Out> convert(params, at.batch);
      if (index != block_index()) block_barrier();
      fill(params, tile, convert);
      block_barrier();
      if (params.q != nullptr && !writes_q_at_once(params)) write_shifted_q(params, tile);
      if (params.dst != nullptr) Turn::consume(params, tile, Shared{}, [] {});
      convert.offer_maximum();
    }
  }

 private:
  static constexpr int length = vector_length<In>;
  static constexpr u32 halo = Turn::halo;

  struct Tile : Turn::Tile {
    i64 first_col;
    Out* q;

    RT_FN Tile(const Params& params, const TileIndex& at)
        : Turn::Tile(params, at),
          first_col(at.across * Spec::block_n),
          q(static_cast<Out*>(params.q) + at.batch * params.q_strides.batch + this->first_row * params.q_strides.row +
            first_col) {}
  };

  /// A row of the buffer, at the tile's first column.
  struct Row {
    const In* src;
    Out* q;
    u32 shift;
    Shared codes;

    RT_FN Row(const Params& params, const Tile& tile, u32 row)
        : src(tile.src + static_cast<int>(row - halo) * params.src_strides.row),
          q(tile.q + static_cast<int>(row - halo) * params.q_strides.row),
          shift(Turn::shift(params, tile, row)),
          codes{Turn::place(row) + shift} {}
  };

  RT_FN static bool writes_q_at_once(const Params& params) {
    return params.q != nullptr && (!Spec::shifted || params.q_lies_alike);
  }

  RT_FN static void fill(const Params& params, const Tile& tile, Converter<In, Out>& convert) {
    const auto needed = Turn::needed_rows(params, tile);
    if constexpr (!Spec::shifted) return convert_whole_vectors(params, tile, needed, convert);

    // Up to two EndVectors for each thread wait on memory while the whole Vectors do.
    constexpr u32 early = min((2 * Turn::buffer_rows + threads - 1) / threads, 2U);
    const auto read_end = [&](u32 number) {
      if (number >= 2 * needed.count) return EndVector<In>();
      return EndVector<In>(params, Row(params, tile, needed.first + number / 2).src, tile.cols, number % 2 != 0,
                           tile.first_col, params.n - tile.first_col - tile.cols);
    };
    const auto convert_end = [&](u32 number, const EndVector<In>& end) {
      if (!end.exists) return;
      const u32 down = needed.first + number / 2;
      const Row row(params, tile, down);
      const auto codes = convert(end.raw, end.owned);
      (row.codes + end.column).store(codes);
      if (writes_q_at_once(params) && down >= halo) store_codes(row.q + end.column, codes, end.owned);
    };
    EndVector<In> ends[early];
#pragma unroll
    for (u32 k = 0; k < early; ++k) ends[k] = read_end(thread_index_here() + k * threads);
    convert_whole_vectors(params, tile, needed, convert);
#pragma unroll
    for (u32 k = 0; k < early; ++k) convert_end(thread_index_here() + k * threads, ends[k]);
#pragma unroll 1
    for (u32 number = thread_index_here() + early * threads; number < 2 * Turn::buffer_rows; number += threads)
      convert_end(number, read_end(number));
  }

  /// A thread's rows are a multiple of a Vector's length apart, so they are all shifted alike.
  RT_FN static void convert_whole_vectors(const Params& params, const Tile& tile, typename Turn::Rows needed,
                                          Converter<In, Out>& convert) {
    constexpr u32 across = Spec::block_n / length, step = max(threads / across, Turn::length);
    constexpr u32 count = (Turn::buffer_rows + step - 1) / step;
    constexpr u32 batch = min(count, 5U);  // Loads in flight. The usual tile and its halo are five or ten steps.
#pragma unroll 1
    for (u32 role = thread_index_here(); role < step * across; role += threads) {
      const u32 top = role / across;
      const Row row(params, tile, top);
      const int col = static_cast<int>(role % across * length - row.shift);
      const typename Turn::Rows mine{needed.first, col >= 0 && col + length <= tile.cols ? needed.count : 0};
#pragma unroll 1
      for (u32 first = 0; first < count * step; first += batch * step) {
        Vector raw[batch];
#pragma unroll
        for (u32 k = 0, down = first; k < batch; ++k, down += step)
          raw[k] = load_if<Vector>(mine.include(top + down), row.src + col + down * params.src_strides.row);
#pragma unroll
        for (u32 k = 0, down = first; k < batch; ++k, down += step) {
          if (!mine.include(top + down)) continue;
          const auto codes = convert(raw[k]);
          (row.codes + col + Turn::place(down)).store(codes);
          store_if(writes_q_at_once(params) && top + down >= halo, row.q + col + down * params.q_strides.row, codes);
        }
      }
    }
  }

  /// A few neighbouring threads take a row of the tile. Each has one Vector of it, and a share of its loose bytes.
  RT_FN static void write_shifted_q(const Params& params, const Tile& tile) {
    constexpr int lanes = Spec::block_n / sizeof(Vector);
#pragma unroll 1
    for (int index = static_cast<int>(thread_index_here()); index < tile.rows * lanes; index += threads) {
      const Row row(params, tile, halo + index / lanes);
      const int lane = index % lanes;
      const RowCut cut(row.q, tile.cols);
      if (const int column = cut.begin + lane * int{sizeof(Vector)}; column < cut.end) {
        const u32 at = row.codes.offset + column, shift = at % sizeof(Vector);
        store_if(true, row.q + column, load_shifted(Shared{at - shift}, shift));
      }
#pragma unroll 1
      for (int number = lane; cut.loose(number) < cut.count; number += lanes)
        store(row.q + cut.loose(number), (row.codes + cut.loose(number)).template load<Out>());
    }
  }
};

}  // namespace rt::builtin

// The quantising transpose of matrices that would leave most of a square tile empty.
//
// Bytes:    a thread reads aligned Vectors of the source's runs, converts them, and stores the codes both to q and to a
//           tile in shared memory. A run has an EndVector on either side. From there on it is thin.cuh's
//           transpose of a 1-byte type. Both tiles that share a halo write its codes to q, and they are the same.
// Scales:   the host gives a tile several matrices only if they share their inv_scale and their amax.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "common/unaligned.cuh"
#include "transpose/converter.cuh"
#include "transpose/thin.cuh"

namespace rt::builtin {

template <typename Spec>
class ThinTransposeQuantize : ThinTranspose<Spec> {
  using Turn = ThinTranspose<Spec>;

 public:
  using Params = ThinQuantizeParams;
  using Turn::threads;

  RT_FN static void run(const Params& params) {
#pragma unroll 1
    for (u64 index = block_index(); index < params.tiles; index += block_count()) {
      const TileIndex at = locate_tile(params, index);
      const typename Turn::Tile tile(params, at);
      const auto corner = [&](const TransposeStrides& strides) {
        return at.batch * params.matrices * strides.batch + at.down * params.rows_apart() * strides.row +
               at.across * params.cols;
      };
      const In* const src = static_cast<const In*>(params.src) + corner(params.src_strides);
      const Stretch whole{src, static_cast<Out*>(params.q) + corner(params.q_strides),
                          misalignment<sizeof(Vector)>(src)};
      Converter<In, Out> convert(params, at.batch);
      if (index != block_index()) block_barrier();
      fill(params, tile, whole, at.across * params.cols, convert);
      block_barrier();
      if (params.dst != nullptr) Turn::write(params, tile, whole.place);
      convert.offer_maximum();
    }
  }

 private:
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  static constexpr int length = vector_length<In>;
  static constexpr int batch = 4;  // Loads that a thread has in flight.

  /// Where a tile or a run begins: in the source, in q, and before the swizzle in shared memory.
  struct Stretch {
    const In* src;
    Out* q;
    u32 place;
  };

  RT_FN static void fill(const Params& params, const typename Turn::Tile& tile, const Stretch& whole, i64 first_col,
                         Converter<In, Out>& convert) {
    const ThinRuns& runs = params.src_runs;
    const int elements = static_cast<int>(runs.length(tile.matrices, tile.rows, tile.cols));
    Turn::for_each_run(runs, runs.count(tile.matrices, tile.rows), [&](const auto& run, int first, int step) {
      const Stretch mine{whole.src + run.offset,
                         whole.q + run.matrix * params.q_strides.batch + run.line * params.q_strides.row,
                         whole.place + run.matrix * params.matrix_pitch + run.line * params.row_pitch};
      const int lane = first / Turn::length;
      // This waits on memory while the whole Vectors do. A team has at least two lanes.
      EndVector<In> end;
      if (lane < 2) end = {params, mine.src, elements, lane == 1, first_col, params.n - first_col - tile.cols};
      convert_whole_vectors(params, mine, elements, lane, step / Turn::length, convert);
      if (end.exists) put(params, mine, end.column, convert(end.raw, end.owned), end.owned);
    });
  }

  /// The share of one `lane` of the run's `lanes`.
  RT_FN static void convert_whole_vectors(const Params& params, const Stretch& run, int elements, int lane, int lanes,
                                          Converter<In, Out>& convert) {
    const RowCut cut(run.src, elements);
    const int step = lanes * length;
#pragma unroll 1
    for (int first = cut.begin + lane * length; first < cut.end; first += batch * step) {
      Vector raw[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) raw[k] = load_if<Vector>(first + k * step < cut.end, run.src + first + k * step);
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (first + k * step < cut.end) put(params, run, first + k * step, convert(raw[k]));
      }
    }
  }

  template <typename Codes>
  RT_FN static void put(const Params& params, const Stretch& run, int at, const Codes& codes, u32 owned = ~0U) {
    Turn::swizzled(params, run.place + at).store(codes);
    if (params.q != nullptr) store_codes(run.q + at, codes, owned);
  }
};

}  // namespace rt::builtin

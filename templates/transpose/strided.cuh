// The transpose that takes any strides, one element at a time. It also serves matrices too thin or too small for
// Vectors.
//
// Tile:     it keeps the config's area but takes its shape from the launch, so a matrix of three columns fills it with
//           rows, and a batch of tiny matrices fills it with matrices.
// Bytes:    on each side, neighbouring lanes go along whichever axis has the smaller stride.
// Banks:    each row of the tile, or each 128 bytes if rows are shorter, is followed by one word of padding.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "transpose/tile.cuh"

namespace rt::device {

template <typename Spec>
struct StridedTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  static constexpr u32 threads = Spec::num_warps * wave_size;
  static constexpr u32 area = Spec::block_m * Spec::block_n;
  static constexpr u32 batch = min(max(area / threads, 1U), 8U);  // Accesses that a thread has in flight.

  /// One side of one tile, with its elements numbered along the axis of the smaller stride first.
  class Walk {
   public:
    RT_FN Walk(const Params& params, const TileIndex& tile, const TransposeStrides& strides, bool down) {
      const u32 log_matrix = params.log_rows + params.log_cols;
      const i64 matrix = tile.batch * (area >> log_matrix);
      const i64 row = tile.down << params.log_rows;
      const i64 col = tile.across << params.log_cols;
      const auto axis = [](i64 left, u32 log_size, i64 stride, u32 log_step) {
        return Axis{stride, static_cast<u32>(min<i64>(left, 1 << log_size)), log_size, log_step};
      };
      const Axis rows = axis(params.m - row, params.log_rows, strides.row, params.log_cols);
      const Axis cols = axis(params.n - col, params.log_cols, strides.col, 0);
      axes_[0] = down ? rows : cols;
      axes_[1] = down ? cols : rows;
      axes_[2] = axis(params.batches - matrix, log2(area) - log_matrix, strides.batch, log_matrix);
      origin_ = matrix * strides.batch + row * strides.row + col * strides.col;
      log_padded_run_ = max<u32>(params.log_cols, log2(128 / sizeof(T)));
    }

    struct Element {
      i64 offset;
      Shared place;
      bool inside;
    };

    RT_FN Element operator[](u32 index) const {
      Element element{origin_, {}, index < area};
      u32 slot = 0;
#pragma unroll
      for (const Axis& axis : axes_) {
        const u32 at = index & ((1U << axis.log_size) - 1);
        index >>= axis.log_size;
        element.offset += at * axis.stride;
        element.inside &= at < axis.inside;
        slot |= at << axis.log_step;
      }
      element.place.offset = slot * sizeof(T) + (slot >> log_padded_run_) * max<u32>(sizeof(T), 4);
      return element;
    }

   private:
    struct Axis {
      i64 stride;
      u32 inside;
      u32 log_size;
      u32 log_step;  // In the tile.
    };

    Axis axes_[3];
    i64 origin_;
    u32 log_padded_run_;
  };

  RT_FN static void run(const Params& params) {
    const TransposeStrides& from = params.src_strides;
    const TransposeStrides& to = params.dst_strides;
    for (u64 tile = block_index(); tile < params.tiles; tile += block_count()) {
      const TileIndex at = locate_tile(params, tile);
      if (tile != block_index()) block_barrier();

      const Walk source(params, at, from, from.row < from.col);
#pragma unroll 1
      for (u32 first = thread_index(); first < area; first += batch * threads) {
        T values[batch] = {};
#pragma unroll
        for (u32 k = 0; k < batch; ++k) {
          const auto element = source[first + k * threads];
          if (element.inside) values[k] = load<T>(static_cast<const T*>(params.src) + element.offset);
        }
#pragma unroll
        for (u32 k = 0; k < batch; ++k) source[first + k * threads].place.store(values[k]);
      }
      block_barrier();

      const Walk destination(params, at, to, to.row <= to.col);
#pragma unroll 1
      for (u32 first = thread_index(); first < area; first += batch * threads) {
        T values[batch];
#pragma unroll
        for (u32 k = 0; k < batch; ++k) values[k] = destination[first + k * threads].place.template load<T>();
        write_results<Spec>(values, [&](int k) {
          const auto element = destination[first + k * threads];
          return Destination{static_cast<T*>(params.dst) + element.offset, element.inside};
        });
      }
    }
  }
};

}  // namespace rt::device

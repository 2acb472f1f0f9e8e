// The transpose that takes any strides, one element at a time.
//
// Tile:     it keeps the config's area but takes its shape from the launch, so a matrix of three columns fills it with
//           rows, and a batch of tiny matrices fills it with matrices.
// Bytes:    on each side, neighbouring lanes go along whichever axis has the smaller stride.
// Indices:  an element's number is the thread's plus a multiple of the block's size, and its address, place and
//           coordinates are each the sum of those of that number's bits. So a thread takes apart only a few numbers.
// Banks:    each row of the tile, or each 128 bytes if rows are shorter, is followed by one word of padding.
// Barriers: one between filling the tile and emptying it, and one before it is filled again.
#pragma once

#include "transpose/tile.cuh"

namespace rt::builtin {

template <typename Spec>
struct StridedTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  static constexpr u32 threads = Spec::num_warps * wave_size;
  static constexpr u32 area = Spec::block_m * Spec::block_n;
  static constexpr u32 count = area / threads;  // Elements for each thread.

  /// One side of one tile, with its elements numbered along the axis of the smaller stride first.
  class Walk {
   public:
    struct Element {
      i64 offset;
      u32 place;
      u32 coordinates;  // One field for each axis, with a guard bit above it that is set if the element is outside.
    };

    RT_FN Walk(const Params& params, const TileIndex& tile, const TransposeStrides& strides, bool down) {
      const u32 log_matrix = params.log_rows + params.log_cols;
      const i64 matrix = tile.batch * (area >> log_matrix);
      const i64 row = tile.down << params.log_rows;
      const i64 col = tile.across << params.log_cols;
      const Axis rows{strides.row, params.m - row, params.log_rows, params.log_cols};
      const Axis cols{strides.col, params.n - col, params.log_cols, 0};
      const Axis matrices{strides.batch, params.batches - matrix, log2(area) - log_matrix, log_matrix};
      const auto for_each_axis = [&](const auto& visit) {
        visit(down ? Axis(rows) : Axis(cols));
        visit(down ? Axis(cols) : Axis(rows));
        visit(matrices);
      };
      const u32 log_padded_run = max<u32>(params.log_cols, log2(128 / sizeof(T)));
      const auto take_apart = [&](u32 number) {
        Element element{};
        u32 slot = 0, field = 0;
        for_each_axis([&](const Axis& axis) {
          const u32 at = number & ((1U << axis.log_size) - 1);
          element.offset += at * axis.stride;
          element.coordinates |= at << field;
          slot |= at << axis.log_step;
          number >>= axis.log_size;
          field += axis.log_size + 1;
        });
        element.place = slot * sizeof(T) + (slot >> log_padded_run) * max<u32>(sizeof(T), 4);
        return element;
      };

      first_ = take_apart(thread_index());
      first_.offset += matrix * strides.batch + row * strides.row + col * strides.col;
#pragma unroll
      for (int bit = 0; 1U << bit < count; ++bit) steps_[bit] = take_apart(threads << bit);
      u32 field = 0;
      for_each_axis([&](const Axis& axis) {
        first_.coordinates += static_cast<u32>(max<i64>((1 << axis.log_size) - axis.left, 0)) << field;
        field += axis.log_size + 1;
        guards_ |= 1U << (field - 1);
      });
    }

    /// The thread's k-th.
    RT_FN Element operator[](u32 k) const {
      Element sum = first_;
#pragma unroll
      for (int bit = 0; 1U << bit < count; ++bit) {
        const Element& step = steps_[bit];
        if ((k >> bit & 1) != 0)
          sum = {sum.offset + step.offset, sum.place + step.place, sum.coordinates + step.coordinates};
      }
      return sum;
    }

    RT_FN bool has(u32 k) const { return ((*this)[k].coordinates & guards_) == 0; }

   private:
    struct Axis {
      i64 stride;
      i64 left;  // From the tile's start to the matrix's end.
      u32 log_size;
      u32 log_step;  // In the tile.
    };

    Element first_;
    Element steps_[max(log2(count), 1)];
    u32 guards_ = 0;
  };

  RT_FN static void run(const Params& params) {
    const TransposeStrides& from = params.src_strides;
    const TransposeStrides& to = params.dst_strides;
#pragma unroll 1
    for (u64 tile = block_index(); tile < params.tiles; tile += block_count()) {
      const TileIndex at = locate_tile(params, tile);
      const Walk source(params, at, from, from.row < from.col);
      T values[count] = {};
#pragma unroll
      for (u32 k = 0; k < count; ++k) {
        if (source.has(k)) values[k] = load<T>(static_cast<const T*>(params.src) + source[k].offset);
      }
      if (tile != block_index()) block_barrier();

      const Walk destination(params, at, to, to.row <= to.col);
      write_results<Spec, T, count>(
          [&](int k) { return Destination{static_cast<T*>(params.dst) + destination[k].offset, destination.has(k)}; },
          [&](T* results) {
#pragma unroll
            for (u32 k = 0; k < count; ++k) Shared{source[k].place}.store(values[k]);
            block_barrier();
#pragma unroll
            for (u32 k = 0; k < count; ++k) results[k] = Shared{destination[k].place}.template load<T>();
          });
    }
  }
};

}  // namespace rt::builtin

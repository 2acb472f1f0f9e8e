// Reading a team's rows, one after another, from each input: ahead of time through shared memory, or on demand.
#pragma once

#include "common/packed.cuh"
#include "rows/gpu/cursor.cuh"
#include "rows/gpu/staging.cuh"
#include "rows/gpu/window.cuh"

namespace rt::builtin {

/// The next rows of a warp's columns, on their way through a ring in shared memory. No other warp is involved.
template <typename Spec, int inputs>
class RowsAhead {
  using T = typename Spec::In;
  using Slot = Staging<Spec, T>;
  static constexpr u32 slot_bytes = inputs * Slot::bytes;

 public:
  RT_FN RowsAhead(const typename Spec::Params& params, const Tile& tile, Shared ring)
      : slot_(ring + thread_index() / wave_size * Spec::rows_ahead * slot_bytes), rows_left_(tile.rows) {
    const u32 first = tile.segment + thread_index() % Spec::lanes * Slot::length;
    room_ = tile.room_from<Spec>(first);
#pragma unroll
    for (int input = 0; input < inputs; ++input) next_[input] = {params.inputs[input], tile, tile.column + first};
  }

  RT_FN void start(const typename Spec::Params& params) {
#pragma unroll
    for (int ahead = 0; ahead < Spec::rows_ahead; ++ahead) fetch(params);
  }

  /// Gives the oldest row, and starts on another in its place.
  RT_FN void take(const typename Spec::Params& params, PackedRow<Spec, T> (&rows)[inputs]) {
    wait_for_copies<Spec::rows_ahead - 1>();
    wave_barrier();
#pragma unroll
    for (int input = 0; input < inputs; ++input) slot_.read(rows[input], input * Slot::bytes);
    wave_barrier();
    fetch(params);
  }

 private:
  /// Beyond the last row it commits an empty group, which keeps the count of groups in step with the count of rows.
  RT_FN void fetch(const typename Spec::Params& params) {
    if (rows_left_-- > 0) {
#pragma unroll
      for (int input = 0; input < inputs; ++input) {
#pragma unroll
        for (int column = 0; column < SegmentOf<Spec>::columns; column += Slot::step)
          (slot_.in_memory_order(column) + input * Slot::bytes).copy_async(next_[input] + column, column < room_);
      }
    }
    commit_copies();
#pragma unroll
    for (int input = 0; input < inputs; ++input) next_[input].next(params.inputs[input]);
    const bool wraps = ++position_ == Spec::rows_ahead;
    const u32 step = wraps ? slot_bytes - Spec::rows_ahead * slot_bytes : slot_bytes;
    slot_.to += step;
    slot_.from += step;
    if (wraps) position_ = 0;
  }

  Slot slot_;
  Cursor<const T> next_[inputs];
  int room_;
  int rows_left_;
  int position_ = 0;
};

/// A team's only row, straight into its registers.
template <typename Spec, int inputs>
class OneRow {
  using T = typename Spec::In;
  using Row = PackedRow<Spec, T>;

 public:
  RT_FN OneRow(const typename Spec::Params& params, const Tile& tile, Shared /*ring*/) : columns_(tile) {
#pragma unroll
    for (int input = 0; input < inputs; ++input)
      from_[input] = {params.inputs[input], tile, (tile.column + columns_.first) * column_stride(params, input)};
  }

  RT_FN void start(const typename Spec::Params& params) {
    if constexpr (Spec::interleaved) read_interleaved();
    constexpr int first = Spec::interleaved ? 2 : Spec::reads_x ? 0 : 1;
#pragma unroll
    for (int k = 0; k < inputs - first; ++k) {
      const int input = Spec::loads_at_once ? inputs - 1 - k : first + k;  // Backwards, as within a PackedRow.
      rows_[input].read(from_[input].get(), columns_, column_stride(params, input));
    }
  }

  RT_FN void take(const typename Spec::Params& /*params*/, Row (&rows)[inputs]) const {
#pragma unroll
    for (int input = Spec::reads_x ? 0 : 1; input < inputs; ++input) rows[input] = rows_[input];
  }

 private:
  RT_FN static i64 column_stride(const typename Spec::Params& params, int input) {
    if constexpr (Spec::has_column_strides && !Spec::aligned) return params.column_strides[input];
    return Spec::interleaved && input < 2 ? 2 : 1;
  }

  /// The first input is the even columns of a matrix, and the second its odd ones.
  RT_FN void read_interleaved() {
    Vector pairs[Row::count][2];
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      const T* const pair = from_[0] + 2 * columns_.readable(v * Row::length);
      pairs[v][0] = load<Vector>(pair);
      pairs[v][1] = load<Vector>(pair + Row::length);
    }
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      rows_[0].vectors[v] = packed::every_other<T, 0>(pairs[v][0], pairs[v][1]);
      rows_[1].vectors[v] = packed::every_other<T, 1>(pairs[v][0], pairs[v][1]);
    }
  }

  Columns<Spec, Side::in> columns_;
  Cursor<const T> from_[inputs];
  Row rows_[inputs];
};

/// Unaligned rows, by way of a window for each input. Only a team's first row is sent for ahead of its use.
template <typename Spec, int inputs>
class WindowedRow {
  using T = typename Spec::In;

 public:
  RT_FN WindowedRow(const typename Spec::Params& /*params*/, const Tile& tile, Shared windows) : tile_(tile) {
#pragma unroll
    for (int input = 0; input < inputs; ++input) windows_[input] = {tile, windows, input};
  }

  RT_FN void start(const typename Spec::Params& params) {
#pragma unroll
    for (int input = 0; input < inputs; ++input) {
      const RowTensor& tensor = params.inputs[input];
      // Beyond the last row it gives that one again.
      const int step = Spec::walks ? max(min(taken_, tile_.rows - 1), 0) : 0;
      windows_[input].fetch(static_cast<const T*>(tensor.data) + row_offset(tensor, tile_, step) + tile_.column +
                            tile_.segment);
    }
    commit_copies();
  }

  RT_FN void take(const typename Spec::Params& params, PackedRow<Spec, T> (&rows)[inputs]) {
    if (Spec::walks && taken_ > 0) start(params);
    ++taken_;
    wait_for_copies<0>();
#pragma unroll
    for (int input = 0; input < inputs; ++input) windows_[input].take(rows[input]);
  }

 private:
  const Tile& tile_;
  Window<Spec, T> windows_[inputs];
  int taken_ = 0;
};

template <typename Spec, int inputs>
using Fetch = Conditional<(Spec::rows_ahead > 0), RowsAhead<Spec, inputs>,
                          Conditional<Spec::windowed, WindowedRow<Spec, inputs>, OneRow<Spec, inputs>>>;

}  // namespace rt::builtin

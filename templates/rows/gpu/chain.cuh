// The stages that come before the rotation, in a line. The host spells it out in the Spec:
//
//     using Stages = Then<Then<Inputs<Spec>, AddResidual<Spec>>, RmsNorm<Spec>>;
//
// A lane's columns go from one to the next packed in the type of the inputs, just as a kernel of its own would have
// stored them. That is why fusing changes no bit.
#pragma once

#include "rows/gpu/broadcast.cuh"
#include "rows/gpu/fetch.cuh"
#include "rows/gpu/indices.cuh"
#include "rows/gpu/reduce.cuh"

namespace rt::builtin {

/// What goes down the line: a lane's columns of each input. The first becomes the result.
template <typename Spec>
struct InputRows {
  using Row = PackedRow<Spec, typename Spec::In>;

  RT_FN Row& operator[](int input) { return packed[input]; }
  RT_FN const Row& operator[](int input) const { return packed[input]; }

  /// Vector number v of the result so far, or of the sum that `add_residual` has left unrounded.
  template <bool takes_wide_sum>
  RT_FN void widen(int v, f32* values) const {
    if constexpr (takes_wide_sum) {
#pragma unroll
      for (int i = 0; i < Row::length; ++i) values[i] = wide_sum[v * Row::length + i];
    } else {
      widen_vector<typename Spec::In>(packed[0].vectors[v], values);
    }
  }

  Row packed[Spec::inputs];
  f32 wide_sum[Spec::has_wide_sum ? Spec::elements : 1];
};

/// What such a stage has unless it says otherwise. It also needs `apply(params, rows, step)`, which changes `rows[0]`.
/// A stage with `sums`, of which it may have two, has `terms(params, rows)`, which adds up its segment's part of the
/// first, and the same with the first's total for the second. `apply` then gets the totals as more arguments.
template <typename Spec>
class Stage {
 public:
  using T = typename Spec::In;
  using Params = typename Spec::Params;
  using Row = PackedRow<Spec, T>;
  using Rows = InputRows<Spec>;

  static constexpr int sums = 0;

  /// It may touch no memory, since the previous kernel may still be running. `shared` is where the windows lie.
  RT_FN Stage(const Params& /*params*/, const Tile& /*tile*/, Shared /*shared*/) {}

  /// Before the previous kernel has ended, and after.
  RT_FN void prefetch() const {}
  RT_FN void start(const Params& /*params*/) {}

  /// For each row, once every stage has started. So a load here may depend on one there, and holds up no other.
  RT_FN void prepare(const Params& /*params*/, Step /*step*/) {}
};

/// The start of every line.
template <typename Spec>
class Inputs {
  using T = typename Spec::In;

 public:
  using Params = typename Spec::Params;
  static constexpr int sums = 0;

  RT_FN Inputs(const Params& params, const Tile& tile, Shared shared) : fetch_(params, tile, shared) {}

  RT_FN static void prefetch(const Params& params, const Tile& tile) {
    const Columns<Spec, Side::in> columns(tile);
#pragma unroll
    for (int input = Spec::reads_x ? 0 : 1; input < Spec::inputs; ++input)
      prefetch_columns(Cursor<const T>(params.inputs[input], tile, tile.column + columns.first).get(), columns);
  }

  RT_FN void start(const Params& params) { fetch_.start(params); }

  template <typename Total>
  RT_FN void run(const Params& params, Step /*step*/, const Total& /*total*/) {
    fetch_.take(params, rows_.packed);
  }

  RT_FN auto& rows() { return rows_; }
  RT_FN void widen_into(f32 (&values)[Spec::elements]) const { rows_[0].widen_into(values); }

 private:
  Fetch<Spec, Spec::inputs> fetch_;
  InputRows<Spec> rows_;
};

/// In place of Inputs where no stage follows. Its runs may be shorter than a Vector, so it widens them as it reads.
template <typename Spec>
class WideInput {
  using Params = typename Spec::Params;
  using Place = Columns<Spec, Side::in>;

 public:
  static constexpr int sums = 0;

  RT_FN WideInput(const Params& params, const Tile& tile, Shared /*shared*/)
      : columns_(tile), next_(params.inputs[0], tile, tile.column + columns_.first), rows_left_(tile.rows) {}

  RT_FN static void prefetch(const Params& params, const Tile& tile) { Inputs<Spec>::prefetch(params, tile); }
  RT_FN void start(const Params& /*params*/) {}

  /// Beyond the last row it gives that one again.
  template <typename Total>
  RT_FN void run(const Params& params, Step /*step*/, const Total& /*total*/) {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Place::piece)
      load_run<Place::piece>(next_ + columns_.readable(i), row_ + i);
    if (--rows_left_ > 0) next_.next(params.inputs[0]);
  }

  RT_FN void widen_into(f32 (&values)[Spec::elements]) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i) values[i] = row_[i];
  }

 private:
  Place columns_;
  Cursor<const typename Spec::In> next_;
  int rows_left_;
  f32 row_[Spec::elements];
};

template <typename Before, typename Last>
class Then {
 public:
  using Params = typename Before::Params;
  static constexpr int sums = Before::sums + Last::sums;

  RT_FN Then(const Params& params, const Tile& tile, Shared shared)
      : before_(params, tile, shared), last_(params, tile, shared) {}

  RT_FN void prefetch(const Params& params, const Tile& tile) const {
    before_.prefetch(params, tile);
    last_.prefetch();
  }

  RT_FN void start(const Params& params) {
    last_.start(params);
    before_.start(params);
  }

  /// Takes the next row through the stages. `total(k, terms)` gives its sum number k, and may call `terms()` for that.
  template <typename Total>
  RT_FN void run(const Params& params, Step step, const Total& total) {
    last_.prepare(params, step);
    before_.run(params, step, total);
    if constexpr (Last::sums == 0) {
      last_.apply(params, rows(), step);
    } else {
      const f32 first = total(Before::sums, [&] { return last_.terms(params, rows()); });
      if constexpr (Last::sums == 1) {
        last_.apply(params, rows(), step, first);
      } else {
        last_.apply(params, rows(), step, first, total(sums - 1, [&] { return last_.terms(params, rows(), first); }));
      }
    }
  }

  /// Goes only as far as the terms of sum number k, and writes nothing.
  template <int k, typename Totals>
  RT_FN f32 terms(const Params& params, const Totals& totals) {
    if constexpr (Before::sums > k) {
      return before_.template terms<k>(params, totals);
    } else {
      before_.run(params, {0, false}, totals);
      if constexpr (Before::sums == k) {
        return last_.terms(params, rows());
      } else {
        return last_.terms(params, rows(), totals.values[k - 1]);
      }
    }
  }

  RT_FN auto& rows() { return before_.rows(); }

  template <int count>
  RT_FN void widen_into(f32 (&values)[count]) const {
    before_.widen_into(values);
  }

 private:
  Before before_;
  Last last_;
};

/// Where a stage in that line writes the row that it has.
template <typename Spec, typename Out = typename Spec::In>
class RowWriter {
  using T = typename Spec::In;

 public:
  RT_FN RowWriter(const RowTensor& tensor, const Tile& tile, Shared windows)
      : tile_(tile), windows_(windows), columns_(tile), to_(tensor, tile, tile.column + columns_.anchor(tile)) {}

  /// `shift` is the offset of a slot.
  RT_FN void write(const PackedRow<Spec, T>& row, Step step, i64 shift = 0) const {
    if constexpr (!is_same<Out, T>) {
      f32 values[Spec::elements];
      row.widen_into(values);
      write(values, step, shift);
    } else if constexpr (Spec::windowed) {
      Window<Spec, T>(tile_, windows_).write(row, to_.get(), step.writes);
    } else {
      row.write(to_ + shift, columns_, step.writes);
    }
  }

  RT_FN void write(const f32 (&values)[Spec::elements], Step step, i64 shift = 0) const {
    constexpr int piece = Spec::aligned ? min(SegmentOf<Spec>::stretch, vector_length<Out>) : 1;
#pragma unroll
    for (int i = 0; i < Spec::elements; i += piece)
      store_run<piece>(to_ + shift + columns_.offset(i), values + i, step.writes && columns_.has(i));
  }

  RT_FN void end_row(const RowTensor& tensor) { to_.next(tensor); }

 private:
  const Tile& tile_;
  Shared windows_;
  Columns<Spec, Side::in> columns_;
  Cursor<Out> to_;
};

}  // namespace rt::builtin

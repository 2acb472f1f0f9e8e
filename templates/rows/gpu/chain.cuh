// The stages that come before the rotation, in a line. The host spells it out in the Spec:
//
//     using Stages = Then<Then<Inputs<Spec>, AddResidual<Spec>>, RmsNorm<Spec>>;
//
// A lane's columns go from one to the next packed in the type of the inputs, just as a kernel of its own would have
// stored them. That is why fusing changes no bit.
#pragma once

#include "rows/gpu/fetch.cuh"
#include "rows/gpu/prefetch.cuh"
#include "rows/gpu/reduce.cuh"

namespace rt::builtin {

/// What such a stage has unless it says otherwise. It also needs `apply(params, rows, step)`, which changes `rows[0]`.
/// The other rows are the later inputs. A stage that `sums` has `terms(row)` too, which adds up its segment's part, and
/// `apply` then gets the whole row's total as one more argument.
template <typename Spec>
class Stage {
 public:
  using T = typename Spec::In;
  using Params = typename Spec::Params;
  using Row = PackedRow<Spec, T>;
  using Rows = Row[Spec::inputs];

  static constexpr bool sums = false;

  /// It may touch no memory, since the previous kernel may still be running. `shared` is where the windows lie.
  RT_FN Stage(const Params& /*params*/, const Tile& /*tile*/, Shared /*shared*/) {}

  /// Before the previous kernel has ended, and after.
  RT_FN void prefetch() const {}
  RT_FN void start() {}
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
    for (const RowTensor& input : params.inputs)
      prefetch_columns(Cursor<const T>(input, tile, tile.column + columns.first).get(), columns);
  }

  RT_FN void start(const Params& params) { fetch_.start(params); }

  template <typename Total>
  RT_FN void run(const Params& params, Step /*step*/, const Total& /*total*/) {
    fetch_.take(params, rows_);
  }

  RT_FN auto& rows() { return rows_; }
  RT_FN void widen_into(f32 (&values)[Spec::elements]) const { rows_[0].widen_into(values); }

 private:
  Fetch<Spec, Spec::inputs> fetch_;
  PackedRow<Spec, T> rows_[Spec::inputs];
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
  static constexpr int sums = Before::sums + (Last::sums ? 1 : 0);

  RT_FN Then(const Params& params, const Tile& tile, Shared shared)
      : before_(params, tile, shared), last_(params, tile, shared) {}

  RT_FN void prefetch(const Params& params, const Tile& tile) const {
    before_.prefetch(params, tile);
    last_.prefetch();
  }

  RT_FN void start(const Params& params) {
    last_.start();
    before_.start(params);
  }

  /// Takes the next row through the stages. `total(k, terms)` gives its sum number k, and may call `terms()` for that.
  template <typename Total>
  RT_FN void run(const Params& params, Step step, const Total& total) {
    before_.run(params, step, total);
    if constexpr (Last::sums) {
      last_.apply(params, rows(), step, total(Before::sums, [&] { return last_.terms(rows()[0]); }));
    } else {
      last_.apply(params, rows(), step);
    }
  }

  /// Goes only as far as the terms of sum number k, and writes nothing.
  template <int k, typename Total>
  RT_FN f32 terms(const Params& params, const Total& total) {
    if constexpr (Before::sums > k) {
      return before_.template terms<k>(params, total);
    } else {
      before_.run(params, {0, false}, total);
      return last_.terms(rows()[0]);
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

  RT_FN void write(const RowTensor& tensor, const PackedRow<Spec, T>& row, Step step) {
    if constexpr (!is_same<Out, T>) {
      constexpr int piece = Spec::aligned ? min(SegmentOf<Spec>::stretch, vector_length<Out>) : 1;
      f32 values[Spec::elements];
      row.widen_into(values);
#pragma unroll
      for (int i = 0; i < Spec::elements; i += piece)
        store_run<piece>(to_ + columns_.offset(i), values + i, step.writes && columns_.has(i));
    } else if constexpr (Spec::windowed) {
      Window<Spec, T>(tile_, windows_).write(row, to_.get(), step.writes);
    } else {
      row.write(to_.get(), columns_, step.writes);
    }
    to_.next(tensor);
  }

 private:
  const Tile& tile_;
  Shared windows_;
  Columns<Spec, Side::in> columns_;
  Cursor<Out> to_;
};

}  // namespace rt::builtin

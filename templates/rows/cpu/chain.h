// The stages that come before the rotation, in a line, as in rows/gpu/chain.cuh. A Pair of columns goes through them
// all in registers, packed in the type of the inputs.
#pragma once

#include "rows/cpu/pairs.h"
#include "rows/cpu/row.h"

namespace rt::builtin {

/// Whether a stage's results may be stored as they are. If not, it need not choose which NaN it gives.
template <typename Spec>
constexpr bool may_be_output = Spec::stores_early || (Spec::stores && !Spec::rotates);

/// The start of every line.
template <typename Whole>
class Inputs {
 public:
  using Spec = Whole;
  using T = typename Spec::In;
  using Params = typename Spec::Params;
  static constexpr int sums = 0;

  RT_FN explicit Inputs(const Params& params) : params_(params) {}

  RT_FN void start(RowIndex row) {
    for (int input = 0; input < Spec::inputs; ++input) rows_[input] = row.in<const T>(params_.inputs[input]);
  }

  /// The address of `count` elements of an input. They are gathered into `spare` unless they are neighbours already.
  RT_FN const T* address(int input, i64 column, int count, T (&spare)[pair_lanes]) const {
    const i64 stride = column_stride<Spec>(params_, input);
    const T* const from = rows_[input] + column * stride;
    if (stride == 1) return from;
    if (stride == 2 && count == pair_lanes) {
      // The second load starts an element early, so that it ends with the last one that is ours.
      store(+spare, shuffle<pair_lanes>(load<Packed<T>>(from), load<Packed<T>>(from + pair_lanes - 1),
                                        [](int lane) { return 2 * lane + lane / float_lanes; }));
      return spare;
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (int at = 0; at < count; ++at) spare[at] = from[at * stride];
    return spare;
  }

  /// Of an input whose columns are always neighbours.
  RT_FN const T* row(int input) const { return rows_[input]; }

  /// A stage that takes x with any strides, or by index, reads it itself.
  RT_FN Packed<T> at(i64 column, int count, bool /*writes*/) const {
    return Spec::has_column_strides || !Spec::reads_x ? Packed<T>(0) : load_packed(rows_[0] + column, count);
  }

  RT_FN Packed<T> again(i64 column, int count) const { return at(column, count, false); }
  RT_FN const Inputs& inputs() const { return *this; }

 private:
  const Params& params_;
  const T* rows_[Spec::inputs] = {};
};

/// A stage's values as f32. They are so already if `add_residual` has left its sum unrounded for a norm.
template <typename T, typename Values>
RT_FN Pair as_pair(Values values) {
  if constexpr (is_same<Values, Pair>) {
    return values;
  } else {
    return unpack<T>(values);
  }
}

/// A row of a tensor that broadcasts against the rows, such as a norm's weight.
template <typename Spec, typename Given>
class Broadcast {
  using W = typename Given::Type;

 public:
  RT_FN void start(const typename Given::Params& params, RowIndex row) {
    if constexpr (Given::shape > Shape::vector) {
      from_ = row.in<const W>(params);
    } else {
      from_ = static_cast<const W*>(params);
    }
  }

  /// In the order in which the rows' type unpacks.
  RT_FN Pair at(i64 column, int count) const {
    if constexpr (!Given::exists) return 0;
    if constexpr (Given::shape == Shape::scalar) return widen(*from_);
    return load_unpacked<typename Spec::In>(from_ + column, count);
  }

 private:
  const W* from_ = nullptr;
};

/// Up to a Pair of a row's columns. Beyond `count` a lane may hold anything.
struct Place {
  i64 column;
  int count;
  bool writes;  // False in a pass that only measures the row, and so must leave it as it is.
};

/// What such a stage has unless it says otherwise. It also needs `apply(values, inputs, place)`, which returns the new
/// values. One that `sums` has `measure(read, read_again)`, which goes over the whole row first with
/// `read(column, count)`, and then as often as it likes with the other. One that `keeps` has `kept(column, count)`,
/// which reads back what it has stored, so that no later pass has to repeat it.
template <typename Spec>
class Stage {
 public:
  using T = typename Spec::In;
  using Params = typename Spec::Params;

  static constexpr bool sums = false;
  static constexpr bool keeps = false;

  RT_FN explicit Stage(const Params& params) : params_(params) {}

  RT_FN void start(RowIndex /*row*/) {}

 protected:
  const Params& params_;
};

template <typename Before, typename Last>
class Then {
 public:
  using Spec = typename Before::Spec;
  using Params = typename Spec::Params;
  static constexpr int sums = Before::sums + (Last::sums ? 1 : 0);

  RT_FN explicit Then(const Params& params) : before_(params), last_(params) {}

  RT_FN void start(RowIndex row) {
    before_.start(row);
    last_.start(row);
    if constexpr (Last::sums) {
      last_.measure([&](i64 column, int count) RT_INLINE { return before_.at(column, count, writes_in_sum); },
                    [&](i64 column, int count) RT_INLINE { return before_.again(column, count); });
    }
  }

  RT_FN auto at(i64 column, int count, bool writes) const {
    if constexpr (Last::sums && writes_in_sum) {
      return last_.apply(before_.again(column, count), inputs(), {column, count, writes});
    } else {
      return last_.apply(before_.at(column, count, writes), inputs(), {column, count, writes});
    }
  }

  /// The same values once they have been written.
  RT_FN auto again(i64 column, int count) const {
    if constexpr (Last::keeps) {
      return last_.kept(column, count);
    } else {
      return last_.apply(before_.again(column, count), inputs(), {column, count, false});
    }
  }

  RT_FN const auto& inputs() const { return before_.inputs(); }

 private:
  /// The stages before a sum do their writing in its pass, unless what they write is too coarse to be read back.
  static constexpr bool writes_in_sum = !Spec::has_wide_sum;

  Before before_;
  Last last_;
};

}  // namespace rt::builtin

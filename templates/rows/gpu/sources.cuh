// The first stage of a row kernel. A source reads a lane's columns of its inputs, and ends with a row that is rounded
// to their type, just as a kernel of its own would have stored it. That is why fusing changes no bit.
//
// Making one touches no memory. `start(params)` sends for the first rows, and then each row is a `read(params, writes)`
// and a `widen_into(values)`. `writes` is false where the row is only passed over.
#pragma once

#include "rows/activation.h"
#include "rows/gpu/fetch.cuh"
#include "rows/gpu/reduce.cuh"

namespace rt::builtin {

/// x as it is, straight from memory. Its runs may be shorter than a Vector, so it widens them as it reads.
template <typename Spec>
class PlainSource {
  using T = typename Spec::In;
  using Place = Columns<Spec, Side::in>;

 public:
  RT_FN PlainSource(const RowParams& params, const Tile& tile, Shared /*ring*/)
      : columns_(tile), next_(tile.start<const T>(params.inputs[0], columns_.first)), rows_left_(tile.rows) {}

  RT_FN void start(const RowParams& /*params*/) {}

  /// Beyond the last row it gives that one again.
  RT_FN void read(const RowParams& params, bool /*writes*/) {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Place::piece)
      load_run<Place::piece>(next_ + columns_.readable(i), row_ + i);
    if (--rows_left_ > 0) next_ += params.inputs[0].trip_stride;
  }

  RT_FN void widen_into(f32 (&values)[Spec::elements]) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i) values[i] = row_[i];
  }

 private:
  Place columns_;
  const T* next_;
  int rows_left_;
  f32 row_[Spec::elements];
};

/// What the other sources share: their inputs arrive packed, and the result takes the place of the first.
template <typename Spec, int inputs>
class PackedSource {
 public:
  RT_FN PackedSource(const RowParams& params, const Tile& tile, Shared ring) : fetch_(params, tile, ring) {}

  RT_FN void start(const RowParams& params) { fetch_.start(params); }
  RT_FN void read(const RowParams& params, bool /*writes*/) { fetch_.take(params, rows_); }
  RT_FN void widen_into(f32 (&values)[Spec::elements]) const { rows_[0].widen_into(values); }

 protected:
  using T = typename Spec::In;
  using Row = PackedRow<Spec, T>;

  Fetch<Spec, inputs> fetch_;
  Row rows_[inputs];
};

/// T(T(act(gate)) * up)
template <typename Spec>
class GatedSource : public PackedSource<Spec, 2> {
  using Base = PackedSource<Spec, 2>;
  using typename Base::Row;
  using typename Base::T;

 public:
  using Base::Base;

  RT_FN void read(const RowParams& params, bool writes) {
    Base::read(params, writes);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      Vector& gate = this->rows_[0].vectors[v];
      Vector up = this->rows_[1].vectors[v];
      if constexpr (Spec::clamps) {
        const Vector limit = packed::splat<T>(params.clamp);
        gate = packed::at_most<T>(gate, limit);
        up = packed::at_least<T>(packed::at_most<T>(up, limit), packed::splat<T>(-params.clamp));
      }
      if constexpr (Spec::activation == Activation::swiglu_oai) up = packed::add<T>(up, packed::splat<T>(1));
      gate = packed::multiply<T>(activated(gate), up);
    }
  }

 private:
  RT_FN static Vector activated(const Vector& gate) {
    f32 values[Row::length];
    widen_vector<T>(gate, values);
#pragma unroll
    for (f32& value : values) value = activate<Spec::activation, T, Spec::approximates>(value);
    return narrow_to_vector<T>(values);
  }
};

/// h = T(x + residual), and then T(h * r * weight). Between `read` and `normalise`, the team adds up its `squares`.
template <typename Spec>
class NormSource : public PackedSource<Spec, Spec::has_residual ? 2 : 1> {
  using Base = PackedSource<Spec, Spec::has_residual ? 2 : 1>;
  using typename Base::Row;
  using typename Base::T;
  using W = typename Spec::Weight;

 public:
  RT_FN NormSource(const RowParams& params, const Tile& tile, Shared ring)
      : Base(params, tile, ring),
        tile_(tile),
        ring_(ring),
        columns_(tile),
        weight_(static_cast<const W*>(params.weight) + tile.column + columns_.first),
        residual_out_(tile.start<T>(params.residual_out, columns_.anchor(tile))),
        normed_(tile.start<T>(params.normed, columns_.anchor(tile))) {}

  RT_FN void start(const RowParams& params) {
    if constexpr (Spec::weights_early) weights_.read(weight_, columns_);
    Base::start(params);
  }

  RT_FN void read(const RowParams& params, bool writes) {
    Base::read(params, writes);
    if constexpr (Spec::has_residual) {
#pragma unroll
      for (int v = 0; v < Row::count; ++v) h().vectors[v] = packed::add<T>(h().vectors[v], this->rows_[1].vectors[v]);
      write_h(residual_out_, writes);
      residual_out_ += params.residual_out.trip_stride;
    }
  }

  /// The sum over the lane's segment. Its tree takes a lane's neighbouring columns first, then the lanes, and last the
  /// lane's stretches, because that is the order of their columns.
  RT_FN f32 squares() {
    constexpr int stretch = SegmentOf<Spec>::stretch;
    f32 sums[Spec::elements / stretch];
#pragma unroll
    for (int first = 0; first < Spec::elements; first += stretch) {
      f32 of_vectors[stretch / Row::length];
#pragma unroll
      for (int i = first; i < first + stretch; i += Row::length)
        of_vectors[(i - first) / Row::length] = vector_squares(i);
      sums[first / stretch] = sum_across_lanes<1, Spec::lanes>(pairwise_sum(of_vectors));
    }
    return pairwise_sum(sums);
  }

  RT_FN void normalise(const RowParams& params, f32 row_squares, bool writes) {
    if constexpr (!Spec::weights_early) weights_.read(weight_, columns_);
    const f32 r = 1 / square_root(row_squares / static_cast<f32>(RowSizes<Spec>::n(params)) + params.eps);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
      widen_vector<T>(h().vectors[v], values);
#pragma unroll
      for (f32& value : values) value *= r;
      if constexpr (Spec::round_before_weight) widen_vector<T>(narrow_to_vector<T>(values), values);
#pragma unroll
      for (int i = 0; i < Row::length; ++i) values[i] *= weights_[v * Row::length + i] + params.weight_offset;
      h().vectors[v] = narrow_to_vector<T>(values);
    }
    if constexpr (Spec::keeps_normed) {
      write_h(normed_, writes);
      normed_ += params.normed.trip_stride;
    }
  }

 private:
  RT_FN Row& h() { return this->rows_[0]; }

  RT_FN void write_h(T* to, bool wanted) {
    if constexpr (Spec::windowed) {
      Window<Spec, T>(tile_, ring_).write(h(), to, wanted);
    } else {
      h().write(to, columns_, wanted);
    }
  }

  /// Columns beyond the end are cleared. So are the signs, which makes these other values than `normalise` widens: the
  /// compiler would keep those in twice the registers meanwhile. It would see through a constant mask.
  RT_FN f32 vector_squares(int first) {
    constexpr u32 unsigned_bits = sizeof(T) == 2 ? 0x7fff7fff : f32_magnitude;
    const u32 mask = Spec::spans_are_full ? kept(unsigned_bits) : columns_.has(first) ? unsigned_bits : 0;
    Vector magnitudes = h().vectors[first / Row::length];
#pragma unroll
    for (u32& word : magnitudes.word) word &= mask;
    f32 values[Row::length];
    widen_vector<T>(magnitudes, values);
#pragma unroll
    for (f32& value : values) value *= value;
    return pairwise_sum(values);
  }

  const Tile& tile_;
  Shared ring_;
  Columns<Spec, Side::in> columns_;
  const W* weight_;
  T* residual_out_;
  T* normed_;
  PackedRow<Spec, W> weights_;
};

template <typename Spec>
using Source =
    Conditional<Spec::source == SourceKind::plain,
                Conditional<(Spec::rows_ahead > 0 || Spec::windowed), PackedSource<Spec, 1>, PlainSource<Spec>>,
                Conditional<Spec::source == SourceKind::norm, NormSource<Spec>, GatedSource<Spec>>>;

}  // namespace rt::builtin

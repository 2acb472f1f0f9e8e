// rms_norm on a GPU: T(v * r * weight), where r follows from the sum of the squares of the whole row.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/rms_norm.h"

namespace rt::builtin {

template <typename Spec>
class RmsNorm : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::T;
  using W = typename Spec::Weight;

 public:
  static constexpr bool sums = true;

  RT_FN RmsNorm(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared),
        columns_(tile),
        weight_(static_cast<const W*>(params.rms_norm.weight) + tile.column + columns_.first) {}

  RT_FN void prefetch() const { prefetch_columns(weight_, columns_); }

  RT_FN void start() {
    if constexpr (Spec::weights_early) weights_.read(weight_, columns_);
  }

  /// The sum over the lane's segment. Its tree takes a lane's neighbouring columns first, then the lanes, and last the
  /// lane's stretches, because that is the order of their columns.
  RT_FN f32 terms(const Row& row) const {
    constexpr int stretch = SegmentOf<Spec>::stretch;
    f32 sums[Spec::elements / stretch];
#pragma unroll
    for (int first = 0; first < Spec::elements; first += stretch) {
      f32 of_vectors[stretch / Row::length];
#pragma unroll
      for (int i = first; i < first + stretch; i += Row::length)
        of_vectors[(i - first) / Row::length] = vector_squares(row, i);
      sums[first / stretch] = sum_across_lanes<1, Spec::lanes>(pairwise_sum(of_vectors));
    }
    return pairwise_sum(sums);
  }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step /*step*/, f32 row_squares) {
    if constexpr (!Spec::weights_early) weights_.read(weight_, columns_);
    const f32 r = 1 / square_root(row_squares / static_cast<f32>(RowSizes<Spec>::n(params.walk)) + params.rms_norm.eps);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
      widen_vector<T>(rows[0].vectors[v], values);
#pragma unroll
      for (f32& value : values) value *= r;
      if constexpr (Spec::round_before_weight) widen_vector<T>(narrow_to_vector<T>(values), values);
#pragma unroll
      for (int i = 0; i < Row::length; ++i) values[i] *= weights_[v * Row::length + i] + params.rms_norm.weight_offset;
      rows[0].vectors[v] = narrow_to_vector<T>(values);
    }
  }

 private:
  /// Columns beyond the end are cleared. So are the signs, which makes these other values than `apply` widens: the
  /// compiler would keep those in twice the registers meanwhile. It would see through a constant mask.
  RT_FN f32 vector_squares(const Row& row, int first) const {
    constexpr u32 unsigned_bits = sizeof(T) == 2 ? 0x7fff7fff : f32_magnitude;
    const u32 mask = Spec::spans_are_full ? kept(unsigned_bits) : columns_.has(first) ? unsigned_bits : 0;
    Vector magnitudes = row.vectors[first / Row::length];
#pragma unroll
    for (u32& word : magnitudes.word) word &= mask;
    f32 values[Row::length];
    widen_vector<T>(magnitudes, values);
#pragma unroll
    for (f32& value : values) value *= value;
    return pairwise_sum(values);
  }

  Columns<Spec, Side::in> columns_;
  const W* weight_;
  PackedRow<Spec, W> weights_;
};

}  // namespace rt::builtin

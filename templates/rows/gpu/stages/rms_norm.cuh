// rms_norm on a GPU: T(v * r * weight), where r follows from the sum of the squares of the whole row.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/stages/rms_norm.h"

namespace rt::builtin {

/// A recipe may have two, so each has a Spec of its `Own`.
template <typename Spec, typename Own>
class RmsNorm : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::Rows;
  using typename Base::T;

 public:
  static constexpr int sums = 1;

  RT_FN RmsNorm(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), columns_(tile), weight_(Own::of(params).weight, tile) {}

  RT_FN void prefetch() const { weight_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { weight_.start(); }
  RT_FN void prepare(const Params& params, Step step) { weight_.prepare(Own::of(params).weight, step); }

  RT_FN f32 terms(const Params& /*params*/, const Rows& rows) const {
    if constexpr (keeps_widened || Own::takes_wide_sum || (!Spec::aligned && !Own::ends_in_zeros)) {
      return sum_of_terms<Spec, Own::takes_wide_sum>(rows, columns_, [](f32 value) { return value * value; });
    } else {
      return sum_over_segment<Spec>([&](int v) { return vector_squares(rows[0], v); });
    }
  }

  RT_FN void apply(const Params& params, Rows& rows, Step /*step*/, f32 row_squares) {
    const auto& own = Own::of(params);
    weight_.need();
    const f32 r = inverse_root_of_mean<Spec>(row_squares, params.walk, own.eps);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
      rows.template widen<Own::takes_wide_sum>(v, values);
#pragma unroll
      for (f32& value : values) value *= r;
      if constexpr (Own::round_before_weight) widen_vector<T>(narrow_to_vector<T>(values), values);
#pragma unroll
      for (int i = 0; i < Row::length && Own::Weight::exists; ++i)
        values[i] *= weight_[v * Row::length + i] + own.weight_offset;
      rows[0].vectors[v] = narrow_to_vector<T>(values);
    }
  }

 private:
  /// A few elements are widened once, for both the sum and the result.
  static constexpr bool keeps_widened = Spec::aligned && Spec::elements <= 16;

  /// A Vector beyond the end is cleared. So are the signs, which makes these other values than `apply` widens: the
  /// compiler would keep those in twice the registers meanwhile. It would see through a constant mask.
  RT_FN f32 vector_squares(const Row& row, int v) const {
    constexpr u32 unsigned_bits = sizeof(T) == 2 ? 0x7fff7fff : f32_magnitude;
    const u32 mask = Spec::spans_are_full ? kept(unsigned_bits) : columns_.has(v * Row::length) ? unsigned_bits : 0;
    Vector magnitudes = row.vectors[v];
#pragma unroll
    for (u32& word : magnitudes.word) word &= mask;
    f32 values[Row::length];
    widen_vector<T>(magnitudes, values);
#pragma unroll
    for (f32& value : values) value *= value;
    return pairwise_sum(values);
  }

  Columns<Spec, Side::in> columns_;
  Broadcast<Spec, typename Own::Weight, Own::weights_early> weight_;
};

}  // namespace rt::builtin

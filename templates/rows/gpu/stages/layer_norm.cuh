// layer_norm on a GPU: T((v - mean) * r * weight + bias), where r follows from the squares of the centred values.
#pragma once

#include "rows/gpu/chain.cuh"

namespace rt::builtin {

template <typename Spec>
class LayerNorm : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;
  using typename Base::Row;
  using typename Base::Rows;
  static constexpr bool takes_wide_sum = Spec::layer_norm_takes_wide_sum;

 public:
  static constexpr int sums = 2;

  RT_FN LayerNorm(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), columns_(tile), weight_(params.layer_weight, tile), bias_(params.bias, tile) {}

  RT_FN void prefetch() const { weight_.prefetch(), bias_.prefetch(); }
  RT_FN void start(const Params& /*params*/) { weight_.start(), bias_.start(); }

  RT_FN void prepare(const Params& params, Step step) {
    weight_.prepare(params.layer_weight, step);
    bias_.prepare(params.bias, step);
  }

  RT_FN f32 terms(const Params& /*params*/, const Rows& rows) const {
    return sum_of_terms<Spec, takes_wide_sum>(rows, columns_, [](f32 value) { return value; });
  }

  RT_FN f32 terms(const Params& params, Rows& rows, f32 sum) const {
    const f32 mean = mean_of(params, sum + 0);
    hide(rows);
    return sum_of_terms<Spec, takes_wide_sum>(rows, columns_,
                                              [&](f32 value) { return (value - mean) * (value - mean); });
  }

  RT_FN void apply(const Params& params, Rows& rows, Step /*step*/, f32 sum, f32 squares) {
    weight_.need();
    bias_.need();
    hide(rows);
    // Adding 0 gives a sum of zeros one sign, however many lanes had no column.
    const f32 mean = mean_of(params, sum + 0),
              r = inverse_root_of_mean<Spec>(squares, params.walk, params.layer_norm_eps);
#pragma unroll
    for (int v = 0; v < Row::count; ++v) {
      f32 values[Row::length];
      rows.template widen<takes_wide_sum>(v, values);
#pragma unroll
      for (int i = 0; i < Row::length; ++i) {
        values[i] = (values[i] - mean) * r;
        if constexpr (Spec::LayerWeight::exists) values[i] *= weight_[v * Row::length + i];
        if constexpr (Spec::Bias::exists) values[i] += bias_[v * Row::length + i];
      }
      rows[0].vectors[v] = narrow_to_vector<typename Base::T>(values);
    }
  }

 private:
  RT_FN static f32 mean_of(const Params& params, f32 total) {
    return total / static_cast<f32>(RowSizes<Spec>::n(params.walk));
  }

  /// A lane with many elements widens them again in each pass. The compiler would keep them, in twice the registers.
  RT_FN static void hide(Rows& rows) {
#pragma unroll
    for (int at = 0; at < 4 * Row::count && Spec::elements > 16; ++at)
      rows[0].vectors[at / 4].word[at % 4] = kept(rows[0].vectors[at / 4].word[at % 4]);
  }

  Columns<Spec, Side::in> columns_;
  Broadcast<Spec, typename Spec::LayerWeight> weight_;
  Broadcast<Spec, typename Spec::Bias> bias_;
};

}  // namespace rt::builtin

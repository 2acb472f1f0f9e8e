// layer_norm on the CPU: T((v - mean) * r * weight + bias), where r follows from the squares of the centred values.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/cpu/sum.h"

namespace rt::builtin {

template <typename Spec>
class LayerNorm : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  static constexpr bool sums = true;

  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    weight_.start(this->params_.layer_weight, row);
    bias_.start(this->params_.bias, row);
  }

  template <typename Read, typename ReadAgain>
  RT_FN void measure(const Read& read, const ReadAgain& read_again) {
    const i64 n = this->params_.walk.n;
    mean_ = RowSum<T>::of(n, [&](i64 column, int count) RT_INLINE { return as_pair<T>(read(column, count)); }) /
            static_cast<f32>(n);
    const f32 squares = RowSum<T>::of(n, [&](i64 column, int count) RT_INLINE {
      const Pair centred = as_pair<T>(read_again(column, count)) - mean_;
      return centred * centred;
    });
    r_ = 1 / square_root(squares / static_cast<f32>(n) + this->params_.layer_norm_eps);
  }

  template <typename Values>
  RT_FN Packed<T> apply(Values values, const Inputs<Spec>& /*inputs*/, Place place) const {
    Pair unit = (as_pair<T>(values) - mean_) * r_;
    if constexpr (Spec::LayerWeight::exists) unit *= weight_.at(place.column, place.count);
    if constexpr (Spec::Bias::exists) unit += bias_.at(place.column, place.count);
    return pack<T>(unit);
  }

 private:
  Broadcast<Spec, typename Spec::LayerWeight> weight_;
  Broadcast<Spec, typename Spec::Bias> bias_;
  f32 mean_ = 0;
  f32 r_ = 0;
};

}  // namespace rt::builtin

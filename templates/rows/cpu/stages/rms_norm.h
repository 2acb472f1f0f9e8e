// rms_norm on the CPU: T(v * r * weight), where r follows from the sum of the squares of the whole row.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/cpu/sum.h"
#include "rows/stages/rms_norm.h"

namespace rt::builtin {

/// A recipe may have two, so each has a Spec of its `Own`.
template <typename Spec, typename Own>
class RmsNorm : public Stage<Spec> {
  using T = typename Spec::In;
  using Weight = typename Own::Weight;

 public:
  static constexpr bool sums = true;

  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) { weight_.start(Own::of(this->params_).weight, row); }

  template <typename Read, typename ReadAgain>
  RT_FN void measure(const Read& read, const ReadAgain& /*read_again*/) {
    const i64 n = this->params_.walk.n;
    const f32 squares = RowSum<T>::of(n, [&](i64 column, int count) RT_INLINE {
      const Pair values = as_pair<T>(read(column, count));
      return values * values;
    });
    r_ = 1 / square_root(squares / static_cast<f32>(n) + Own::of(this->params_).eps);
  }

  template <typename Values>
  RT_FN Packed<T> apply(Values values, const Inputs<Spec>& /*inputs*/, Place place) const {
    Pair unit = as_pair<T>(values) * r_;
    if constexpr (Own::round_before_weight) unit = is_same<Values, Pair> ? unpack<T>(pack<T>(unit)) : round_to<T>(unit);
    if constexpr (Weight::exists) unit *= weight_.at(place.column, place.count) + Own::of(this->params_).weight_offset;
    constexpr bool has_only_own_nans = is_same<typename Weight::Type, T> && !is_same<Values, Pair>;
    return !may_be_output<Spec> && has_only_own_nans ? pack_any_nan<T>(unit) : pack<T>(unit);
  }

 private:
  Broadcast<Spec, Weight> weight_;
  f32 r_ = 0;
};

}  // namespace rt::builtin

// rms_norm on the CPU: T(v * r * weight), where r follows from the sum of the squares of the whole row.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/cpu/sum.h"
#include "rows/stages/rms_norm.h"

namespace rt::builtin {

template <typename Spec>
class RmsNorm : public Stage<Spec> {
  using T = typename Spec::In;
  using W = typename Spec::Weight;

 public:
  static constexpr bool sums = true;

  using Stage<Spec>::Stage;

  template <typename Read>
  RT_FN void measure(const Read& read) {
    const i64 n = this->params_.walk.n;
    const f32 squares = SumOfSquares<T>::of(n, [&](i64 column, int count) RT_INLINE {
      const Packed<T> values = read(column, count);
      return count == pair_lanes ? values : load_packed(reinterpret_cast<const T*>(&values), count);
    });
    r_ = 1 / square_root(squares / static_cast<f32>(n) + this->params_.rms_norm.eps);
  }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& /*inputs*/, Place place) const {
    const RmsNormParams& own = this->params_.rms_norm;
    Pair unit = unpack<T>(values) * r_;
    if constexpr (Spec::round_before_weight) unit = round_to<T>(unit);
    const Pair weights = load_unpacked<T>(static_cast<const W*>(own.weight) + place.column, place.count);
    const Pair weighted = unit * (weights + own.weight_offset);
    return !may_be_output<Spec> && is_same<W, T> ? pack_any_nan<T>(weighted) : pack<T>(weighted);
  }

 private:
  f32 r_ = 0;
};

}  // namespace rt::builtin

// add_residual on the CPU: T(v + residual), which also goes to residual_out.
#pragma once

#include "rows/cpu/chain.h"

namespace rt::builtin {

template <typename Spec>
class AddResidual : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  static constexpr bool keeps = true;

  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) { sums_ = row.in<T>(this->params_.add_residual); }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& inputs, Place place) const {
    const T* const residual = inputs.row(Spec::residual_input) + place.column;
    const Packed<T> sums = pack<T>(unpack<T>(values) + load_unpacked<T>(residual, place.count));
    if (place.writes) store_first(sums_ + place.column, sums, place.count);
    return sums;
  }

  RT_FN Packed<T> kept(i64 column, int count) const { return load_packed(sums_ + column, count); }

 private:
  T* sums_ = nullptr;
};

}  // namespace rt::builtin

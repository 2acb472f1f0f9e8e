// modulate on the CPU: T(T(v * T(1 + mod_scale)) + mod_shift).
#pragma once

#include "rows/cpu/chain.h"

namespace rt::builtin {

template <typename Spec>
class Modulate : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    scale_.start(this->params_.mod_scale, row);
    shift_.start(this->params_.mod_shift, row);
  }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& /*inputs*/, Place place) const {
    const Pair factor = round_to<T>(scale_.at(place.column, place.count) + 1);
    return pack<T>(round_to<T>(unpack<T>(values) * factor) + shift_.at(place.column, place.count));
  }

 private:
  Broadcast<Spec, typename Spec::ModScale> scale_;
  Broadcast<Spec, typename Spec::ModShift> shift_;
};

}  // namespace rt::builtin

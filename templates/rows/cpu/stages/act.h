// act on the CPU: T(act(T(v + act_bias))).
#pragma once

#include "rows/cpu/activation.h"
#include "rows/cpu/chain.h"

namespace rt::builtin {

template <typename Spec>
class Act : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) { bias_.start(this->params_.act_bias, row); }

  RT_FN Packed<T> apply(Packed<T> values, const Inputs<Spec>& /*inputs*/, Place place) const {
    if constexpr (Spec::ActBias::exists) values = pack<T>(unpack<T>(values) + bias_.at(place.column, place.count));
    T sums[pair_lanes];
    store(+sums, values);
    return pack<T>(activation_.of(sums, pair_lanes));
  }

 private:
  Broadcast<Spec, typename Spec::ActBias> bias_;
  CpuActivation<Spec::Ungated::activation, T> activation_;
};

}  // namespace rt::builtin

// add_residual on the CPU: T(T(v * residual_gate) + residual), which also goes to residual_out.
#pragma once

#include "rows/cpu/chain.h"

namespace rt::builtin {

template <typename Spec>
class AddResidual : public Stage<Spec> {
  using T = typename Spec::In;
  using Gate = typename Spec::ResidualGate;
  using Wide = typename Spec::WideResidual;  // An f32 residual of 16-bit rows, which is none of the inputs.
  using Sum = Conditional<Wide::exists, f32, T>;

 public:
  static constexpr bool keeps = !Spec::has_wide_sum;

  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    sums_ = row.in<Sum>(this->params_.residual_out);
    if constexpr (Gate::exists) gate_.start(this->params_.residual_gate, row);
    if constexpr (Wide::exists) wide_.start(this->params_.residual, row);
  }

  RT_FN auto apply(Packed<T> values, const Inputs<Spec>& inputs, Place place) const {
    const auto [column, count, writes] = place;
    const Pair gated = Gate::exists ? round_to<T>(unpack<T>(values) * gate_.at(column, count)) : unpack<T>(values);
    const Pair sums = gated + (Wide::exists ? wide_.at(column, count)
                                            : load_unpacked<T>(inputs.row(Spec::residual_input) + column, count));
    if constexpr (Wide::exists) {
      if (writes) store_first(sums_ + column, narrow_pair<f32>(in_column_order<T>(sums)), count);
    } else {
      if (writes) store_first(sums_ + column, pack<T>(sums), count);
    }
    if constexpr (Spec::norm_follows_wide_sum) {
      return sums;
    } else {
      return pack<T>(sums);
    }
  }

  RT_FN Packed<T> kept(i64 column, int count) const { return load_packed(sums_ + column, count); }

 private:
  Sum* sums_ = nullptr;
  Broadcast<Spec, Gate> gate_;
  Broadcast<Spec, Wide> wide_;
};

}  // namespace rt::builtin

// combine on the CPU: T(T(factor * the weighted sum of a token's rows) + shared).
#pragma once

#include "rows/cpu/chain.h"
#include "rows/indices.h"
#include "rows/stages/gather.h"

namespace rt::builtin {

template <typename Spec>
class CombineTerms : public Stage<Spec> {
  using T = typename Spec::In;
  using W = typename Spec::ExpertWeight;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    const CombineParams& own = this->params_.combine;
    const Indices& rows = own.gather.rows;
    present_ = 0;
    for (int j = 0; j < Spec::terms; ++j) {
      const Index index = Spec::combines_by_index ? Index(rows, rows.tensor.offset(row.token, row.head) + j) : Index(j);
      if (!index.has_row(rows)) continue;
      if constexpr (!is_same<W, None>) weights_[present_] = widen(row.in<const W>(own.weights)[j]);
      from_[present_++] = row.in<const T>(this->params_.inputs[0]) + index.row() * own.gather.row_stride;
    }
  }

  RT_FN Packed<T> apply(Packed<T> /*zeros*/, const Inputs<Spec>& inputs, Place place) const {
    Pair sums = 0;
    for (int j = 0; j < present_; ++j) {
      const Pair part = load_unpacked<T>(from_[j] + place.column, place.count);
      sums += is_same<W, None> ? part : part * weights_[j];
    }
    const Packed<T> result = pack<T>(sums * this->params_.combine.factor);
    if constexpr (Spec::shared_input == 0) return result;
    return pack<T>(unpack<T>(result) + load_unpacked<T>(inputs.row(Spec::shared_input) + place.column, place.count));
  }

 private:
  int present_ = 0;
  const T* from_[Spec::terms] = {};
  f32 weights_[Spec::terms] = {};
};

}  // namespace rt::builtin

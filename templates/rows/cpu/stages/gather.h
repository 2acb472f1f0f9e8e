// gather on the CPU: the row of x that an index names. The host has refused any that is too large.
#pragma once

#include "rows/cpu/chain.h"
#include "rows/indices.h"
#include "rows/stages/gather.h"

namespace rt::builtin {

template <typename Spec>
class Gather : public Stage<Spec> {
  using T = typename Spec::In;

 public:
  using Stage<Spec>::Stage;

  RT_FN void start(RowIndex row) {
    const GatherParams& own = this->params_.gather;
    const Index index(own.rows, own.rows.tensor.offset(row.token, row.head));
    from_ = index.has_row(own.rows) ? row.in<const T>(this->params_.inputs[0]) + index.row() * own.row_stride : nullptr;
  }

  RT_FN Packed<T> apply(Packed<T> zeros, const Inputs<Spec>& /*inputs*/, Place place) const {
    return from_ != nullptr ? load_packed(from_ + place.column, place.count) : zeros;
  }

 private:
  const T* from_ = nullptr;
};

}  // namespace rt::builtin

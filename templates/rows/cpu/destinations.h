// Where a sink on the CPU writes a row: to its own place, or if it has `copies`, to that many slots.
#pragma once

#include "rows/cpu/pairs.h"
#include "rows/cpu/row.h"
#include "rows/indices.h"

namespace rt::builtin {

template <int copies>
class Destinations {
 public:
  struct One {
    Slot slot{};
    i64 shift = 0;         // Of the row,
    i64 scales_shift = 0;  // and of its scales.
  };

  RT_FN void read(const ScatterParams& params, RowIndex row) {
    Targets<copies> targets;
    targets.read(params, row.token, row.head);
    count_ = 0;
    targets.for_each(params, [&](bool exists, Slot slot) RT_INLINE {
      if (exists) all_[count_++] = {slot, params.rows.offset(slot), params.scales.offset(slot)};
    });
  }

  RT_FN const One* begin() const { return all_; }
  RT_FN const One* end() const { return all_ + (copies == 0 ? 1 : count_); }

 private:
  One all_[max(copies, 1)];
  int count_ = 0;
};

}  // namespace rt::builtin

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
    count_ = 0;
    for (int copy = 0; copy < copies; ++copy) {
      const Index index = read_slot(params, row.token, row.head, copy);
      const Slot slot = slot_of(params, index);
      if (index.has_row(params.slots)) all_[count_++] = {slot, params.rows.offset(slot), params.scales.offset(slot)};
    }
  }

  RT_FN const One* begin() const { return all_; }
  RT_FN const One* end() const { return all_ + (copies == 0 ? 1 : count_); }

 private:
  One all_[max(copies, 1)];
  int count_ = 0;
};

}  // namespace rt::builtin

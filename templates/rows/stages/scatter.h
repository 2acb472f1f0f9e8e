// A sink that writes each row to a slot, or to several. What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

struct Slot {
  u32 number;
  u32 page;
};

struct SlotStrides {
  i64 slot;
  i64 page;  // What is added for each page, beyond the strides of its slots.

  RT_FN i64 offset(Slot at) const { return at.number * slot + at.page * page; }
};

/// The sink's own RowTensors have strides only for the heads.
struct ScatterParams {
  Indices slots;
  i64 slots_end;  // The offset in `slots` from which a padded batch's rows have none.
  Divisor page;
  SlotStrides rows;
  SlotStrides scales;
};

}  // namespace rt::builtin

// A sink that writes each row to a slot, or to several. What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

struct Slot {
  u32 number;
  u32 page;
  u32 place;  // In the page.
};

struct SlotStrides {
  i64 page;
  i64 place;

  RT_FN i64 offset(Slot slot) const { return slot.page * page + slot.place * place; }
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

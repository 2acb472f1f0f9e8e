// Reading indices, on a GPU or the CPU. A negative one means no row, and one that is too large never reaches memory.
#pragma once

#include "rows/stages/scatter.h"

namespace rt::builtin {

RT_FN i64 load_index(const void* indices, bool is_wide, i64 at) {
  return is_wide ? load<i64>(static_cast<const i64*>(indices) + at) : load<i32>(static_cast<const i32*>(indices) + at);
}

struct Index {
  Index() = default;
  RT_FN Index(const Indices& indices, i64 at) : value(load_index(indices.tensor.data, indices.is_wide, at)) {}

  RT_FN bool has_row(const Indices& indices) const { return static_cast<u64>(value) < static_cast<u64>(indices.limit); }
  RT_FN bool is_bad(const Indices& indices) const { return value >= indices.limit; }

  /// What an element of a missing row reads as, in every 16 or 32 bits of a word: zero, or NaN if the index is bad.
  RT_FN u32 missing_bits() const { return value < 0 ? 0 : 0x7fff7fff; }

  i64 value = -1;
};

/// The slots that a sink writes one row to.
template <int copies>
class Targets {
 public:
  RT_FN void read(const ScatterParams& params, i64 token, u32 head) {
    const i64 first = params.slots.tensor.offset(token, head);
#pragma unroll
    for (int copy = 0; copy < copies; ++copy)
      slots_[copy] = first < params.slots_end ? Index(params.slots, first + copy) : Index();
  }

  template <typename SlotOf>
  RT_FN void take(const SlotOf& slot_of) {
#pragma unroll
    for (int copy = 0; copy < copies; ++copy) slots_[copy].value = slot_of(copy);
  }

  /// Calls `visit(exists, slot)`.
  template <typename Visit>
  RT_FN void for_each(const ScatterParams& params, const Visit& visit) const {
#pragma unroll
    for (const Index& slot : slots_) {
      const auto number = static_cast<u32>(slot.value);
      const auto [page, place] = divide(number, params.page);
      visit(slot.has_row(params.slots), Slot{number, static_cast<u32>(page), static_cast<u32>(place)});
    }
  }

  RT_FN const auto& slots() const { return slots_; }

 private:
  Index slots_[copies];
};

/// The first of `count` rising values that is above `value`, or else the last.
template <typename At>
RT_FN u32 first_above(i64 value, u32 count, const At& at) {
  u32 low = 0;
#pragma unroll 1
  for (u32 high = count - 1; low < high;) {
    const u32 middle = (low + high) / 2;
    if (at(middle) > value) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace rt::builtin

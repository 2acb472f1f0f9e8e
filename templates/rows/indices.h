// Reading indices, on a GPU or the CPU. A negative one means no row, and one that is too large never reaches memory.
#pragma once

#include "rows/stages/scatter.h"

namespace rt::builtin {

RT_FN i64 load_index(const void* indices, bool is_wide, i64 at) {
  return is_wide ? load<i64>(static_cast<const i64*>(indices) + at) : load<i32>(static_cast<const i32*>(indices) + at);
}

/// An index's first and last words, which are the same if it is an i32. So reading one takes no branch, and nothing
/// waits for it until it is used.
class Index {
 public:
  Index() = default;
  RT_FN explicit Index(i32 known) : low_(known), high_(known >> 31) {}

  RT_FN Index(const Indices& indices, i64 at) {
    const u8* const from = static_cast<const u8*>(indices.tensor.data) + at * indices.bytes;
    low_ = load<u32>(from);
    high_ = load<i32>(from + (indices.bytes - sizeof(i32)));
  }

  RT_FN bool has_row(const Indices& indices) const {
    return low_ < indices.limit && (high_ & (indices.bytes == sizeof(i64) ? ~0 : 0)) == 0;
  }
  RT_FN bool is_bad(const Indices& indices) const { return high_ >= 0 && !has_row(indices); }

  /// If it has one.
  RT_FN u32 row() const { return low_; }

  /// Its row, or else -1 if it is negative, and -2 if it is bad.
  RT_FN i32 row_or_none(const Indices& indices) const {
    return has_row(indices) ? static_cast<i32>(low_) : high_ < 0 ? -1 : -2;
  }

  /// The value, limited to those that have a row.
  RT_FN u32 nearest_row(const Indices& indices) const {
    return has_row(indices) ? low_ : high_ < 0 ? 0 : indices.limit - 1;
  }

  /// What an element of a missing row reads as, in every 16 or 32 bits of a word: zero, or NaN if the index is bad.
  RT_FN u32 missing_bits() const { return high_ < 0 ? 0 : 0x7fff7fff; }

 private:
  u32 low_ = ~0U;
  i32 high_ = -1;
};

/// Number `copy` of the slots that a sink writes a row to.
RT_FN Index read_slot(const ScatterParams& params, i64 token, u32 head, u32 copy) {
  const i64 first = params.slots.tensor.offset(token, head);
  return first < params.slots_end ? Index(params.slots, first + copy) : Index();
}

RT_FN Slot slot_of(const ScatterParams& params, const Index& index) {
  return {index.row(), static_cast<u32>(divide_short(index.row(), params.page).quotient)};
}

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

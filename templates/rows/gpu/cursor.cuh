// The addresses of a team's rows. Nothing else in a kernel knows how one row follows another.
#pragma once

#include "rows/gpu/columns.cuh"

namespace rt::builtin {

/// The team's present row.
struct Step {
  int index;
  bool writes;  // False in a pass that only measures, and for a team that has no such row but keeps up with its warp.
};

/// The offset of the team's row number `step`.
RT_FN i64 row_offset(const RowTensor& tensor, const Tile& tile, int step) {
  return tensor.offset(tile.token, tile.head) + step * tensor.step_stride;
}

/// One column's address in each of those rows in turn.
template <typename T>
class Cursor {
 public:
  Cursor() = default;

  /// `offset` counts elements from the start of a row.
  RT_FN Cursor(const RowTensor& tensor, const Tile& tile, i64 offset)
      : at_(tensor.row<T>(tile.token, tile.head) + offset) {}

  RT_FN T* operator+(i64 offset) const { return at_ + offset; }
  RT_FN T* get() const { return at_; }
  RT_FN void next(const RowTensor& tensor) { at_ += tensor.step_stride; }

 private:
  T* at_;
};

}  // namespace rt::builtin

// Where a lane's results go, once the rotation has left them in its own order of columns.
#pragma once

#include "common/codes.h"
#include "rows/gpu/cursor.cuh"
#include "rows/gpu/window.cuh"

namespace rt::builtin {

template <typename Spec, typename Out>
class Output {
 public:
  using Place = Columns<Spec, Side::out>;

  /// The neighbouring elements that a lane stores at once.
  static constexpr int piece = Spec::windowed ? Spec::run : max(Place::piece, codes_in_byte<Out>);

  RT_FN Output(const RowTensor& tensor, const Tile& tile, Shared scratch)
      : tile(tile),
        scratch(scratch),
        columns(tile),
        to(tensor, tile, u64(tile.column + columns.anchor(tile)) / codes_in_byte<Out>) {}

  /// Stores the bytes of the lane's elements from `element` on. Those in a window wait there for `end_row`. `shift` is
  /// the offset of a slot.
  template <typename Bytes>
  RT_FN void put(int element, const Bytes& bytes, Step step, i64 shift) const {
    if constexpr (Spec::windowed) {
      Window<Spec, Out>(tile, scratch).template put<Side::out>(element, bytes);
    } else {
      store_if(step.writes && columns.has(element), to + shift + Place::offset(element) / codes_in_byte<Out>, bytes);
    }
  }

  RT_FN void end_row(const RowTensor& tensor, Step step) {
    if constexpr (Spec::windowed) Window<Spec, Out>(tile, scratch).flush(to.get(), step.writes);
    to.next(tensor);
  }

  const Tile& tile;
  Shared scratch;
  Place columns;
  Cursor<Out> to;
};

}  // namespace rt::builtin

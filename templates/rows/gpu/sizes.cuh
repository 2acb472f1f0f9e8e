// The sizes that follow from a row's length. They are constants in a sized kernel, whose Spec::n is not 0, and come
// with the launch in any other.
#pragma once

#include "common/gpu.cuh"
#include "rows/params.h"

namespace rt::builtin {

template <typename Spec>
struct RowSizes {
  static constexpr bool are_constant = Spec::n != 0;

  RT_FN static i64 n(const RowWalk& walk) { return are_constant ? Spec::n : walk.n; }
  RT_FN static i64 span(const RowWalk& walk) { return are_constant ? Spec::span : walk.span; }
  RT_FN static u64 spans(const RowWalk& walk) { return are_constant ? Spec::spans : walk.spans.value; }
  RT_FN static u32 threads() { return are_constant ? Spec::block_threads : block_threads(); }

  /// The row that a span is in, and its place there.
  template <typename Index>
  RT_FN static Division locate_span(const RowWalk& walk, Index index) {
    if constexpr (are_constant) {
      return {index / Spec::spans, index % Spec::spans};
    } else {
      return divide(index, walk.spans);
    }
  }

  /// How many columns the span that begins at `first` has.
  RT_FN static int columns_from(const RowWalk& walk, i64 first) {
    return static_cast<int>(Spec::spans_are_full ? Spec::span : min(n(walk) - first, span(walk)));
  }
};

}  // namespace rt::builtin

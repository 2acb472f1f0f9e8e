// Reading the two tensors of a copy as a few merged axes.
#pragma once

#include <algorithm>

#include "copy/params.h"
#include "ops/common.h"

namespace rtk {

/// By rising stride in the destination, with neighbours merged where both tensors allow it.
struct CopyAxes {
  static constexpr int max_rank = device::max_descriptor_rank;

  struct Axis {
    i64 size = 1;
    i64 src = 0;
    i64 dst = 0;
  };

  explicit CopyAxes(const Call& call);

  /// Dense takes in TMA's limits too, so that any dense call can go by it.
  Layout layout(const Call& call) const;

  /// Whether the tensors are contiguous along different axes, which makes the copy a batch of transposes.
  bool are_transposed() const {
    return along[0].dst == 1 && along[0].src != 1 && std::ranges::find(along, 1, &Axis::src) != along.end();
  }

  /// If so, the same call to one of the transposing ops. It has five axes if the batch's do not merge into one.
  Call as_transpose(const Op& transpose, const Call& call) const;

  std::array<Axis, max_rank> along{};
  int rank = 1;
};

}  // namespace rtk

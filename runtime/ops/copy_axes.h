// Reading the two tensors of a copy as a few merged axes.
#pragma once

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

  /// Whether the tensors are contiguous along different axes, and have at most one more: a batch of transposes.
  bool are_transposed() const {
    return rank <= 3 && along[0].dst == 1 && along[0].src != 1 && (along[1].src == 1 || along[2].src == 1);
  }

  /// If so, the same call to one of the transposing ops.
  Call as_transpose(const Op& transpose, const Call& call) const;

  std::array<Axis, max_rank> along{};
  int rank = 1;
};

}  // namespace rtk

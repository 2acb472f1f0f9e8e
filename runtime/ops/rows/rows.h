// The rows of a call: its leading axes, merged into the two that a kernel knows.
#pragma once

#include "ops/common.h"
#include "ops/rows/declarations.h"
#include "rows/params.h"

namespace rtk::rows {

inline i64 columns_of(const Tensor& tensor) { return tensor.shape[tensor.rank() - 1]; }
inline i64 column_stride(const Tensor& tensor) { return tensor.given() ? tensor.strides[tensor.rank() - 1] : 0; }

inline std::string_view name_of(const Call& call, TensorAt tensor) { return call.options.op->operands[tensor.at].name; }

/// Whether the axis `outer` carries on where `inner` ends.
inline bool merge_in(const Tensor& tensor, int outer, int inner) {
  return !tensor.given() || tensor.strides[outer] == tensor.strides[inner] * tensor.shape[inner];
}

/// The same for a tensor that has these strides along the axes of x.
inline bool merge_in(const Dims& strides, const Tensor& x, int outer, int inner) {
  return strides[outer] == strides[inner] * x.shape[inner];
}

/// A call as its caller made it. Where rows are read by index, stages see a view of it, whose x has the shape of those
/// rows, and strides only along the axes that are not indexed.
inline const Call& as_made(const Call& view) {
  return *(view.extra != nullptr ? static_cast<const Call*>(view.extra) : &view);
}

/// The product of the axes from `first` up to `end`. It wraps for an absurd shape, which is refused elsewhere.
inline i64 count_along(const Dims& shape, int first, int end) {
  u64 count = 1;
  for (int axis = first; axis < end; ++axis) count *= static_cast<u64>(shape[axis]);
  return static_cast<i64>(count);
}

inline i64 count_rows(const Tensor& x) { return count_along(x.shape, 0, x.rank() - 1); }

/// Refuses an x with no axes.
const Tensor& rows_in(const Call& call, TensorAt x);

/// Contiguous, for an output that is yet to be allocated.
rt::TensorLayout layout_like(const Tensor& x, DType dtype);

class Rows {
 public:
  /// `keeps_apart(outer, inner)` gives a tensor other than x in which those axes
  /// do not merge, if there is one.
  template <typename KeepsApart>
  Rows(const Call& call, const Declarations& declared, const KeepsApart& keeps_apart)
      : n_(columns_of(declared.x.of(call))), is_counted_(declared.counts.of(call).given()) {
    const TensorAt x_at = declared.x;
    const Tensor& x = x_at.of(call);
    if (is_counted_) {
      heads_ = {x.shape[0], 0};
      tokens_ = {x.shape[1], 1};
      return;
    }
    const bool has_rows = count_rows(x) != 0;
    Merged* current = &tokens_;
    for (int axis = 0; axis < x.rank() - 1; ++axis) {
      if (x.shape[axis] == 1) continue;
      if (current->innermost >= 0 && has_rows) {
        const TensorAt apart = merge_in(x, current->innermost, axis) ? keeps_apart(current->innermost, axis) : x_at;
        if (apart.at >= 0 && current == &heads_) refuse_third_axis(call, x, apart);
        if (apart.at >= 0) current = &heads_;
      }
      *current = {current->size * x.shape[axis], axis};
    }
  }

  /// Sets the problem's sizes.
  template <typename KeepsApart>
  static void describe(const Call& call, const Declarations& declared, const KeepsApart& keeps_apart,
                       Problem& problem) {
    const Tensor& x = declared.x.of(call);
    declared.m.set(problem, x.rank() == 2 ? x.shape[0] : 0);
    if (x.rank() == 2 || !has_elements_to_write(call)) return declared.heads.set(problem, 1);
    const Rows rows(call, declared, keeps_apart);
    declared.m.set(problem, rows.tokens_.size);
    declared.heads.set(problem, rows.heads_.size);
  }

  /// With its sizes set. Teams go down the tokens, so the longer of the two axes becomes those. But
  /// the experts of counted rows are always the heads.
  device::RowWalk start_walk() {
    if (heads_.size > tokens_.size && !is_counted_) std::swap(heads_, tokens_);
    device::RowWalk walk{};
    walk.n = n_;
    walk.tokens = heads_.size != 0 ? tokens_.size : 0;
    walk.heads = divisor(std::max<i64>(heads_.size, 1));
    return walk;
  }

  /// Once the rows have been shared out.
  void follow(const device::RowTeams& teams, const device::RowWalk& walk) {
    step_ = walk.steps > 1 ? teams.walkers : 0;
  }

  i64 n() const { return n_; }

  device::RowTensor of(const Tensor& tensor) const {
    return tensor.given() ? of(tensor.data, tensor.strides) : device::RowTensor{};
  }
  device::RowTensor of(void* data, const Dims& strides) const {
    return {data, tokens_.stride_in(strides), heads_.stride_in(strides), step_ * tokens_.stride_in(strides)};
  }

  /// What becomes of an index that is too large. The host looks for one before the CPU runs, and a GPU counts it.
  bool are_on_cpu = false;
  u64* bad_indices = nullptr;

 private:
  struct Merged {
    i64 size = 1;
    int innermost = -1;  // The axis whose stride it has; -1 if its size is 1.

    i64 stride_in(const Dims& strides) const { return innermost >= 0 ? strides[innermost] : 0; }
  };

  [[noreturn]] static void refuse_third_axis(const Call& call, const Tensor& x, TensorAt apart);

  Merged tokens_;
  Merged heads_;
  i64 n_;
  bool is_counted_;
  i64 step_ = 0;
};

/// Sets x for Op::arrange. It leaves out one head of each token, so that its leading axes do not merge. Counted rows
/// are [heads, m, n].
const Tensor& arrange_x(const Declarations& declared, Call& call);

/// A sized kernel counts its teams in 32 bits, and on a target whose grids are this large it has a block for each.
inline constexpr i64 most_sized_teams = INT32_MAX;

/// A row's length has to be known, and its teams, of 4 columns or more, few enough to count.
inline bool may_be_sized(const Declarations& declared, const Problem& problem) {
  const auto size = [&](Option axis) { return static_cast<double>(std::max<i64>(axis.of(problem), 1)); };
  const i64 n = declared.n.of(problem);
  return n > 0 && n <= INT32_MAX && size(declared.m) * size(declared.heads) * size(declared.n) / 4 <= most_sized_teams;
}

}  // namespace rtk::rows

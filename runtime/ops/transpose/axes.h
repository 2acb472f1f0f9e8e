// Reading a tensor as a batch of matrices, for the transposing ops.
#pragma once

#include <span>
#include <tuple>
#include <utility>

#include "ops/common.h"
#include "transpose/params.h"

namespace rtk {

struct TransposeShape {
  i64 batches;
  i64 m;
  i64 n;

  Dims dims(bool with_batch = false) const { return batches == 1 && !with_batch ? Dims{m, n} : Dims{batches, m, n}; }
};

/// Of the last two or three axes.
inline TransposeShape matrix_shape(const Tensor& src) {
  const int rank = src.rank();
  return {rank > 2 ? src.shape[rank - 3] : 1, src.shape[rank - 2], src.shape[rank - 1]};
}

inline void check_matrices(const Op& op, const Tensor& src) {
  if (src.rank() != 2 && src.rank() != 3)
    op.refuse("src has shape ", src.shape, "; it should be [m, n] or [batch, m, n]");
}

/// An axis of one element has stride 0, whatever the tensor says.
inline device::TransposeStrides matrix_strides(const Tensor& tensor) {
  const auto stride = [&](int axis) { return axis >= 0 && tensor.shape[axis] > 1 ? tensor.strides[axis] : 0; };
  return {stride(tensor.rank() - 3), stride(tensor.rank() - 2), stride(tensor.rank() - 1)};
}

inline device::TransposeStrides transposed(const device::TransposeStrides& strides) {
  return {strides.batch, strides.col, strides.row};
}

inline Dims transposed(Dims shape) {
  std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  return shape;
}

inline void check_transposed(const Op& op, std::string_view name, const Tensor& tensor, const Tensor& src) {
  if (tensor.shape != transposed(src.shape)) {
    op.refuse(name, " has shape ", tensor.shape, "; for src of shape ", src.shape, " it should be ",
              transposed(src.shape));
  }
}

/// Of a call's last three axes, for tensors with at least one element. The strides of outer axes do not count.
Layout transpose_layout(const Call& call);

/// `batches` is the tiles along the batch's axis. Returns the number of all tiles, through the outer axes too.
inline i64 set_tiles(device::TransposeParams& params, i64 batches, i64 down, i64 across) {
  params.tiles_down = divisor(down);
  params.tiles_across = divisor(across);
  for (device::OuterAxis& axis : std::span(params.outer, params.outer_rank)) {
    axis.step = divisor(batches);
    batches *= axis.size;
  }
  params.tiles = batches * down * across;
  return batches * down * across;
}

// ---- For references.

inline i64 offset_of(const Tensor& tensor, i64 batch, i64 row, i64 col) {
  return batch * tensor.strides[0] + row * tensor.strides[tensor.rank() - 2] + col * tensor.strides[tensor.rank() - 1];
}

template <typename Visit>
void for_each_element(const TransposeShape& shape, const Visit& visit) {
  for (i64 batch = 0; batch < shape.batches; ++batch) {
    for (i64 row = 0; row < shape.m; ++row) {
      for (i64 col = 0; col < shape.n; ++col) visit(batch, row, col);
    }
  }
}

}  // namespace rtk

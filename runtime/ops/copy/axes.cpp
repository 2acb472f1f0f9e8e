#include "ops/copy/axes.h"

#include "ops/transpose/axes.h"

namespace rtk {

CopyAxes::CopyAxes(const Call& call) {
  const Tensor& src = call.tensors[0];
  const Tensor& dst = call.tensors[1];
  std::array<Axis, max_rank> sorted{};
  int count = 0;
  for (int axis = 0; axis < src.rank(); ++axis) {
    if (src.shape[axis] == 1) continue;
    int at = count++;
    for (; at > 0 && sorted[at - 1].dst > dst.strides[axis]; --at) sorted[at] = sorted[at - 1];
    sorted[at] = {src.shape[axis], src.strides[axis], dst.strides[axis]};
  }
  along[0] = count > 0 ? sorted[0] : Axis{1, 1, 1};
  for (int at = 1; at < count; ++at) {
    Axis& inner = along[rank - 1];
    if (sorted[at].src == inner.src * inner.size && sorted[at].dst == inner.dst * inner.size) {
      inner.size *= sorted[at].size;
    } else {
      along[rank++] = sorted[at];
    }
  }
}

Layout CopyAxes::layout(const Call& call) const {
  if (along[0].src != 1 || along[0].dst != 1) return Layout::strided;
  const int size = size_of(call.tensors[0].dtype);
  u64 bits = address_of(call.tensors[0].data) | address_of(call.tensors[1].data);
  bool within_limits = rank == 1 || along[0].size <= INT32_MAX;
  for (const Axis& axis : std::span(along).first(rank).subspan(1)) {
    bits |= (axis.src | axis.dst) * size;
    within_limits &=
        axis.size <= INT32_MAX && static_cast<u64>((axis.src | axis.dst) * size) < DescriptorFields::stride_limit;
  }
  return bits % vector_bytes == 0 && within_limits ? Layout::dense : Layout::unaligned;
}

Call CopyAxes::as_transpose(const Op& transpose, const Call& call) const {
  // The order becomes rows, columns, batch and outer axes. A tile of small matrices takes several along the batch, so
  // the longest axis that is left becomes that.
  auto axes = along;
  const auto bring = [&](int place, auto from) { std::rotate(axes.begin() + place, from, from + 1); };
  bring(1, std::ranges::find(axes, 1, &Axis::src));
  bring(2, std::ranges::max_element(axes.begin() + 2, axes.end(), {}, &Axis::size));

  const auto& [rows, cols, batch, inner, outer] = axes;
  Tensor src = call.tensors[0], dst = call.tensors[1];
  if (rank <= 3) {
    src.shape = {batch.size, rows.size, cols.size};
    src.strides = {batch.src, rows.src, 1};
    dst.strides = {batch.dst, cols.dst, 1};
  } else {
    src.shape = {outer.size, inner.size, batch.size, rows.size, cols.size};
    src.strides = {outer.src, inner.src, batch.src, rows.src, 1};
    dst.strides = {outer.dst, inner.dst, batch.dst, cols.dst, 1};
  }
  dst.shape = transposed(src.shape);
  return {transpose.defaults(), {src, dst}};
}

}  // namespace rtk

#include "ops/copy_axes.h"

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
  const Axis& rows = along[0];
  const Axis& cols = along[along[1].src == 1 ? 1 : 2];
  const Axis& batch = along[along[1].src == 1 ? 2 : 1];
  const Tensor& src = call.tensors[0];
  const Tensor& dst = call.tensors[1];
  return {transpose.defaults(),
          {{src.data, src.dtype, {batch.size, rows.size, cols.size}, {batch.src, rows.src, 1}, src.device},
           {dst.data, dst.dtype, {batch.size, cols.size, rows.size}, {batch.dst, cols.dst, 1}, dst.device}}};
}

}  // namespace rtk

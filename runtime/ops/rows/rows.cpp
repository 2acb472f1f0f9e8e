#include "ops/rows/rows.h"

#include "core/extent.h"

namespace rtk::rows {

const Tensor& rows_in(const Call& call, TensorAt x) {
  const Tensor& tensor = x.of(call);
  if (tensor.rank() == 0) call.options.op->refuse(name_of(call, x), " has shape []; it should be [..., n]");
  return tensor;
}

rt::TensorLayout layout_like(const Tensor& x, DType dtype) {
  return {dtype, x.shape, rt::contiguous_strides(x.shape), is_empty(x) ? 0 : element_count(x) * size_of(dtype)};
}

void Rows::refuse_third_axis(const Call& call, const Tensor& x, TensorAt apart) {
  call.options.op->refuse("the leading axes of shape ", x.shape,
                          " should merge into two, in the same way in every tensor; ", name_of(call, apart),
                          " has strides ", apart.of(call).strides);
}

const Tensor& arrange_x(const Declarations& declared, Call& call) {
  const i64 m = declared.m.of(call.options), heads = declared.heads.of(call.options), n = declared.n.of(call.options);
  const bool is_counted = declared.is_counted.is_set(call.options);
  const Dims shape = is_counted ? Dims{heads, m, n} : heads != 1 ? Dims{m, heads, n} : Dims{m, n};
  declared.x.arrange(call, declared.dtype.dtype(call.options), shape);
  Tensor& x = call.tensors[declared.x.at];
  if (heads != 1 && !is_counted) x.strides[0] = static_cast<i64>((static_cast<u64>(heads) + 1) * static_cast<u64>(n));
  return x;
}

}  // namespace rtk::rows

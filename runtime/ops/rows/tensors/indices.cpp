#include "ops/rows/tensors/indices.h"

#include <numeric>

namespace rtk::rows {

Dims TokenAxes::strides_of(const Tensor& tensor, const Tensor& x) const {
  Dims strides;
  strides.resize(x.rank());
  for (int axis = 0; axis < count; ++axis) strides[axis] = tensor.strides[first + axis];
  return strides;
}

void TokenAxes::check(const Call& call, TensorAt indices, std::string_view wanted_form) const {
  const Tensor &own = indices.of(call), &x = call.tensors[0];
  check_dtype(*call.options.op, name_of(call, indices), own.dtype, index_types);
  const int others = x.rank() - count;
  if (count < 0 || others < 1 || others > 2 ||
      !std::equal(x.shape.begin(), x.shape.begin() + count, own.shape.begin() + first)) {
    call.options.op->refuse(name_of(call, indices), " has shape ", own.shape, "; it should be ", wanted_form,
                            ", where x, of shape ", x.shape, ", is [tokens..., n] or [tokens..., heads, n]");
  }
}

i64 load_index(const Tensor& indices, i64 offset) {
  return indices.dtype == DType::i64 ? static_cast<const i64*>(indices.data)[offset]
                                     : static_cast<const int*>(indices.data)[offset];
}

void check_indices(const Call& call, TensorAt indices, i64 limit, std::string_view what) {
  const Tensor& own = indices.of(call);
  if (!own.given()) return;
  for_each_offset(own, [&](i64 at) {
    if (const i64 index = load_index(own, at); index >= limit)
      call.options.op->refuse(name_of(call, indices), " holds ", index, "; the most is ", limit - 1, ", by ", what);
  });
}

device::Indices pass_indices(const Call& call, TensorAt indices, const Dims& strides, const Rows& rows, i64 limit,
                             std::string_view what) {
  if (rows.are_on_cpu) check_indices(call, indices, limit, what);
  const Tensor& own = indices.of(call);
  if (limit > INT32_MAX)
    call.options.op->refuse(name_of(call, indices), " could reach ", limit - 1, ", by ", what, "; the most is ",
                            INT32_MAX - 1);
  return {rows.of(own.data, strides), static_cast<u32>(limit), static_cast<u32>(size_of(own.dtype)), rows.bad_indices};
}

Dims arranged_tokens(const Declarations& declared, const Problem& problem, const Tensor& x) {
  Dims tokens = x.shape;
  tokens.resize(declared.is_counted.is_set(problem) ? 2 : 1);
  return tokens;
}

Dims extended(Dims shape, i64 size) {
  shape.resize(shape.size() + 1);
  shape[shape.size() - 1] = size;
  return shape;
}

void fill_shuffled(const Tensor& indices, i64 limit) {
  i64 step = limit * 5 / 8 + 1;
  while (limit > 1 && std::gcd(step, limit) != 1) ++step;
  fill_with(indices, [&](i64 at) {
    return at % 97 == 2 || limit == 0 ? -1 : static_cast<i64>(__int128_t{at + 1} * step % limit);
  });
}

}  // namespace rtk::rows

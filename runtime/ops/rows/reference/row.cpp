#include "ops/rows/reference/row.h"

#include <algorithm>

#include "core/op.h"

namespace rtk::rows {

const Tensor& ReferenceRow::tensor(std::string_view name) const {
  const std::span<const Operand> operands = call_.options.op->operands;
  const auto found = std::ranges::find(operands, name, &Operand::name);
  return TensorAt{found != operands.end() ? static_cast<int>(found - operands.begin()) : -1}.of(call_);
}

i64 ReferenceRow::option(std::string_view key) const {
  const auto found = std::ranges::find(declared_.origins(), key, &Declarations::Origin::key);
  return found != declared_.origins().end() ? call_.options[static_cast<int>(found - declared_.origins().begin())] : 0;
}

i64 ReferenceRow::start(const Tensor& in) const {
  i64 offset = 0, row = number;
  for (int axis = x.rank() - 2; axis >= 0; row /= x.shape[axis--]) offset += row % x.shape[axis] * in.strides[axis];
  return offset;
}

Values ReferenceRow::read(const Tensor& from) const {
  const i64 first = start(from);
  Values row(n);
  for (i64 c = 0; c < n; ++c) row[c] = load_float(from, first + c * from.strides[from.rank() - 1]);
  return row;
}

void ReferenceRow::write(const Tensor& to, const Values& row) const {
  const i64 first = start(to);
  for (i64 c = 0; c < n; ++c) store_number(to, first + c, row[c]);
}

float ReferenceRow::rounded(float value) const {
  const FloatFormat& format = *FloatFormat::of(x.dtype);
  return static_cast<float>(format.decode(format.encode(value)));
}

i64 count_rows(const Tensor& x) {
  i64 rows = 1;
  for (int axis = 0; axis < x.rank() - 1; ++axis) rows *= x.shape[axis];
  return rows;
}

}  // namespace rtk::rows

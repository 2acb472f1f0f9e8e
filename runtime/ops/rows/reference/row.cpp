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

i64 ReferenceRow::place(int axis) const {
  return number / count_along(x.shape, axis + 1, x.rank() - 1) % x.shape[axis];
}

i64 ReferenceRow::token_offset(const Tensor& in, int first, int count) const {
  i64 offset = 0;
  for (int axis = 0; axis < count; ++axis) offset += place(axis) * in.strides[first + axis];
  return offset;
}

Values ReferenceRow::broadcast(const Tensor& from, float otherwise) const {
  Values row(n, otherwise);
  const int last = from.rank() - 1;
  i64 first = 0;
  for (int axis = 0; axis < last; ++axis)
    first += place(axis + x.rank() - from.rank()) % from.shape[axis] * from.strides[axis];
  for (i64 c = 0; from.given() && c < n; ++c) row[c] = load_float(from, first + (last >= 0 ? c % from.shape[last] : 0));
  return row;
}

std::vector<ReferenceRow> ReferenceRow::destinations(std::string_view sink, const Tensor& output) const {
  if (option(cat(sink, ".scatter")) == 0) return {*this};
  const bool has_choices = tensor("expert_slots").given();
  const Tensor& slots = tensor(has_choices ? "expert_slots" : "slots");
  const int token_axes = slots.rank() - (has_choices ? 1 : 0);
  const i64 heads = count_along(x.shape, token_axes, x.rank() - 1);
  std::vector<ReferenceRow> rows;
  if (token_axes > 0 && place(0) >= slots.shape[0]) return rows;
  for (i64 copy = 0; copy < (has_choices ? columns_of(slots) : 1); ++copy) {
    const i64 slot = load_index(slots, token_offset(slots, 0, token_axes) + copy);
    if (slot < 0 || slot >= count_rows(output) / heads) continue;
    ReferenceRow& there = rows.emplace_back(*this);
    there.x.shape = output.shape;
    there.x.shape[output.rank() - 1] = n;
    there.number = slot * heads + number % heads;
  }
  return rows;
}

bool ReferenceRow::is_live() const {
  return !tensor("counts").given() || place(1) < load_index(tensor("counts"), place(0));
}

float ReferenceRow::rounded(float value) const {
  const FloatFormat& format = *FloatFormat::of(x.dtype);
  return static_cast<float>(format.decode(format.encode(value)));
}

}  // namespace rtk::rows

#include "core/call.h"

#include "core/extent.h"
#include "core/op.h"

namespace rtk {
namespace {

void check_tensor(const Op& op, const Operand& operand, const Tensor& tensor) {
  const std::string_view name = operand.name;
  const int size = size_of(tensor.dtype);
  if (size == 0) op.refuse(name, " has ", tensor.dtype, ", which is not an element type");
  if (operand.is_written() && tensor.read_only) op.refuse(name, " is an output, but was made from a const pointer");
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] < 0) op.refuse(name, " has shape ", tensor.shape, "; sizes cannot be negative");
  }
  if (is_empty(tensor)) return;

  if (!is_addressable(tensor)) {
    op.refuse(name, " has shape ", tensor.shape, " and strides ", tensor.strides,
              "; strides cannot be negative, nor the tensor overflow 2^60 bytes");
  }
  if (tensor.data == nullptr) op.refuse(name, " is a null pointer, but has shape ", tensor.shape);
  if (const auto excess = address_of(tensor.data) & (size - 1); excess != 0) {
    op.refuse(name, " is misaligned: its address is ", excess, " past a multiple of ", size, ", the size of ",
              tensor.dtype);
  }
  if (!operand.any_strides && !has_contiguous_rows(tensor)) {
    op.refuse(name, " has strides ", tensor.strides, "; its last stride should be 1");
  }
}

void check_tensors(const Op& op, const Call& call) {
  for (std::size_t at = 0; at < op.operands.size(); ++at) {
    const Operand& operand = op.operands[at];
    const Tensor& tensor = call.tensors[at];
    if (!tensor.given()) {
      if (!operand.optional) op.refuse(operand.name, " is missing");
      continue;
    }
    check_tensor(op, operand, tensor);
    if (tensor.device != call.tensors[0].device) {
      op.refuse(operand.name, " is on ", tensor.device, ", but ", op.operands[0].name, " is on ",
                call.tensors[0].device, "; they should be on one device");
    }
  }
}

void check_overlap(const Op& op, const Call& call) {
  const int count = static_cast<int>(op.operands.size());
  for (int out = 0; out < count; ++out) {
    const Operand& operand = op.operands[out];
    const Tensor& tensor = call.tensors[out];
    if (!operand.is_written() || !tensor.given() || is_empty(tensor)) continue;
    if (overlaps_itself(tensor)) {
      op.refuse(operand.name, " overlaps itself: shape ", tensor.shape, " with strides ", tensor.strides);
    }
    for (int other = 0; other < count; ++other) {
      const Tensor& second = call.tensors[other];
      if (other == out || !second.given() || is_empty(second)) continue;
      const bool may_be_in_place = other == operand.in_place_with;
      if (!(may_be_in_place && is_same_view(tensor, second)) && overlap(tensor, second)) {
        op.refuse(operand.name, " overlaps ", op.operands[other].name, "; they should share no bytes",
                  may_be_in_place ? ", or be exactly the same view" : "");
      }
    }
  }
}

}  // namespace

Problem validate(const Call& call) {
  const Op& op = *call.options.op;
  check_tensors(op, call);
  Problem problem = op.describe(call);
  op.check(problem);
  check_overlap(op, call);
  return op.canonical(problem);
}

Layout layout_of(const Tensor& tensor) {
  if (!tensor.given() || is_empty(tensor)) return Layout::dense;
  if (!has_contiguous_rows(tensor)) return Layout::strided;
  if (address_of(tensor.data) % vector_bytes != 0) return Layout::unaligned;
  bool aligned = true;
  bool contiguous = true;
  for (i64 axis = tensor.rank() - 2, inner = 1; axis >= 0; --axis) {
    const int at = static_cast<int>(axis);
    inner *= tensor.shape[at + 1];
    if (tensor.shape[at] == 1) continue;
    aligned &= tensor.strides[at] * size_of(tensor.dtype) % vector_bytes == 0;
    contiguous &= tensor.strides[at] == inner;
  }
  return aligned || contiguous ? Layout::dense : Layout::unaligned;
}

}  // namespace rtk

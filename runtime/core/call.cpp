#include "core/call.h"

#include <array>

#include "core/extent.h"
#include "core/op.h"

namespace rtk {
namespace {

/// Returns the bytes that it spans.
i64 check_tensor(const Op& op, const Operand& operand, const Tensor& tensor) {
  const std::string_view name = operand.name;
  const int size = size_of(tensor.dtype);
  if (size == 0) op.refuse(name, " has ", tensor.dtype, ", which is not an element type");
  if (operand.is_written() && tensor.read_only) op.refuse(name, " is an output, but was made from a const pointer");
  i64 least = 1;
  for (const i64 extent : tensor.shape) least = std::min(least, extent);
  if (least < 0) op.refuse(name, " has shape ", tensor.shape, "; sizes cannot be negative");
  if (least == 0) return 0;

  const i64 span = checked_span_bytes(tensor);
  if (span < 0) {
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
  return span;
}

/// The bytes that each of an op's tensors spans: 0 if it is empty or left out.
using Spans = std::array<i64, Call::max_operands>;

void check_tensors(const Op& op, const Tensor* tensors, Spans& spans) {
  for (std::size_t at = 0; const Operand& operand : op.operands) {
    const Tensor& tensor = tensors[at];
    if (!tensor.given() && !operand.optional) op.refuse(operand.name, " is missing");
    spans[at++] = tensor.given() ? check_tensor(op, operand, tensor) : 0;
    if (tensor.given() && tensor.device != tensors[0].device) {
      op.refuse(operand.name, " is on ", tensor.device, ", but ", op.operands[0].name, " is on ", tensors[0].device,
                "; they should be on one device");
    }
  }
}

void check_overlap(const Op& op, const Tensor* tensors, const Spans& spans) {
  const int count = static_cast<int>(op.operands.size());
  for (int out = 0; out < count; ++out) {
    const Operand& operand = op.operands[out];
    const Tensor& tensor = tensors[out];
    if (!operand.is_written() || spans[out] == 0) continue;
    // An output that defaults to an input goes by the name under which the caller passed it.
    const auto name = [&] {
      const bool is_default = operand.defaults_to_input && is_same_view(tensor, tensors[operand.in_place_with]);
      return op.operands[is_default ? operand.in_place_with : out].name;
    };
    if (overlaps_itself(tensor)) {
      op.refuse(name(), " overlaps itself: shape ", tensor.shape, " with strides ", tensor.strides);
    }
    for (int other = 0; other < count; ++other) {
      if (other == out || spans[other] == 0) continue;
      const Tensor& second = tensors[other];
      const auto distance = static_cast<i64>(address_of(second.data) - address_of(tensor.data));
      if (distance >= spans[out] || distance <= -spans[other]) continue;
      const bool may_be_in_place = other == operand.in_place_with;
      if (!(may_be_in_place && is_same_view(tensor, second)) && overlap(tensor, second)) {
        op.refuse(name(), " overlaps ", op.operands[other].name, "; they should share no bytes",
                  may_be_in_place ? ", or be exactly the same view" : "");
      }
    }
  }
}

}  // namespace

Problem validate(const Call& call) {
  const Op& op = *call.options.op;
  Spans spans;  // NOLINT(*-member-init): only as many as the op has are written, and read.
  check_tensors(op, call.tensors.begin(), spans);
  Problem problem = op.describe(call);
  op.check(problem);
  check_overlap(op, call.tensors.begin(), spans);
  op.make_canonical(problem);
  return problem;
}

void check_launch(const Op& op, const Launch& options) {
  if (options.max_sms < 0) op.refuse("max_sms is ", options.max_sms, "; it should be positive, or 0 for all");
}

bool has_elements_to_write(const Call& call) {
  const std::span<const Operand> operands = call.options.op->operands;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    if (operands[at].is_written() && call.tensors[at].given() && !is_empty(call.tensors[at])) return true;
  }
  return false;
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

#include "measure/placement.h"

#include <algorithm>
#include <cstring>

#include "core/extent.h"
#include "core/op.h"
#include "ops/reference/floats.h"

namespace rtk {

Placement::Placement(const Problem& closed)
    : call(closed.op->arrange(closed)), interleaved(closed.op->interleaves(closed)) {
  for (int at = 0; const Operand& operand : closed.op->operands) {
    Tensor& tensor = call.tensors[at];
    if (tensor.given() && !is_empty(tensor) && !is_addressable(tensor)) {
      closed.op->refuse(operand.name, " would have shape ", tensor.shape, ", which overflows 2^60 bytes");
    }
    if (closed.layout != Layout::dense && operand.role != Operand::Role::scratch) offsets[at] = size_of(tensor.dtype);
    if (closed.layout == Layout::strided && closed.op->takes_any_strides(closed, at)) {
      for (int axis = 0; axis < tensor.rank(); ++axis) tensor.strides[axis] *= 2;
    }
    ++at;
  }
}

Call unbacked_call(const Problem& closed, Device device) {
  Placement placement(closed);
  for (u64 at = 0; Tensor& tensor : placement.call.tensors) {
    if (tensor.given()) {
      tensor.data = reinterpret_cast<void*>(((at + 1) << 40) + placement.offsets[at]);
      tensor.device = device;
    }
    ++at;
  }
  return placement.call;
}

void fill_random(std::span<u8> bytes, DType dtype, Fill fill, Random& random) {
  // An ordinary number keeps its sign, its mantissa and two bits of its exponent, which put it in [1/8, 2).
  u64 keep = ~u64{0};
  u64 force = 0;
  if (const FloatFormat* format = FloatFormat::of(dtype); format != nullptr && fill == Fill::ordinary) {
    for (int lane = 0; lane < 64; lane += 8 * size_of(dtype)) {
      const int shift = lane + format->mantissa_bits + 2;
      keep &= ~(((u64{1} << (format->exponent_bits - 2)) - 1) << shift);
      force |= static_cast<u64>((format->bias - 1) / 4) << shift;
    }
  }
  std::size_t at = 0;
  for (u64 word = 0; at + sizeof(word) <= bytes.size(); at += sizeof(word)) {
    word = (random.bits() & keep) | force;
    std::memcpy(&bytes[at], &word, sizeof(word));
  }
  for (u64 word = (random.bits() & keep) | force; at < bytes.size(); word >>= 8) bytes[at++] = static_cast<u8>(word);
}

}  // namespace rtk

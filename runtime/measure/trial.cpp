#include "measure/trial.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "core/extent.h"
#include "core/op.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

constexpr i64 guard_bytes = 256;

std::string hex(u64 bits, int size) { return "0x" + Hash{0, bits}.hex().substr(32 - 2 * size); }

/// The value of an element of a floating-point or an integer type. It is NaN for a packed type, which has no one value.
double value_of(const Tensor& tensor, i64 at) {
  if (FloatFormat::of(tensor.dtype) != nullptr) return load_number(tensor, at);
  if (!is_integer(tensor.dtype)) return std::nan("");
  const int unused_bits = tensor.dtype == DType::u8 ? 0 : 64 - 8 * size_of(tensor.dtype);
  return static_cast<double>(static_cast<i64>(load_bits(tensor, at) << unused_bits) >> unused_bits);
}

/// Nothing is close to an infinity, though a relative tolerance of one is infinite too.
bool is_close(double got, double wanted, const Tolerance& tolerance) {
  return !tolerance.is_exact() && std::isfinite(wanted) &&
         std::abs(got - wanted) <= tolerance.absolute + tolerance.relative * std::abs(wanted);
}

}  // namespace

Trial::Trial(Executor& executor, const Placement& placement, u64 seed, Fill fill, const Edit& edit, Expect expect)
    : harness_(executor.harness()), on_device_(placement.call) {
  const Op& op = *on_device_.options.op;
  Random random(seed);
  Call on_host = placement.call;
  std::vector<Buffer> inputs;

  // Outputs first, since one may stand in for an input.
  for (int at = static_cast<int>(op.operands.size()) - 1; at >= 0; --at) {
    const Operand& operand = op.operands[at];
    Tensor& tensor = on_device_.tensors[at];
    if (!tensor.given() || tensor.data != nullptr || (placement.interleaved && at == 1)) continue;
    const bool in_place = placement.in_place[at];
    const i64 shift = placement.interleaved && at == 0 ? size_of(tensor.dtype) : 0;
    const i64 guard = operand.is_written() ? guard_bytes : 0;
    Buffer& buffer = (operand.is_written() ? outputs_ : inputs).emplace_back();
    buffer.operand = at;
    buffer.first = guard + placement.offsets[at];
    const i64 bytes = buffer.first + (is_empty(tensor) ? 0 : span_bytes(tensor) + shift) + guard;
    buffer.device = static_cast<u8*>(harness_->allocate(bytes));
    buffer.expected.resize(bytes);
    fill_random(buffer.expected, tensor.dtype,
                operand.role == Operand::Role::output && !in_place ? Fill::any_bits : fill, random);
    tensor.data = buffer.device + buffer.first;
    tensor.device = executor.device();
    on_host.tensors[at].data = buffer.expected.data() + buffer.first;
    if (shift != 0) {
      on_device_.tensors[1].data = buffer.device + buffer.first + shift;
      on_device_.tensors[1].device = tensor.device;
      on_host.tensors[1].data = buffer.expected.data() + buffer.first + shift;
    }
    if (in_place) {
      on_device_.tensors[operand.in_place_with] = tensor;
      on_host.tensors[operand.in_place_with] = on_host.tensors[at];
    }
  }
  op.fill_indices(on_host);
  if (edit) edit(on_host);

  op.fix_inputs(on_host, on_device_);
  for (const Buffer& input : inputs) {
    harness_->upload(input.device + input.first, input.expected.data() + input.first,
                     std::ssize(input.expected) - input.first);
  }
  for (Buffer& output : outputs_) output.start = output.expected;
  op.fix_inputs(on_host, on_host);
  if (expect == Expect::reference && (!on_host.options.is_empty() || op.runs_empty)) op.reference(on_host);
  reset();
}

void Trial::reset() {
  for (const Buffer& output : outputs_) harness_->upload(output.device, output.start.data(), std::ssize(output.start));
}

void Trial::expect_present_outputs() {
  for (Buffer& output : outputs_)
    harness_->download(output.expected.data(), output.device, std::ssize(output.expected));
}

std::optional<std::string> Trial::mismatch() {
  for (const Buffer& output : outputs_) {
    std::vector<u8> actual(output.expected.size());
    harness_->download(actual.data(), output.device, std::ssize(actual));
    if (actual == output.expected || on_device_.options.op->operands[output.operand].role == Operand::Role::scratch)
      continue;
    if (auto difference = compare(output, actual)) return difference;
  }
  return std::nullopt;
}

std::optional<std::string> Trial::compare(const Buffer& buffer, std::vector<u8>& actual) const {
  const Op& op = *on_device_.options.op;
  Tensor got = on_device_.tensors[buffer.operand];
  Tensor wanted = got;
  got.data = actual.data();
  wanted.data = const_cast<u8*>(buffer.expected.data());
  const int size = size_of(got.dtype);
  const bool nans_agree = !op.moves_bytes && size > 1 && FloatFormat::of(got.dtype) != nullptr;
  const i64 first = buffer.first / size;
  const i64 end = (std::ssize(actual) - guard_bytes) / size;
  for (i64 at = 0; at < std::ssize(actual) / size; ++at) {
    if (load_bits(got, at) == load_bits(wanted, at)) continue;
    if (nans_agree && std::isnan(load_number(got, at)) && std::isnan(load_number(wanted, at))) continue;
    const bool is_guard = at < first || at >= end;
    if (!is_guard && is_close(value_of(got, at), value_of(wanted, at), op.operands[buffer.operand].tolerance)) continue;
    return cat(op.operands[buffer.operand].name, " (shape ", got.shape, ", strides ", got.strides, ") has ",
               hex(load_bits(got, at), size), " at offset ", at - first, ", where the reference has ",
               hex(load_bits(wanted, at), size));
  }
  return std::nullopt;
}

}  // namespace rtk

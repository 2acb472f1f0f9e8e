#include "ops/user/indices.h"

#include <numeric>

#include "core/extent.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

/// `count` integers in a row. The count is positive.
struct Range {
  i64 first;
  i64 count;
};

/// Valid along any axis of the call, except one that is declared as 1, which nothing is looked up in. Where there is a
/// choice it leaves 0 out, since an integer that is no index may be a divisor.
Range range_for_any_axis(const UserSignature& signature, const Problem& problem) {
  i64 shortest = INT64_MAX;
  for (const UserArgument& argument : signature.arguments) {
    for (const Term& size : argument.shape) {
      if (size.field >= 0 || size.number > 1) shortest = std::min(shortest, size.in(problem));
    }
  }
  return shortest > 1 && shortest < INT64_MAX ? Range{1, shortest - 1} : Range{0, 1};
}

Range within_type(Range range, DType dtype) {
  const i64 largest = dtype == DType::u8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * size_of(dtype));
  return {range.first, std::min(range.count - 1, largest - range.first) + 1};
}

/// No value comes twice before all have come once, so that a scatter has no race to make configs disagree. A step of
/// the golden ratio keeps neighbours far apart, as real indices are.
void fill_scattered(const Tensor& tensor, Range range) {
  auto step = static_cast<i64>(0.618 * static_cast<double>(range.count));
  while (std::gcd(step, range.count) != 1) ++step;
  for (i64 at = 0, count = element_count(tensor), offset = 0; at < count; ++at) {
    store_bits(tensor, at, range.first + offset);
    offset += offset < range.count - step ? step : step - range.count;
  }
}

/// In even steps from the range's first value to its last, like the offsets of sequences of one length.
void fill_rising(const Tensor& tensor, Range range) {
  const i64 count = element_count(tensor);
  for (i64 at = 0; at < count; ++at) {
    const __uint128_t offset = static_cast<__uint128_t>(at) * (range.count - 1) / std::max<i64>(count - 1, 1);
    store_bits(tensor, at, range.first + static_cast<i64>(offset));
  }
}

}  // namespace

void fill_declared_indices(const UserSignature& signature, const Call& on_host) {
  for (const UserArgument& argument : signature.arguments) {
    if (argument.operand < 0 || signature.operands[argument.operand].role == Operand::Role::output) continue;
    const Tensor& tensor = on_host.tensors[argument.operand];
    // Unless they are declared as indices, integers of 8 and 16 bits are quantised data, for which any bits will do.
    const bool may_be_indices = tensor.given() && (argument.below || argument.sorted || size_of(tensor.dtype) >= 4);
    if (!may_be_indices || !is_integer(tensor.dtype) || is_empty(tensor)) continue;
    const Range range = argument.below ? Range{0, std::max<i64>(argument.below->in(on_host.options), 1)}
                                       : range_for_any_axis(signature, on_host.options);
    (argument.sorted ? fill_rising : fill_scattered)(tensor, within_type(range, tensor.dtype));
  }
}

}  // namespace rtk

// Tensors that have shapes and strides but no memory yet, and random contents for them.
#pragma once

#include <array>
#include <bitset>
#include <span>

#include "base/random.h"
#include "core/call.h"

namespace rtk {

struct Placement {
  /// The op's own arrangement, disturbed as far as the problem's layout asks.
  explicit Placement(const Problem& closed);

  Call call;                                      // With null pointers.
  std::array<i64, Call::max_operands> offsets{};  // Bytes from an aligned address to each tensor's first element.
  std::bitset<Call::max_operands> in_place;       // The outputs that are the same view as an input.
  bool interleaved;                               // The second operand starts one element after the first.
};

/// A call whose tensors have addresses far apart and no memory, for where no kernel really runs.
Call unbacked_call(const Problem& closed, Device device);

enum class Fill : u8 {
  ordinary,  // Numbers near 1, of both signs.
  any_bits,  // NaNs, infinities and subnormals among them.
};

/// `bytes` is a whole number of elements.
void fill_random(std::span<u8> bytes, DType dtype, Fill fill, Random& random);

}  // namespace rtk

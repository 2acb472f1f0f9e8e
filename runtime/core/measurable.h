// What the tuner, `rtk` and the tests ask of an op, to make up a call and to judge its result. No call needs any of it.
#pragma once

#include <string>
#include <vector>

#include "core/call.h"

namespace rtk {

class Measurable {
 public:
  Measurable() = default;
  Measurable(const Measurable&) = delete;
  Measurable& operator=(const Measurable&) = delete;
  virtual ~Measurable() = default;

  /// Contiguous tensors for a closed problem, with null pointers.
  virtual Call arrange(const Problem& problem) const = 0;

  /// Whether the second operand is to start one element after the first, in the same memory.
  virtual bool interleaves(const Problem& /*problem*/) const { return false; }

  /// Whether a call of this problem may give that operand any strides.
  virtual bool takes_any_strides(const Problem& problem, int operand) const;

  /// For an op with an input that random bytes will not do for, such as a table of addresses: writes it in `on_host`,
  /// for use with the tensors of `placed`. Returns that operand's position, or -1.
  virtual int fix_inputs(const Call& /*on_host*/, const Call& /*placed*/) const { return -1; }

  /// Writes indices that make sense into the inputs that hold some. They are `as_arranged`.
  virtual void fill_indices(const Call& /*on_host*/) const {}

  /// Raises the sizes of a closed problem to the nearest ones that the op takes.
  virtual Problem round_up_sizes(const Problem& problem) const { return problem; }

  /// The slow, obvious definition of the result, on tensors in host memory.
  virtual void reference(const Call& call) const = 0;

  /// Problems of the sizes that users have, which between them cover the op's options.
  virtual std::vector<std::string> samples() const = 0;
};

}  // namespace rtk

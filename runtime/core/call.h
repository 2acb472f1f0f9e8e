// One call of an op, and the checks that every op's arguments go through.
#pragma once

#include <array>
#include <string_view>

#include "base/types.h"
#include "core/problem.h"

namespace rtk {

/// A tensor argument of an op.
struct Operand {
  enum class Role : u8 { input, output, updated, scratch };

  std::string_view name;
  Role role = Role::input;
  bool optional = false;
  bool any_strides = false;  // Otherwise the last stride must be 1.
  int in_place_with = -1;    // An input that this output may be exactly the same view as.
  bool as_arranged = false;  // Tests must keep the strides that Op::arrange gives it.

  bool is_written() const { return role != Role::input; }
};

struct Call {
  static constexpr int max_operands = 8;

  /// The op, its options and the config. The other fields follow from the tensors.
  Problem options;
  std::array<Tensor, max_operands> tensors{};  // In the order of the op's operands.
  const void* extra = nullptr;                 // Arguments that are neither, in a struct of the op's own.
};

/// Checks a call whole and describes it. It allocates nothing unless it throws.
Problem validate(const Call& call);
void check_launch(const Op& op, const Launch& options);

bool has_elements_to_write(const Call& call);

/// The layout of one tensor; the worst of a call's is its problem's.
Layout layout_of(const Tensor& tensor);

/// The widest access that kernels make, and so the alignment that a layout is judged by.
inline constexpr int vector_bytes = 16;

}  // namespace rtk

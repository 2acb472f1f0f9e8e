// One call of an op, and the checks that every op's arguments go through.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>

#include "base/types.h"
#include "core/problem.h"
#include "rt/c/generic.h"

namespace rtk {

/// A result passes for the expected one if they differ by at most `absolute + relative * |expected|`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;

  bool is_exact() const { return relative == 0 && absolute == 0; }
};

/// A tensor argument of an op.
struct Operand {
  enum class Role : u8 { input = RT_READ, output = RT_WRITTEN, updated = RT_UPDATED, scratch = RT_SCRATCH };

  std::string_view name;
  Role role = Role::input;
  bool optional = false;
  bool any_strides = false;        // Otherwise the last stride must be 1.
  int in_place_with = -1;          // An input that this output may be exactly the same view as.
  bool as_arranged = false;        // Tests must keep the strides that Op::arrange gives it.
  bool defaults_to_input = false;  // If it is left out, it is the input that it may be in place with.
  Tolerance tolerance{};           // Only the output of a user's template may be inexact.

  bool is_written() const { return role != Role::input; }
};

/// A call's tensors, in the order of its op's operands. Making one clears only as many as the op has, which counts on
/// the warm path. Reading any other position gives a tensor that was left out.
class Operands {
 public:
  static constexpr std::size_t capacity = 64;

  explicit Operands(std::size_t count) : count_(count) { std::uninitialized_default_construct_n(+tensors_, count); }

  /// With room for the operands of any op that is not made from a recipe's text.
  Operands(std::initializer_list<Tensor> tensors = {}) : Operands(usual_count) {
    std::ranges::copy(tensors, +tensors_);
  }

  Operands(const Operands& other) : count_(other.count_) {
    std::uninitialized_copy_n(+other.tensors_, count_, +tensors_);
  }
  Operands& operator=(const Operands& other) {
    count_ = other.count_;
    if (this != &other) std::uninitialized_copy_n(+other.tensors_, count_, +tensors_);
    return *this;
  }
  ~Operands() = default;

  const Tensor& operator[](std::size_t at) const { return at < count_ ? tensors_[at] : left_out; }
  Tensor& operator[](std::size_t at) { return tensors_[at]; }

  Tensor* begin() { return tensors_; }
  Tensor* end() { return begin() + count_; }
  const Tensor* begin() const { return tensors_; }
  const Tensor* end() const { return begin() + count_; }

 private:
  static constexpr std::size_t usual_count = 20;
  static constexpr Tensor left_out{};

  std::size_t count_;
  union {
    Tensor tensors_[capacity];
  };
};

struct Call {
  static constexpr int max_operands = Operands::capacity;

  /// The op, its options and the config. The other fields follow from the tensors.
  Problem options;
  Operands tensors{};
  const void* extra = nullptr;  // Arguments that are neither, in a struct of the op's own.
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

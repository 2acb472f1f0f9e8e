// The matrix of signs that a rotation mixes with, where its width is K times a power of two. docs/rotations.md defines
// the transform and the default matrices.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "rt/abi.h"
#include "rt/tensor.h"

namespace rt {

/// A handle that is free to copy and never goes stale. `HadamardMatrix{}` stands for a matrix left out.
class HadamardMatrix {
 public:
  constexpr HadamardMatrix() noexcept = default;
  explicit constexpr HadamardMatrix(const rt_hadamard_matrix* handle) noexcept : handle_(handle) {}

  /// K by K in host memory, of any type. K is at most 256, every entry is 1 or -1, and the rows are orthogonal.
  explicit HadamardMatrix(const Tensor& signs) {
    detail::check(rt_hadamard_matrix_create(detail::CTensor(signs), &handle_));
  }

  explicit HadamardMatrix(const std::vector<std::vector<int>>& rows) {
    std::vector<int> flat;
    for (const std::vector<int>& row : rows) {
      if (row.size() != rows.size()) {
        throw Error(ErrorKind::invalid_argument, "the matrix is not square: it has " + std::to_string(rows.size()) +
                                                     " rows, and row " + std::to_string(&row - rows.data()) + " has " +
                                                     std::to_string(row.size()) + " entries");
      }
      flat.insert(flat.end(), row.begin(), row.end());
    }
    *this = HadamardMatrix(Tensor(flat.data(), DType::i32, {rows.size(), rows.size()}, Device::cpu()));
  }

  HadamardMatrix(std::initializer_list<std::initializer_list<int>> rows)
      : HadamardMatrix(std::vector<std::vector<int>>(rows.begin(), rows.end())) {}

  /// Takes apart a checkpoint's dense rotation, the W of `x @ W`, into a sign for each input, which it writes to `pre`,
  /// and the smallest matrix. Both tensors are in host memory.
  static HadamardMatrix factor(const Tensor& dense, const Tensor& pre) {
    HadamardMatrix matrix;
    detail::check(rt_hadamard_matrix_factor(detail::CTensor(dense), detail::CTensor(pre), &matrix.handle_));
    return matrix;
  }

  /// The one that a rotation of this width takes by default.
  static HadamardMatrix for_width(std::int64_t width) { return made_by(rt_hadamard_matrix_for_width, width); }
  static HadamardMatrix parse(const std::string& name) { return made_by(rt_hadamard_matrix_parse, name.c_str()); }

  /// Rotating with it undoes a rotation with this one.
  HadamardMatrix transposed() const { return made_by(rt_hadamard_matrix_transpose, handle_); }

  int order() const { return description().order; }

  /// As it follows `matrix=` in problem text.
  std::string_view name() const { return description().name; }

  std::vector<std::vector<int>> signs() const {
    const rt_hadamard_matrix_description about = description();
    std::vector<std::vector<int>> rows;
    for (const std::int8_t* row = about.signs; std::ssize(rows) < about.order; row += about.order)
      rows.emplace_back(row, row + about.order);
    return rows;
  }

  constexpr const rt_hadamard_matrix* handle() const noexcept { return handle_; }

  friend constexpr bool operator==(HadamardMatrix, HadamardMatrix) = default;

 private:
  template <typename Argument>
  static HadamardMatrix made_by(rt_status (*make)(Argument, const rt_hadamard_matrix**), Argument argument) {
    HadamardMatrix matrix;
    detail::check(make(argument, &matrix.handle_));
    return matrix;
  }

  rt_hadamard_matrix_description description() const {
    auto about = detail::zeroed<rt_hadamard_matrix_description>();
    detail::check(rt_hadamard_matrix_describe(handle_, &about));
    return about;
  }

  const rt_hadamard_matrix* handle_ = nullptr;
};

}  // namespace rt

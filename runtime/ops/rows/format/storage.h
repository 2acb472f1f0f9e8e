// How a quantised tensor is stored: the types and shapes of q and its scales in each format and layout. The quantisers,
// dequantize and quantized_layout all take them from here.
#pragma once

#include <string_view>

#include "base/types.h"
#include "rt/formats.h"

namespace rtk::rows {

using rt::Format;
using rt::ScaleLayout;

// In the order of the public enums.
inline constexpr std::string_view format_names[] = {"none", "int4", "mxfp8", "mxfp4", "nvfp4"};
inline constexpr std::string_view scale_layout_names[] = {"strided", "swizzled", "packed"};
inline constexpr std::string_view scale_rounding_names[] = {"up", "down", "even"};
inline constexpr std::string_view formula_names[] = {"ratio", "reciprocal", "divide"};

inline std::string_view name_of(Format format) { return format_names[static_cast<int>(format)]; }
inline std::string_view name_of(ScaleLayout layout) { return scale_layout_names[static_cast<int>(layout)]; }

/// Where each column of column-major f32 scales begins. DeepGEMM's TMA loads need it on 16 bytes, and torch._scaled_mm
/// right after the one before.
enum class Columns : u8 { aligned, adjacent };

/// As a caller gives it: a type or a group of 0 is left to the format.
struct Storage {
  Format format = Format::none;
  i64 group = 0;
  ScaleLayout layout = ScaleLayout::strided;
  DType q{};
  DType scales{};
  bool per_matrix = false;  // Each matrix of the last two axes has its scales laid out by themselves.

  /// `who` begins the error. A negative `n` is any length of row. What follows needs a Storage that has passed this.
  void check(std::string_view who, i64 n) const;

  bool is_mx() const { return format == Format::mxfp8 || format == Format::mxfp4; }
  int codes_in_byte() const { return format == Format::none || format == Format::mxfp8 ? 1 : 2; }

  /// What the bytes mean, also where a tensor is u8 or i32. int4's element is u8.
  DType element() const;
  DType scale() const;

  /// 0 for the whole row.
  i64 group_size() const;
  i64 groups_in_row(i64 n) const { return group_size() != 0 ? ceil_div(n, group_size()) : 1; }

  /// Every row's length is a multiple of this.
  i64 row_step() const;

  /// The rows of an input of shape `x` whose scales are laid out together, and how many such runs of rows it has.
  i64 rows_together(const Dims& x) const;
  i64 matrices(Dims x) const;

  /// For an input of shape `x`. Swizzled scales are flat, or flat for each matrix.
  Dims q_shape(Dims x) const;
  Dims scales_shape(Dims x) const;

  /// The type of the scales' tensor.
  DType scales_type() const {
    return scales != DType{} ? scales : layout == ScaleLayout::packed ? DType::i32 : scale();
  }

  /// The tensors as matrix products take them, for an input of shape `x`. These check the Storage first.
  rt::TensorLayout layout_of_q(std::string_view who, const Dims& x) const;
  rt::TensorLayout layout_of_scales(std::string_view who, const Dims& x, Columns columns) const;
};

}  // namespace rtk::rows

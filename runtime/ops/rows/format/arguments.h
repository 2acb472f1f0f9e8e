// The tensors and options that say how codes and scales are stored. The quantize stage and dequantize both have them.
#pragma once

#include "ops/rows/format/storage.h"
#include "ops/rows/stage.h"
#include "rows/stages/quantize.h"

namespace rtk::rows {

using rt::device::ScaleRule;

/// The parameters of rt::device::Format, and what a kernel has to know of its scales.
struct Quantizer {
  TypeCode element;
  TypeCode scale;
  ScaleRule rule{};
  bool capped = false;
  bool inverts_scale = false;  // The tensor's scale is given as the reciprocal of what the rule takes.
  rt::device::ScaleLayout layout{};
  u8 log_group = 0;
  bool per_matrix = false;  // Swizzled scales are padded for each matrix.

  bool is_static() const { return rule >= ScaleRule::given; }
  int codes_in_byte() const { return element.dtype() == DType::u8 || element.dtype() == DType::e2m1x2 ? 2 : 1; }

  /// The columns that have to be seen together, or 0 for the whole row.
  int group() const { return is_static() || log_group != 0 ? 1 << log_group : 0; }

  void add_to(Spec& spec) const;

  /// As "e4m3_g128" or "e2m1x2_g32_mx_up_swizzled".
  std::string name() const;
};

class FormatArguments {
 public:
  /// `role` is that of q and scales.
  FormatArguments(Declarations& declare, Operand::Role role);

  Storage storage(const Problem& problem) const;

  bool has_tensor_scale(const Problem& problem) const {
    return has_inv_scale.is_set(problem) || has_static_scale.is_set(problem);
  }
  bool is_static(const Problem& problem) const { return has_tensor_scale(problem) && !format.is_set(problem); }

  /// With the rule that the format has where no option changes it.
  Quantizer quantizer(const Problem& problem) const;

  /// inv_scale or static_scale.
  TensorAt tensor_scale(const Call& call) const { return static_scale.of(call).given() ? static_scale : inv_scale; }
  void check_one_tensor_scale(const Call& call) const;

  /// The strides of the scales along the leading axes of x. A swizzled scale's place follows from its row's number, so
  /// there they are that number's.
  Dims strides_of_scales(const Call& call, const Tensor& x) const;

  // These are as in Stage. x has the rows that q has, and `group_rows` of those share their scales.
  Layout describe(const Call& call, const Tensor& x, std::string_view name_of_x, Problem& problem,
                  i64 group_rows = 0) const;
  void check(const Problem& problem) const;
  void check_spelt_out(const Call& call) const;
  void make_canonical(Problem& problem) const;
  TensorAt keeps_apart(const Call& call, const Tensor& x, int outer, int inner) const;
  device::ScalesParams pass(const Call& call, const Tensor& x, const Rows& rows) const;
  void arrange(Call& call, const Tensor& x, i64 group_rows = 0) const;

  /// Refuses the first of `options` that is set, for contradicting the static scale or the format.
  void refuse_if_static(const Problem& problem, std::initializer_list<Option> options) const;
  void refuse_with_format(const Problem& problem, std::initializer_list<Option> options, std::string_view reason) const;

  bool is_swizzled(const Problem& problem) const {
    return scale_layout.choice<ScaleLayout>(problem) == ScaleLayout::swizzled;
  }

  TensorAt q, scales, inv_scale, static_scale;
  Option to, group, format, scale_type, scale_layout, has_inv_scale, has_static_scale, per_matrix;

 private:
  Option n_;
};

}  // namespace rtk::rows

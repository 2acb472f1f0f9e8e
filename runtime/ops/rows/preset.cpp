#include "ops/rows/preset.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "ops/rows/op.h"

namespace rtk::rows {

Preset::Preset(Definition definition) : definition_(std::move(definition)) {
  operand_positions_.fill(-1);
  add_operands();
  add_fields();
}

void Preset::add_operands() {
  using Role = Operand::Role;
  const Operand inv_scale{.name = "inv_scale", .optional = true};
  if (definition_.call.starts_with("q,")) {
    add(Port::out, true, {"q"});
    add(Port::scales, true, {.name = "scales", .optional = true, .any_strides = true});
    add(Port::x, true, {"out", Role::output});
    add(Port::inv_scale, true, inv_scale);
    return;
  }
  const bool normalises = takes("weight");
  const bool gated = takes("gate");
  const bool quantizes = takes("q");
  const Operand in_place_out{.name = "out", .role = Role::output, .optional = quantizes, .in_place_with = 0};

  add(Port::x, true, {.name = gated ? "gate" : "x", .any_strides = gated});
  add(Port::second, normalises || gated,
      {.name = gated ? "up" : "residual", .optional = normalises, .any_strides = gated});
  add(Port::weight, normalises, {"weight"});
  add(Port::out, true, quantizes ? Operand{"q", Role::output} : in_place_out);
  add(Port::scales, quantizes, {.name = "scales", .role = Role::output, .optional = true, .any_strides = true});
  add(Port::residual_out, normalises,
      {.name = "residual_out", .role = Role::output, .optional = true, .in_place_with = 1, .defaults_to_input = true});
  add(Port::normed, normalises && quantizes, in_place_out);
  add(Port::pre0, takes("pre"), {.name = "pre[0]", .optional = true});
  add(Port::pre1, takes("pre"), {.name = "pre[1]", .optional = true});
  add(Port::post0, takes("post"), {.name = "post[0]", .optional = true});
  add(Port::post1, takes("post"), {.name = "post[1]", .optional = true});
  add(Port::inv_scale, quantizes, inv_scale);
}

/// A type of 0 is that of the input or of the format, or a tensor that is left out.
void Preset::add_fields() {
  using Kind = Field::Kind;
  const bool normalises = source() == SourceKind::norm;
  const bool gated = source() == SourceKind::gated;
  add(Option::dtype, true, {"dtype", Kind::dtype});
  add(Option::out, true, {dequantizes() ? "q" : "out", Kind::dtype, has_format() ? as_field(DType::e4m3) : 0});
  add(Option::m, true, {"m", Kind::size});
  add(Option::heads, true, {"heads", Kind::size, 1});
  add(Option::n, true, {"n", Kind::size});
  add(Option::weight, normalises, {"weight", Kind::dtype, 0});
  add(Option::eps, normalises, {"eps", Kind::real, as_field(RT_DEFAULT_EPS)});
  add(Option::residual, normalises, {"residual", Kind::flag, 0});
  add(Option::weight_offset, normalises, {"weight_offset", Kind::real, 0});
  add(Option::round_before_weight, normalises, {"round_before_weight", Kind::flag, 0});
  add(Option::normed, has(Port::normed), {"normed", Kind::flag, 0});
  add(Option::activation, gated, {"activation", Kind::choice, 0, activation_names});
  add(Option::clamp, gated, {"clamp", Kind::real, 0});
  add(Option::interleaved, gated, {"interleaved", Kind::flag, 0});
  add(Option::width, takes("width"), {"width", Kind::integer, normalises || gated ? 1 : Field::unset}, 1);
  add(Option::matrix, takes("matrix"), {"matrix", Kind::matrix, 0, {}, &matrix_names});
  add(Option::pre, takes("pre"), {"pre", Kind::dtypes, 0});
  add(Option::post, takes("post"), {"post", Kind::dtypes, 0});
  add(Option::scale, takes("scale"), {"scale", Kind::real, 0});
  add(Option::group, takes("group"), {"group", Kind::integer, 0});
  add(Option::amax_floor, takes("amax_floor"), {"amax_floor", Kind::real, 0});
  add(Option::pow2, takes("pow2"), {"pow2", Kind::flag, 0});
  add(Option::format, has_format(), {"format", Kind::choice, 0, format_names});
  add(Option::scales, has_format(), {"scales", Kind::dtype, 0});
  add(Option::scale_layout, has_format(), {"scale_layout", Kind::choice, 0, scale_layout_names});
  add(Option::scale_rounding, quantizes(), {"scale_rounding", Kind::choice, 0, scale_rounding_names});
  add(Option::inv_scale, has_format(), {"inv_scale", Kind::flag, 0});
  add(Option::amax_ceiling, quantizes(), {"amax_ceiling", Kind::real, 0});
  add(Option::q_max, quantizes(), {"q_max", Kind::real, 0});
  add(Option::formula, quantizes(), {"formula", Kind::choice, 0, formula_names});
  add(Option::per_matrix, has_format(), {"per_matrix", Kind::flag, 0});
}

Signature Preset::signature() const {
  return {.name = definition_.name,
          .fields = fields_,
          .operands = operands_,
          .call = definition_.call,
          .runs_empty = quantizes()};
}

bool Preset::takes(std::string_view argument) const {
  return std::ranges::count(split(definition_.call, ','), argument, trim) > 0;
}

void Preset::add(Option option, bool wanted, const Field& field, i64 absent_value) {
  field_positions_[static_cast<int>(option)] = wanted ? static_cast<int>(fields_.size()) : -1;
  absent_values_[static_cast<int>(option)] = absent_value;
  if (wanted) fields_.push_back(field);
}

void Preset::add(Port port, bool wanted, const Operand& operand) {
  operand_positions_[static_cast<int>(port)] = wanted ? static_cast<int>(operands_.size()) : -1;
  if (wanted) operands_.push_back(operand);
}

}  // namespace rtk::rows

// The options that every quantiser's call ends with.
#define RT_QUANTIZER \
  "group, amax_floor, pow2, format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula"

namespace rtk {

const Op& hadamard_op() {
  static const Op& op = rows::make_op({"hadamard",
                                       "x, out, *, width, pre, post, scale, matrix",
                                       {"dtype=bf16 m=8192 n=5120 width=128 post=f16,f32",
                                        "dtype=f16 out=f32 m=8192 n=4096 width=1024 pre=bf16 scale=0.5",
                                        "dtype=bf16 m=4096 n=8192 width=8192", "dtype=bf16 m=8192 n=5120 width=5120"}});
  return op;
}

const Op& hadamard_quantize_op() {
  static const Op& op =
      rows::make_op({"hadamard_quantize",
                     "x, q, scales, *, width, pre, scale, " RT_QUANTIZER ", matrix, per_matrix",
                     {"dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16",
                      "dtype=f16 out=e5m2fnuz m=8192 n=4096 width=64 group=32 amax_floor=0.0001 pow2=true",
                      "dtype=bf16 m=8192 n=2880 width=32 format=mxfp4 scale_layout=swizzled",
                      "dtype=bf16 out=i8 m=8192 n=3584 width=448 group=128"}});
  return op;
}

const Op& quantize_op() {
  static const Op& op =
      rows::make_op({"quantize",
                     "x, q, scales, *, " RT_QUANTIZER ", per_matrix",
                     {"dtype=bf16 out=e4m3fnuz m=8192 n=7168 group=128", "dtype=f32 out=e5m2 m=8192 n=2880",
                      "dtype=bf16 m=8192 n=4096 format=int4", "dtype=bf16 m=8192 n=4097",
                      "dtype=f16 out=i8 m=8192 n=4096 inv_scale=true",
                      "dtype=bf16 m=64 heads=100 n=2880 format=mxfp8 scale_layout=swizzled per_matrix=true",
                      "dtype=bf16 m=8192 n=8192 format=nvfp4 inv_scale=true"}});
  return op;
}

const Op& dequantize_op() {
  static const Op& op =
      rows::make_dequantize_op({"dequantize",
                                "q, scales, out, *, format, group, scale_layout, inv_scale, per_matrix",
                                {"dtype=bf16 m=8192 n=7168 group=128",
                                 "dtype=f16 m=8192 n=2880 format=nvfp4 scale_layout=swizzled inv_scale=true",
                                 "dtype=f32 q=i8 m=8192 n=4096", "dtype=bf16 m=8192 n=4097 group=128"}});
  return op;
}

const Op& rms_norm_op() {
  static const Op& op = rows::make_op(
      {"rms_norm",
       "x, weight, out, *, eps, residual, residual_out, weight_offset, round_before_weight, width, pre, scale, matrix",
       {"dtype=bf16 m=8192 n=4096 residual=true round_before_weight=true", "dtype=bf16 m=8192 n=2884 residual=true"}});
  return op;
}

const Op& rms_norm_quantize_op() {
  static const Op& op = rows::make_op(
      {"rms_norm_quantize",
       "x, weight, q, scales, *, out, eps, residual, residual_out, weight_offset, round_before_weight, width, pre, "
       "scale, " RT_QUANTIZER ", matrix, per_matrix",
       {"dtype=bf16 m=8192 n=4096 residual=true width=128",
        "dtype=f16 m=8192 n=2880 weight=f32 weight_offset=1 normed=true group=128"}});
  return op;
}

const Op& act_and_mul_op() {
  static const Op& op = rows::make_op(
      {"act_and_mul",
       "gate, up, out, *, activation, clamp, width, pre, scale, matrix",
       {"dtype=bf16 m=8192 n=14336", "dtype=bf16 m=8192 n=2880 activation=swiglu_oai clamp=7 interleaved=true"}});
  return op;
}

const Op& act_and_mul_quantize_op() {
  static const Op& op = rows::make_op(
      {"act_and_mul_quantize",
       "gate, up, q, scales, *, activation, clamp, width, pre, scale, " RT_QUANTIZER ", matrix, per_matrix",
       {"dtype=bf16 m=8192 n=14336 width=128", "dtype=f16 m=8192 n=15360 activation=gelu_tanh group=128",
        "dtype=bf16 m=8192 n=2880 format=mxfp8 scale_layout=packed scale_rounding=down"}});
  return op;
}

}  // namespace rtk

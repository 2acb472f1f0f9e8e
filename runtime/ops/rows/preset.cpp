#include "ops/rows/preset.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/rows/op.h"

namespace rtk::rows {

Preset::Preset(Definition definition) : definition_(std::move(definition)) {
  using Kind = Field::Kind;
  using Role = Operand::Role;
  const bool quantizes = takes("q");

  add(Port::x, true, {"x"});
  add(Port::out, true, quantizes ? Operand{"q", Role::output} : Operand{"out", Role::output, false, false, 0});
  add(Port::scales, quantizes, {.name = "scales", .role = Role::output, .any_strides = true});
  add(Port::pre0, takes("pre"), {.name = "pre[0]", .optional = true});
  add(Port::pre1, takes("pre"), {.name = "pre[1]", .optional = true});
  add(Port::post0, takes("post"), {.name = "post[0]", .optional = true});
  add(Port::post1, takes("post"), {.name = "post[1]", .optional = true});

  // A type of 0 is that of the input, or a tensor that is left out.
  add(Option::dtype, true, {"dtype", Kind::dtype});
  add(Option::out, true, {"out", Kind::dtype, quantizes ? as_field(DType::e4m3) : 0});
  add(Option::m, true, {"m", Kind::size});
  add(Option::n, true, {"n", Kind::size});
  add(Option::width, takes("width"), {"width", Kind::integer}, 1);
  add(Option::pre, takes("pre"), {"pre", Kind::dtypes, 0});
  add(Option::post, takes("post"), {"post", Kind::dtypes, 0});
  add(Option::scale, takes("scale"), {"scale", Kind::real, 0});
  add(Option::group, takes("group"), {"group", Kind::integer, 0});
  add(Option::amax_floor, takes("amax_floor"), {"amax_floor", Kind::real, 0});
  add(Option::pow2, takes("pow2"), {"pow2", Kind::flag, 0});
}

Signature Preset::signature() const {
  return {.name = definition_.name, .fields = fields_, .operands = operands_, .call = definition_.call};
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

namespace rtk {

const Op& hadamard_op() {
  static const Op& op = rows::make_op(
      {"hadamard",
       "x, out, *, width, pre, post, scale",
       {"dtype=bf16 m=8192 n=5120 width=128 post=f16,f32",
        "dtype=f16 out=f32 m=8192 n=4096 width=1024 pre=bf16 scale=0.5", "dtype=bf16 m=4096 n=8192 width=8192"}});
  return op;
}

const Op& hadamard_quantize_op() {
  static const Op& op =
      rows::make_op({"hadamard_quantize",
                     "x, q, scales, *, width, pre, scale, group, amax_floor, pow2",
                     {"dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16",
                      "dtype=f16 out=e5m2fnuz m=8192 n=4096 width=64 group=32 amax_floor=0.0001 pow2=true"}});
  return op;
}

const Op& quantize_op() {
  static const Op& op =
      rows::make_op({"quantize",
                     "x, q, scales, *, group, amax_floor, pow2",
                     {"dtype=bf16 out=e4m3fnuz m=8192 n=7168 group=128", "dtype=f32 out=e5m2 m=8192 n=2880"}});
  return op;
}

}  // namespace rtk

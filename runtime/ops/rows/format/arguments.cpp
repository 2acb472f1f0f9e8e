#include "ops/rows/format/arguments.h"

#include <numeric>

#include "core/extent.h"

namespace rtk::rows {
namespace {

/// In the order of ScaleRule.
constexpr std::string_view rule_names[] = {"ratio",   "reciprocal", "divide", "mx_up",       "mx_down",
                                           "mx_even", "nvfp4",      "given",  "given_divide"};

std::string_view element_name(DType type) {
  return type == DType::u8 ? "i4x2" : rt::detail::dtypes[static_cast<int>(type) - 1].name;
}

template <typename... Other>
void refuse_any(const Problem& problem, std::initializer_list<Option> options, const Other&... other) {
  for (const Option option : options) {
    if (option.is_set(problem)) problem.op->refuse(problem.op->fields[option.at].name, " contradicts ", other...);
  }
}

Dims rows_with_scales(Dims x, i64 group_rows) {
  if (group_rows > 1 && x.size() > 1) x[x.size() - 2] = ceil_div(x[x.size() - 2], group_rows);
  return x;
}

void check_scales_shape(const Op& op, const Storage& storage, const Tensor& scales, const Dims& x) {
  const Dims wanted = storage.scales_shape(x);
  if (storage.layout == ScaleLayout::swizzled) {
    Storage by_matrix = storage;
    by_matrix.per_matrix = true;
    const i64 count = is_empty(scales) ? 0 : element_count(scales);
    const auto holds = [&](const Dims& shape) {
      return count == std::reduce(shape.begin(), shape.end(), i64{1}, std::multiplies());
    };
    // Matrices of whole tiles, and a single matrix, lie the same either way.
    if (!storage.per_matrix && by_matrix.matrices(x) > 1 && by_matrix.rows_together(x) % device::scale_tile_rows != 0 &&
        scales.rank() > 1 && (scales.shape[0] == x[0] || scales.shape[0] == by_matrix.matrices(x)) && count != 0 &&
        holds(by_matrix.scales_shape(x))) {
      op.refuse("scales has shape ", scales.shape, ", as if each matrix of ", x,
                " had swizzled scales of its own; set per_matrix for that, or pass ", wanted,
                " for one layout of all the rows");
    }
    if (holds(wanted) && (count == 0 || is_contiguous(scales))) return;
    op.refuse("scales has shape ", scales.shape, " and strides ", scales.strides, "; swizzled, it should be ", wanted,
              " or another contiguous shape of that size: the rows rounded up to 128, times the groups to 4");
  }
  if (scales.shape == wanted) return;
  Dims leading = wanted;
  leading.resize(leading.size() - 1);
  const bool has_one = wanted[wanted.size() - 1] == 1;
  if (has_one && scales.shape == leading) return;
  op.refuse("scales has shape ", scales.shape, "; it should be ", has_one ? cat(leading, " or ") : "", wanted,
            ", one for each ",
            storage.layout == ScaleLayout::packed ? "four groups"
            : storage.group_size() != 0           ? "group"
                                                  : "row");
}

}  // namespace

void Quantizer::add_to(Spec& spec) const {
  spec.constant("group", group()).flag("inverts_scale", inverts_scale).flag("per_matrix", per_matrix);
  spec.member("static constexpr auto scale_layout = ScaleLayout::", name_of(static_cast<ScaleLayout>(layout)));
  spec.type("Quantizer", cat("Format<", element_name(element.dtype()), ", ScaleRule::",
                             rule_names[static_cast<int>(rule)], ", ", scale.dtype(), capped ? ", true>" : ", false>"));
}

std::string Quantizer::name() const {
  const auto own = static_cast<ScaleLayout>(layout);
  return cat(element_name(element.dtype()), group() > 1 ? cat("_g", group()) : "",
             rule != ScaleRule::ratio ? cat('_', rule_names[static_cast<int>(rule)]) : "",
             own != ScaleLayout::strided ? cat('_', name_of(own)) : "");
}

FormatArguments::FormatArguments(Declarations& declare, Operand::Role role)
    : q(declare.tensor({"q", role})),
      scales(declare.tensor({.name = "scales", .role = role, .optional = true, .any_strides = true})),
      inv_scale(declare.tensor({.name = "inv_scale", .optional = true, .as_arranged = !declare.is_named()})),
      static_scale(declare.tensor({.name = "static_scale", .optional = true, .as_arranged = true})),
      to(declare.option({"to", Field::Kind::dtype, 0})),
      group(declare.option({"group", Field::Kind::integer, 0})),
      format(declare.option({"format", Field::Kind::choice, 0, format_names})),
      scale_type(declare.inferred({"scales", Field::Kind::dtype, 0})),
      scale_layout(declare.option({"scale_layout", Field::Kind::choice, 0, scale_layout_names})),
      has_inv_scale(declare.inferred({"inv_scale", Field::Kind::flag, 0})),
      has_static_scale(declare.inferred({"static_scale", Field::Kind::flag, 0})),
      per_matrix(declare.option({"per_matrix", Field::Kind::flag, 0})),
      n_(declare.n) {}

Storage FormatArguments::storage(const Problem& problem) const {
  return {format.choice<Format>(problem), group.of(problem), scale_layout.choice<ScaleLayout>(problem),
          // Release 1.1's problem text has e4m3 for the type of any format.
          to.dtype(problem) != DType::e4m3 ? to.dtype(problem) : DType{}, scale_type.dtype(problem),
          per_matrix.is_set(problem)};
}

Quantizer FormatArguments::quantizer(const Problem& problem) const {
  const Storage own = storage(problem);
  return {.element = own.element(),
          .scale = own.scale(),
          .rule = own.format == Format::nvfp4 ? ScaleRule::nvfp4
                  : own.is_mx()               ? ScaleRule::mx_up
                  : is_static(problem)        ? ScaleRule::given
                                              : ScaleRule::ratio,
          .inverts_scale = has_static_scale.is_set(problem),
          .layout = static_cast<rt::device::ScaleLayout>(own.layout),
          .log_group = static_cast<u8>(ceil_log2(own.group_size())),
          .per_matrix = own.per_matrix && own.layout == ScaleLayout::swizzled};
}

Layout FormatArguments::describe(const Call& call, const Tensor& x, std::string_view name_of_x, Problem& problem,
                                 i64 group_rows) const {
  const Op& op = *problem.op;
  const Tensor &codes = q.of(call), &given_scales = scales.of(call);
  const Storage asked = storage(problem);
  const bool has_asked = to.is_set(problem);
  to.set(problem, as_field(codes.dtype));
  scale_type.set(problem, as_field(given_scales.dtype));
  has_inv_scale.set(problem, inv_scale.of(call).given() ? 1 : 0);
  has_static_scale.set(problem, static_scale.of(call).given() ? 1 : 0);
  Storage own = storage(problem);
  own.q = codes.dtype;

  if (is_static(problem) == given_scales.given()) {
    if (given_scales.given())
      op.refuse(name_of(call, tensor_scale(call)), " contradicts scales: a static quantiser has no scales");
    op.refuse("scales is missing; only a static quantiser has none, and that takes inv_scale and no format");
  }

  own.check(op.name, columns_of(x));  // The shapes mean nothing until this is known to be sound.
  if (has_asked && own.element() != asked.element())
    op.refuse("q is ", codes.dtype, "; it should be ", asked.element(), ", as quantize's `to` says");
  if (const Dims wanted = own.q_shape(x.shape); codes.shape != wanted) {
    op.refuse("q has shape ", codes.shape, "; it should be ", wanted,
              own.codes_in_byte() == 1 ? ", as " : ", with a byte for every two columns of ", name_of_x,
              own.codes_in_byte() == 1 ? " is" : "");
  }
  if (given_scales.given()) check_scales_shape(op, own, given_scales, rows_with_scales(x.shape, group_rows));
  return std::max(layout_of(codes), own.layout == ScaleLayout::swizzled ? layout_of(given_scales) : Layout::dense);
}

void FormatArguments::check_one_tensor_scale(const Call& call) const {
  if (const Tensor& one = tensor_scale(call).of(call);
      one.given() && (one.dtype != DType::f32 || is_empty(one) || element_count(one) != 1))
    call.options.op->refuse(name_of(call, tensor_scale(call)), " is ", one.dtype, " of shape ", one.shape,
                            "; it should be one f32");
}

void FormatArguments::check(const Problem& problem) const {
  const Storage own = storage(problem);
  own.check(problem.op->name, n_.of(problem));
  if (!has_tensor_scale(problem)) return;
  if (has_static_scale.is_set(problem)) refuse_any(problem, {has_inv_scale}, "static_scale, which is its reciprocal");
  refuse_if_static(problem, {group, scale_type, scale_layout, per_matrix});
  if (own.is_mx() || own.format == Format::int4)
    refuse_with_format(problem, {has_inv_scale, has_static_scale}, "has no scale for the tensor");
}

void FormatArguments::refuse_if_static(const Problem& problem, std::initializer_list<Option> options) const {
  if (!is_static(problem)) return;
  refuse_any(problem, options, has_static_scale.is_set(problem) ? "static_scale" : "inv_scale",
             ", which makes the quantiser static, with no scales");
}

void FormatArguments::refuse_with_format(const Problem& problem, std::initializer_list<Option> options,
                                         std::string_view reason) const {
  refuse_any(problem, options, "format=", name_of(format.choice<Format>(problem)), ", which ", reason);
}

void FormatArguments::check_spelt_out(const Call& call) const {
  if (format.choice<Format>(call.options) != Format::nvfp4 || inv_scale.of(call).given() ||
      static_scale.of(call).given())
    return;
  call.options.op->refuse(
      "format=nvfp4 needs inv_scale, the tensor's global scale, such as 448 * 6 / amax. ModelOpt's checkpoints hold "
      "its reciprocal",
      static_scale.at >= 0 ? ", which may be passed as static_scale" : "");
}

void FormatArguments::make_canonical(Problem& problem) const {
  const Storage own = storage(problem);
  const bool says_scale_type =
      own.format == Format::none && own.layout == ScaleLayout::strided && own.scales == DType::e8m0;
  if (!says_scale_type) scale_type.set(problem, 0);
  if (own.layout != ScaleLayout::swizzled) per_matrix.set(problem, 0);  // Strides say it all.
  to.set(problem, as_field(own.format == Format::none || own.q == DType::e5m2 ? own.q : DType{}));
  if (own.format != Format::none && own.format != Format::int4) group.set(problem, 0);
}

Dims FormatArguments::strides_of_scales(const Call& call, const Tensor& x) const {
  if (!is_swizzled(call.options)) return scales.of(call).strides;
  Dims shape = x.shape;
  shape[shape.size() - 1] = 1;
  if (per_matrix.is_set(call.options) && shape.size() > 2)
    shape[shape.size() - 2] = round_up(shape[shape.size() - 2], device::scale_tile_rows);
  return rt::contiguous_strides(shape);
}

TensorAt FormatArguments::keeps_apart(const Call& call, const Tensor& x, int outer, int inner) const {
  if (!merge_in(q.of(call), outer, inner)) return q;
  return merge_in(strides_of_scales(call, x), x, outer, inner) ? TensorAt{} : scales;
}

device::ScalesParams FormatArguments::pass(const Call& call, const Tensor& x, const Rows& rows) const {
  const Tensor& given = scales.of(call);
  const Storage own = storage(call.options);
  device::ScalesParams params{};
  params.tensor_scale = static_cast<const float*>(tensor_scale(call).of(call).data);
  if (own.layout != ScaleLayout::strided) params.groups = own.groups_in_row(rows.n());
  if (own.layout != ScaleLayout::swizzled) {
    params.rows = rows.of(given);
    if (given.rank() == x.rank()) params.group_stride = column_stride(given);
    return params;
  }
  params.rows = rows.of(given.data, strides_of_scales(call, x));
  params.group_stride = round_up(params.groups, device::scale_tile_groups) * device::scale_tile_rows;
  params.matrices = params.groups != 0 ? own.matrices(x.shape) : 0;
  params.matrix_rows = own.rows_together(x.shape);
  return params;
}

void FormatArguments::arrange(Call& call, const Tensor& x, i64 group_rows) const {
  const Storage own = storage(call.options);
  q.arrange(call, own.element(), own.q_shape(x.shape));
  const Dims shape = own.scales_shape(rows_with_scales(x.shape, group_rows));
  if (!is_static(call.options))
    scales.arrange(
        call, own.scales_type(),
        is_swizzled(call.options) && shape.size() == 2 ? Dims{static_cast<u64>(shape[0]) * shape[1]} : shape);
  if (has_inv_scale.is_set(call.options)) inv_scale.arrange(call, DType::f32, {1});
  if (has_static_scale.is_set(call.options)) static_scale.arrange(call, DType::f32, {1});
}

}  // namespace rtk::rows

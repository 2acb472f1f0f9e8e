// The router's arguments, their checks, and the shapes of its outputs.
#include "ops/route/op.h"

#include "ops/rows/tensors/indices.h"

namespace rtk::route {
namespace {

// In the order of Scoring and of ExpertLayout.
constexpr std::string_view scoring_names[] = {"softmax", "sigmoid"};
constexpr std::string_view layout_names[] = {"none", "packed", "masked", "sorted"};

/// A group has at least a lane of the narrowest warp.
constexpr int most_groups = 32;
constexpr int most_align = 1024;

/// So that every row's number fits an i32, padding and all.
constexpr i64 most_choices_in_all = i64{1} << 30;

}  // namespace

Declared::Declared(const std::optional<rows::RowRecipe>& own)
    : k(add(Field{"k", Field::Kind::integer})),
      renormalize(add(Field{"renormalize", Field::Kind::flag})),
      scoring(add(Field{"scoring", Field::Kind::choice, 0, scoring_names})),
      factor(add(Field{"factor", Field::Kind::real, as_field(1.0F)})),
      groups(add(Field{"groups", Field::Kind::integer, 0})),
      keep_groups(add(Field{"keep_groups", Field::Kind::integer, 0})),
      layout(add(Field{"layout", Field::Kind::choice, 0, layout_names})),
      align(add(Field{"align", Field::Kind::integer, 1})),
      capacity(add(Field{"capacity", Field::Kind::integer, 0})),
      local_experts(add(Field{"local_experts", Field::Kind::integer, 0})),
      dtype(add(Field{"dtype", Field::Kind::dtype})),
      m(add(Field::tokens("m"))),
      experts(add(Field{"experts", Field::Kind::integer})),
      bias_type(add(Field{"bias", Field::Kind::dtype, 0})),
      has_map(add(Field{"expert_map", Field::Kind::flag, 0})),
      has_padding(add(Field{"is_padding", Field::Kind::flag, 0})),
      logits(add(Operand{"logits"})),
      bias(add(Operand{.name = "bias", .optional = true})),
      expert_map(add(Operand{.name = "expert_map", .optional = true, .as_arranged = true})),
      is_padding(add(Operand{.name = "is_padding", .optional = true, .as_arranged = true})) {
  const auto output = [&](std::string_view name, bool optional) {
    return add(Operand{.name = name, .role = Operand::Role::output, .optional = optional, .as_arranged = true});
  };
  weights = output("weights", false);
  ids = output("ids", false);
  rows = output("rows", true);
  ends = output("ends", true);
  counts = output("counts", true);
  sorted_ids = output("sorted_ids", true);
  block_experts = output("block_experts", true);
  padded_total = output("padded_total", true);
  if (!own) return;
  if (own->own->reads_by_index())
    refuse("route: its recipe takes the tokens as they are, so it cannot gather or combine");
  recipe.emplace(*this, *own, [&](std::string_view name) {
    if (name == "slots" || name == "expert_slots" || name == "counts" || name == "ends") return std::string();
    return cat(find(name).at >= 0 ? "recipe." : "", name);
  });
  recipe->default_to("expert_slots", rows);
}

void RouteOp::fix_options(const Problem& options, std::string text) {
  set_defaults(options);
  shared_ = options.op;
  text_ = std::move(text);
}

bool RouteOp::is_scattered(const Problem& of_recipe, std::string_view output) const {
  const rows::Declarations& declared = recipe->op().declared;
  if (output == "out") return declared.scatters.front().is_set(of_recipe);
  return (output == "q" || output == "scales") && declared.scatters.back().is_set(of_recipe);
}

void RouteOp::settle(const Problem& problem, Problem& of_recipe) const {
  const rows::RowOp& op = recipe->op();
  if (!is_scattered(of_recipe, "out") && !is_scattered(of_recipe, "q")) return;
  if (layout_of(problem) == ExpertLayout::none) refuse("scatter=true needs a layout, which says where the rows go");
  op.declared.copies.set(of_recipe, k.of(problem));
  const bool has_layout =
      op.option("quantize.scale_layout").is_set(of_recipe) || op.option("quantize.group").is_set(of_recipe);
  if (layout_of(problem) == ExpertLayout::masked && is_scattered(of_recipe, "q") && has_layout)
    op.option("quantize.per_matrix").set(of_recipe, 1);
}

i64 RouteOp::local_experts_of(const Call& call) const {
  return local_experts.is_set(call.options) ? local_experts.of(call.options) : logits.of(call).shape[1];
}

/// Unless it is set, it is what the outputs that are given hold, or else enough for any routing.
i64 RouteOp::capacity_of(const Call& call) const {
  const Problem& options = call.options;
  const bool is_masked = layout_of(options) == ExpertLayout::masked;
  if (capacity.is_set(options)) return capacity.of(options);
  if (sorted_ids.of(call).rank() == 1) return sorted_ids.of(call).shape[0];
  for (const std::string_view name : {"q", "out"}) {
    const Tensor& output = find(name).of(call);
    if (output.rank() == (is_masked ? 3 : 2) && is_scattered(recipe->problem(options, 0), name))
      return output.shape[is_masked ? 1 : 0];
  }
  const i64 tokens = logits.of(call).shape[0], choices = tokens * k.of(options), step = align.of(options);
  return is_masked ? tokens : round_up(choices + std::min(choices, local_experts_of(call)) * (step - 1), step);
}

std::optional<Dims> RouteOp::shape_of(const Call& call, TensorAt output) const {
  const ExpertLayout own = layout_of(call.options);
  const auto only_if = [](bool exists, const Dims& shape) { return exists ? std::optional(shape) : std::nullopt; };
  if (output.at <= rows.at)
    return only_if(output.at != rows.at || own != ExpertLayout::none, {logits.of(call).shape[0], k.of(call.options)});
  if (output.at <= counts.at)
    return only_if(own == (output.at == ends.at ? ExpertLayout::packed : ExpertLayout::masked),
                   {local_experts_of(call)});
  if (own != ExpertLayout::sorted) return {};
  return Dims{output.at == padded_total.at
                  ? 1
                  : capacity_of(call) / (output.at == block_experts.at ? align.of(call.options) : 1)};
}

/// A vector of static scales has one for each expert of packed rows.
Call RouteOp::call_of_recipe(const Call& call) const {
  Call own = recipe->call(call);
  const bool is_by_expert = std::ranges::any_of(std::array{"static_scale", "inv_scale"}, [&](std::string_view name) {
    return find(name).of(call).rank() == 1 && find(name).of(call).shape[0] > 1;
  });
  if (is_by_expert && is_scattered(own.options, "q")) {
    const std::span<const Operand> theirs = recipe->op().operands;
    own.tensors[std::ranges::find(theirs, "ends", &Operand::name) - theirs.begin()] = ends.of(call);
  }
  return own;
}

void RouteOp::describe_recipe(const Call& call, Problem& problem) const {
  const Call own = call_of_recipe(call);
  const Tensor& x = own.tensors[0];
  if (x.rank() != 2 || x.shape[0] != m.of(problem))
    refuse("x has shape ", x.shape, "; it should be [", m.of(problem), ", n], with a row for each of logits");
  const Problem described = recipe->describe(own);
  recipe->put(described, problem);
  problem.layout = described.layout;
  for (const std::string_view name : {"q", "out"}) {
    const Tensor& output = find(name).of(call);
    if (output.rank() != 3 || layout_of(problem) != ExpertLayout::masked) continue;
    if (output.shape[0] != local_experts_of(call) || output.shape[1] != capacity_of(call))
      refuse(name, " has shape ", output.shape, "; it should be [", local_experts_of(call), ", ", capacity_of(call),
             ", n], the experts and their capacity");
  }
}

Problem RouteOp::describe(const Call& call) const {
  Problem problem = call.options;
  const Tensor& scores = logits.of(call);
  if (scores.rank() != 2) refuse("logits has shape ", scores.shape, "; it should be [tokens, experts]");
  dtype.set(problem, as_field(scores.dtype));
  m.set(problem, scores.shape[0]);
  experts.set(problem, scores.shape[1]);
  bias_type.set(problem, as_field(bias.of(call).dtype));
  has_map.set(problem, expert_map.of(call).given() ? 1 : 0);
  has_padding.set(problem, is_padding.of(call).given() ? 1 : 0);
  problem.layout = Layout::dense;
  check(problem);  // The shapes mean nothing until the options are known to be sound.

  const auto check_tensor = [&](TensorAt at, const Dims& shape, std::initializer_list<DType> types) {
    const Tensor& tensor = at.of(call);
    if (!tensor.given()) return;
    check_dtype(*this, operands[at.at].name, tensor.dtype, types);
    if (tensor.shape != shape || !(is_empty(tensor) || is_contiguous(tensor)))
      refuse(operands[at.at].name, " has shape ", tensor.shape, " and strides ", tensor.strides, "; it should be ",
             shape, ", and contiguous");
  };
  check_tensor(bias, {scores.shape[1]}, wide_floats);
  check_tensor(expert_map, {scores.shape[1]}, rows::index_types);
  check_tensor(is_padding, {scores.shape[0]}, {DType::u8, DType::i8});
  for (TensorAt at = weights; at.at <= padded_total.at; ++at.at) {
    const std::optional<Dims> shape = shape_of(call, at);
    if (shape.has_value() != at.of(call).given())
      refuse(operands[at.at].name, shape ? " is missing, and" : " is given, but", " layout is ",
             layout_names[layout.of(problem)]);
    const bool may_be_wide = at.at == ends.at || at.at == counts.at;
    if (shape)
      check_tensor(at, *shape,
                   at.at == weights.at ? std::initializer_list<DType>{DType::f32}
                   : may_be_wide       ? rows::index_types
                                       : std::initializer_list<DType>{DType::i32});
  }
  const i64 held = capacity_of(call);
  if (layout_of(problem) == ExpertLayout::sorted && held % align.of(problem) != 0)
    refuse("sorted_ids has ", held, " rows; it should have a multiple of align=", align.of(problem));
  if (held > INT32_MAX / (layout_of(problem) == ExpertLayout::masked ? local_experts_of(call) : 1))
    refuse("the capacity is ", held, "; the experts may have ", INT32_MAX, " rows between them");
  if (recipe) describe_recipe(call, problem);
  return problem;
}

void RouteOp::check(const Problem& problem) const {
  const i64 count = experts.of(problem), chosen = k.of(problem), parts = groups.of(problem),
            kept = keep_groups.of(problem);
  const ExpertLayout own = layout_of(problem);
  check_dtype(*this, "logits", dtype.dtype(problem), wide_floats);
  if (bias_type.is_set(problem)) check_dtype(*this, "bias", bias_type.dtype(problem), wide_floats);
  rows::check_finite(problem, "factor", factor.real(problem));
  check_config(*this, problem.config, 0);
  if (chosen < 1 || chosen > rows::most_choices)
    refuse("k is ", chosen, "; it should be from 1 to ", rows::most_choices);
  if (m.of(problem) > most_choices_in_all / chosen)
    refuse("there are ", m.of(problem), " tokens; the limit is ", most_choices_in_all / chosen);
  if ((parts == 0) != (kept == 0)) refuse(parts != 0 ? "groups needs keep_groups" : "keep_groups needs groups");
  if (parts > most_groups) refuse("groups is ", parts, "; the limit is ", most_groups);
  if (kept > parts) refuse("keep_groups=", kept, " contradicts groups=", parts, ", which is fewer");
  if (align.of(problem) < 1 || align.of(problem) > most_align)
    refuse("align is ", align.of(problem), "; it should be from 1 to ", most_align);
  if (align.of(problem) != 1 && (own == ExpertLayout::none || own == ExpertLayout::masked))
    refuse("align contradicts layout=", layout_names[layout.of(problem)], "; only packed and sorted rows are padded");
  if (own == ExpertLayout::none &&
      (capacity.is_set(problem) || local_experts.is_set(problem) || has_map.is_set(problem)))
    refuse(capacity.is_set(problem)  ? "capacity"
           : has_map.is_set(problem) ? "expert_map"
                                     : "local_experts",
           " needs a layout, since it only decides where rows go");
  if (own == ExpertLayout::sorted && capacity.of(problem) % align.of(problem) != 0)
    refuse("capacity=", capacity.of(problem), " contradicts align=", align.of(problem), ", which does not divide it");

  if (count == Field::unset) return;  // A recipe is being made.
  if (count < chosen || count > device::most_experts)
    refuse("there are ", count, " experts; there should be from k=", chosen, " to ", device::most_experts);
  if (local_experts.of(problem) > count)
    refuse("local_experts=", local_experts.of(problem), " contradicts logits, which has only ", count);
  if (local_experts.is_set(problem) && local_experts.of(problem) != count && !has_map.is_set(problem))
    refuse("local_experts needs expert_map");
  if (parts > 1 && (count % parts != 0 || count / parts < 2))
    refuse("groups=", parts, " contradicts the ", count,
           " experts; each group should have the same number, and at least two");
  if (parts > 1 && kept * (count / parts) < chosen)
    refuse("k=", chosen, " contradicts keep_groups=", kept, ", which leaves only ", kept * (count / parts), " experts");
}

void RouteOp::make_canonical(Problem& problem) const {
  problem.op = shared_;
  if (groups.of(problem) != 1) return;
  groups.set(problem, 0);
  keep_groups.set(problem, 0);
}

/// A scattered output is laid out as that of a plain call on the experts' rows.
rt::TensorLayout RouteOp::layout_of_output(const Call& call, int operand, DType wanted) const {
  if (logits.of(call).rank() != 2)
    refuse("logits has shape ", logits.of(call).shape, "; it should be [tokens, experts]");
  if (operand <= padded_total.at) {
    const std::optional<Dims> shape = shape_of(call, {operand});
    return shape ? rows::layout_like(unplaced(DType::i32, *shape), operand == weights.at ? DType::f32 : DType::i32)
                 : rt::TensorLayout{};
  }
  Call own = recipe->call(call);
  if (is_scattered(own.options, operands[operand].name)) {
    const i64 n = rows::columns_of(rows::rows_in(own, {0}));
    settle(call.options, own.options);  // Canonical options have lost what only shapes a new tensor.
    own.tensors[0].shape = layout_of(call.options) == ExpertLayout::masked
                               ? Dims{local_experts_of(call), capacity_of(call), n}
                               : Dims{capacity_of(call), n};
    for (const Option scatter : recipe->op().declared.scatters) scatter.set(own.options, 0);
  }
  return recipe->op().layout_of_output(own, recipe->own_position(operand), wanted);
}

}  // namespace rtk::route

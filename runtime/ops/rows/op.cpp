// What every call of a row op goes through. kernels.cpp has the part that depends on the kernel.
#include "ops/rows/op.h"

#include <numeric>

#include "core/extent.h"
#include "ops/rows/format/storage.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "ops/rows/recipe.h"
#include "ops/rows/reference/row.h"
#include "ops/rows/tensors/counts.h"
#include "ops/rows/tensors/scatter.h"

namespace rtk::rows {
namespace {

int position_of(const Declarations& declared, std::string_view key) {
  const auto found = std::ranges::find(declared.origins(), key, &Declarations::Origin::key);
  return found != declared.origins().end() ? static_cast<int>(found - declared.origins().begin()) : -1;
}

}  // namespace

DeclaredStages::DeclaredStages(RowOpDefinition given) : definition(std::move(given)), declared(definition.spelling) {
  declared.expression = definition.expression;
  for (const StageEntry& entry : stage_table) {
    const StageSet bit = bit_of(entry.make);
    if ((definition.stages & bit) == 0) continue;
    const Option is_present = declared.begin(entry.name, (definition.optional & bit) != 0);
    std::unique_ptr<Stage> stage = entry.make(declared);
    const std::size_t traits_bytes = stage->traits_bytes();
    members.push_back({bit, &entry, is_present, traits_bytes, std::move(stage), declared.tensors()});
  }
  declared.end_stages();
}

RowOp::RowOp(RowOpDefinition given)
    : DeclaredStages(std::move(given)),
      Op(declared.signature(definition.name, (definition.stages & bit_of(make_quantize)) != 0)),
      width_{position_of(declared, "rotate.width"), 1},
      matrix_{position_of(declared, "rotate.matrix")} {
  grammar = &recipe_grammar();
}

Option RowOp::option(std::string_view key) const { return {position_of(declared, key)}; }

void RowOp::defer_to(const RowOp& other) {
  const StageSet extra = other.definition.stages & ~definition.stages;
  if ((definition.stages & ~other.definition.stages) != 0 || (extra & ~other.definition.optional) != 0) return;
  Translation& translation = translations_.emplace_back(Translation{other.defaults(), {}, {}});
  for (const Member& theirs : other.members)
    theirs.is_present.set(translation.start, (theirs.bit & extra) == 0 ? 1 : 0);
  for (int at = 0; at < std::ssize(fields); ++at) {
    const int there = position_of(other.declared, declared.origins()[at].key);
    if (there >= 0) translation.moves.emplace_back(at, there);
    if (there < 0) translation.lost.push_back(at);
  }
}

void RowOp::fix_options(const Problem& options, std::string text, bool allocates_scales) {
  for (const Member& member : members) member.stage->check_spelt_out(options, nullptr);
  set_defaults(options);
  text_ = std::move(text);
  allocates_scales_ = allocates_scales;
}

/// A recipe has each stage's fields after that stage, and the input's type and sizes last.
void RowOp::append_fields(std::string& out, const Problem& problem) const {
  if (!definition.spelling.call.empty()) return Op::append_fields(out, problem);
  const auto append_those_of = [&](std::string_view stage) {
    for (int at = 0; at < std::ssize(fields); ++at) {
      if (declared.origins()[at].stage == stage) append_field(out, problem, at);
    }
  };
  for (const Member& member : members) {
    out += cat(&member != members.data() ? " | " : "", member.entry->name);
    append_those_of(member.entry->name);
  }
  append_those_of("");
}

/// A stage that takes a tensor with any strides judges its layout itself.
Layout RowOp::describe_rows(const Call& call, const Member& member) const {
  Layout layout = Layout::dense;
  for (const TensorAt at : member.tensors.rows) {
    const Tensor& tensor = at.of(call);
    if (!tensor.given()) continue;
    check_shape_of_x(call, at);
    if (!operands[at.at].any_strides) layout = std::max(layout, layout_of(tensor));
  }
  return layout;
}

Problem RowOp::describe(const Call& call) const {
  return viewed(call, [&](const Call& view) { return describe_view(view); });
}

Problem RowOp::describe_view(const Call& call) const {
  Problem problem = call.options;
  if (!declared.is_named()) {
    check_slots_are_taken(declared, call);
    describe_counts(declared, call, problem);
  }
  const Tensor& x = rows_in(call, declared.x);
  declared.dtype.set(problem, as_field(x.dtype));
  declared.n.set(problem, columns_of(x));
  Layout layout = operands[0].any_strides ? Layout::dense : layout_of(x);
  for (const Member& member : members) {
    const std::vector<TensorAt>& own = member.tensors.all;
    if (member.is_present.at >= 0) member.is_present.set(problem, own.front().of(call).given() ? 1 : 0);
    if (member.is_present.is_set(problem)) {
      layout = std::max(layout, describe_rows(call, member));
      layout = std::max(layout, member.stage->describe(call, problem));
    } else if (own.back().of(call).given()) {
      refuse(name_of(call, own.back()), " is given, but no ", name_of(call, own.front()));
    }
  }
  problem.layout = layout;
  Rows::describe(call, declared, [&](int outer, int inner) { return keeps_apart(call, outer, inner); }, problem);
  return problem;
}

TensorAt RowOp::keeps_apart(const Call& call, int outer, int inner) const {
  for (const Member& member : members) {
    for (const TensorAt at : member.tensors.rows) {
      if (!merge_in(at.of(call), outer, inner)) return at;
    }
    if (const TensorAt other = member.stage->keeps_apart(call, outer, inner); other.at >= 0) return other;
  }
  return {};
}

void RowOp::check(const Problem& problem) const {
  check_dtype(*this, operands[0].name, declared.dtype.dtype(problem), wide_floats);
  for (const Member& member : members) {
    if (member.is_present.is_set(problem)) member.stage->check(problem);
  }
  if (!declared.is_named()) {
    check_copies(declared, problem);
    check_counts(declared, problem);
  }
  constexpr StageSet rope = bit_of(make_rope);
  if (!is_pow2(width_.of(problem)) || matrix_.is_set(problem) || (definition.stages & rope) != 0) check_period(problem);
  check_config(*this, problem.config, 0);
}

/// A block holds a whole period while it mixes. Where shared memory is short, it makes up to 8 trips through it, each
/// with a share of the butterflies' columns. With fewer columns than that, the period has to fit every GPU's at once.
void RowOp::check_period(const Problem& problem) const {
  const Cost cost = cost_of(problem);
  const i64 most = cost.butterflies >= 8 && !cost.turns() ? max_width : 8192;
  if (cost.turns() && cost.period() > most)
    refuse("rope's heads line up with the rotation and the groups only every ", cost.period(),
           " columns, and the limit is ", most);
  if (!cost.mixes() || cost.period() <= most) return;
  const bool in_fours = cost.scale_layout != device::ScaleLayout::strided;
  refuse("group=", cost.group, " contradicts width=", cost.width(), ": ",
         in_fours ? "this scale_layout keeps four groups together, so " : "", "they line up only every ", cost.period(),
         " columns, and the limit is ", most);
}

void RowOp::check_spelt_out(const Call& call) const {
  for (const Member& member : members) member.stage->check_spelt_out(call.options, &call);
}

void RowOp::make_options_canonical(Problem& problem) const {
  for (const Member& member : members) member.stage->make_canonical(problem);
}

void RowOp::make_canonical(Problem& problem) const {
  make_options_canonical(problem);
  for (const auto& [start, moves, lost] : translations_) {
    if (!std::ranges::all_of(lost, [&](int at) { return problem[at] == fields[at].fallback; })) continue;
    auto values = start.values;
    for (const auto& [from, to] : moves) values[to] = problem[from];
    problem.op = start.op;
    problem.values = values;
    return;
  }
}

/// Text with no inv_scale is for the same kernel as a call with NVFP4's. A static quantiser has a variant of its own.
bool RowOp::shows_in_call(int field) const { return fields[field].name != "inv_scale"; }

rt::TensorLayout RowOp::layout_of_output(const Call& call, int operand, DType wanted) const {
  if (!allocates_scales_ && operands[operand].name == "scales") {
    refuse(
        "this format needs scale_layout before its scales can be allocated: swizzled for torch._scaled_mm on NVIDIA's "
        "GPUs, strided on AMD's, or packed for DeepGEMM");
  }
  for (const Member& member : members) {
    const std::vector<TensorAt>& own = member.tensors.all;
    if (std::ranges::count(own, operand, &TensorAt::at) == 0) continue;
    const bool lacks_input = member.is_present.at >= 0 && own.front().at != operand && !own.front().of(call).given();
    if (lacks_input) continue;
    return viewed(call, [&](const Call& view) {
      return member.stage->layout_of_output(view, rows_in(view, declared.x), {operand}, wanted);
    });
  }
  return {};
}

Call RowOp::arrange(const Problem& problem) const {
  Call call{problem, Operands(operands.size())};
  const Tensor x = arrange_x(declared, call);  // A stage that reads by index replaces it.
  if (declared.is_counted.is_set(problem)) declared.counts.arrange(call, DType::i32, {x.shape[0]});
  for (const Member& member : members) {
    if (!member.is_present.is_set(problem)) continue;
    for (const TensorAt at : member.tensors.rows) at.arrange(call, x.dtype, x.shape);
    member.stage->arrange(call, x);
  }
  return call;
}

bool RowOp::takes_any_strides(const Problem& problem, int operand) const {
  const bool is_swizzled =
      operands[operand].name == "scales" && cost_of(problem).scale_layout == device::ScaleLayout::swizzled;
  return operands[operand].any_strides && !is_swizzled;
}

i64 RowOp::row_step(const Problem& problem) const {
  i64 step = 1;
  for (const Member& member : members) step = std::lcm(step, member.stage->row_step(problem));
  return step;
}

void RowOp::fill_indices(const Call& on_host) const {
  viewed(on_host, [&](const Call& view) {
    fill_counts(declared, view);
    for (const Member& member : members) member.stage->fill_indices(view);
  });
}

Problem RowOp::round_up_sizes(const Problem& problem) const {
  Problem valid = problem;
  i64 n = declared.n.of(problem);
  for (const Member& member : members) n = std::max(n, member.stage->shortest_row(problem));
  declared.n.set(valid, round_up(n, row_step(problem)));
  if (declared.is_counted.is_set(problem))
    declared.heads.set(valid, std::min<i64>(declared.heads.of(problem), device::most_experts));
  return valid;
}

void RowOp::reference(const Call& call) const {
  viewed(call, [&](const Call& view) {
    reference_clear_scales({declared, view, 0});
    for (i64 number = 0; number < count_rows(view.tensors[0]); ++number) {
      ReferenceRow row(declared, view, number);
      if (!row.is_live()) continue;
      if (!reads_by_index()) row.values = row.read(row.x);
      for (const Member& member : members) {
        if (member.is_present.at < 0 || member.tensors.all.front().of(view).given()) member.entry->reference(row);
      }
    }
  });
}

}  // namespace rtk::rows

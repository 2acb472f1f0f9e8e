#include "ops/rows/tensors/scatter.h"

#include "rows/stages/scatter.h"

namespace rtk::rows {
namespace {

constexpr i64 arranged_page = 16;

bool scatters(const Declarations& declared, const Problem& problem) {
  return std::ranges::any_of(declared.scatters, [&](Option option) { return option.is_set(problem); });
}

}  // namespace

Scatter::Scatter(Declarations& declare, TensorAt output)
    : declared_(declare), output_(output), scatter_(declare.option({"scatter", Field::Kind::flag, 0})) {
  declare.scatters.push_back(scatter_);
}

u8 Scatter::copies(const Problem& problem) const {
  return is_set(problem) ? static_cast<u8>(std::max<i64>(declared_.copies.of(problem), 1)) : 0;
}

void Scatter::add_to(Cost& cost, int copies) {
  cost.takes_one_row |= copies != 0;
  cost.copies = std::max(cost.copies, copies);
}

void Scatter::add_to(KernelSource& source, std::string_view sink, int copies) {
  if (copies == 0) return;
  source.spec.constant(cat(sink, "_copies"), copies);
  source.parameter("ScatterParams", cat(sink, "_slots"));
  source.name += "_scattered";
  source.reads_indices = true;
}

TokenAxes Scatter::token_axes(const Call& call) const {
  const TensorAt at = indices(call);
  return {0, at.of(call).rank() - (at.at == declared_.expert_slots.at ? 1 : 0)};
}

int Scatter::slot_axes(const Call& call) const {
  return output_.of(call).rank() - (call.tensors[0].rank() - token_axes(call).count);
}

Tensor Scatter::rows_of_output(const Call& call) const {
  Tensor rows = call.tensors[0];
  rows.shape = output_.of(call).shape;
  rows.shape[rows.rank() - 1] = columns_of(call.tensors[0]);
  return rows;
}

Tensor Scatter::describe(const Call& call, Problem& problem) const {
  const Op& op = *problem.op;
  const Tensor &x = call.tensors[0], &slots = declared_.slots.of(call), &choices = declared_.expert_slots.of(call);
  if (slots.given() == choices.given()) {
    op.refuse(slots.given() ? "slots contradicts expert_slots; give one of them"
                            : "scatter=true needs slots, or expert_slots for several rows of each token");
  }
  const TokenAxes tokens = token_axes(call);
  const bool is_short = slots.rank() == 1 && x.rank() >= 2 && x.rank() <= 3 && slots.shape[0] < x.shape[0];
  if (is_short) {
    check_dtype(op, "slots", slots.dtype, index_types);
  } else {
    tokens.check(call, indices(call), slots.given() ? "[tokens...]" : "[tokens..., k]");
  }
  if (choices.given() && (columns_of(choices) < 1 || columns_of(choices) > most_choices))
    op.refuse("expert_slots has shape ", choices.shape, "; a token should have from 1 to ", most_choices, " rows");
  declared_.copies.set(problem, choices.given() ? columns_of(choices) : 0);

  const Tensor& output = output_.of(call);
  const int axes = slot_axes(call);
  const bool has_heads = x.rank() - tokens.count == 2;
  if (axes < 1 || axes > 2 || (has_heads && output.shape[axes] != x.shape[tokens.count])) {
    const std::string rest = cat(has_heads ? cat(x.shape[tokens.count], ", ") : "", columns_of(x), ']');
    op.refuse(name_of(call, output_), " has shape ", output.shape, "; to be scattered to, it should be [slots, ", rest,
              " or [pages, page, ", rest);
  }
  if (!is_empty(output) && count_along(output.shape, 0, axes) > INT32_MAX)
    op.refuse(name_of(call, output_), " has shape ", output.shape, "; it should have at most ", INT32_MAX, " slots");
  if (output.data == x.data && !is_empty(output) && !is_empty(x))
    op.refuse(name_of(call, output_), " overlaps x; rows cannot be scattered in place");
  return rows_of_output(call);
}

Dims Scatter::strides_along_x(const Call& call, const Dims& strides) const {
  const int rank = call.tensors[0].rank();
  Dims along;
  along.resize(rank);
  if (rank - token_axes(call).count == 2) along[rank - 2] = strides[slot_axes(call)];
  return along;
}

/// One slot may stand for a longer, padded batch, and then its own stride means nothing.
Dims Scatter::strides_of_indices(const Call& call) const {
  Dims strides = token_axes(call).strides_of(indices(call).of(call), call.tensors[0]);
  if (declared_.slots.of(call).rank() == 1) strides[0] = 1;
  return strides;
}

/// Where the slots keep tokens and heads apart, the output need not.
TensorAt Scatter::keeps_apart(const Call& call, int outer, int inner) const {
  const bool is_across_heads = inner >= token_axes(call).count;
  return is_across_heads || !merge_in(strides_of_indices(call), call.tensors[0], outer, inner) ? indices(call)
                                                                                               : TensorAt{};
}

void Scatter::pass(const Call& call, const Rows& rows, const Dims& strides_of_scales, Plan& plan) const {
  const Tensor &output = output_.of(call), &slots = declared_.slots.of(call);
  const int axes = slot_axes(call);
  const i64 page = axes == 2 && !is_empty(output) ? output.shape[1] : 1;
  const auto by_slot = [&](const Dims& strides) {
    const i64 stride = page > 1 ? strides[1] : 0;
    return device::SlotStrides{stride, strides[0] - page * stride};
  };
  plan.append(device::ScatterParams{pass_indices(call, indices(call), strides_of_indices(call), rows,
                                                 count_along(output.shape, 0, axes), "the output's slots"),
                                    slots.rank() == 1 ? slots.shape[0] : INT64_MAX, divisor(page),
                                    by_slot(output.strides), by_slot(strides_of_scales)});
}

void Scatter::refuse_to_allocate(const Call& call, TensorAt output) const {
  if (is_set(call.options))
    call.options.op->refuse(name_of(call, output), " is missing; a scattered output must be given");
}

Tensor Scatter::arrange(Call& call, const Tensor& x) const {
  const Dims tokens = arranged_tokens(declared_, call.options, x);
  const i64 choices = declared_.copies.of(call.options);
  if (choices != 0) declared_.expert_slots.arrange(call, DType::i32, extended(tokens, choices));
  if (choices == 0) declared_.slots.arrange(call, DType::i64, tokens);
  Dims shape{count_along(tokens, 0, tokens.size()) / arranged_page * copies(call.options) + copies(call.options),
             arranged_page};
  for (int axis = tokens.size(); axis < x.rank(); ++axis) shape = extended(shape, x.shape[axis]);
  return unplaced(x.dtype, shape);
}

void Scatter::fill_indices(const Call& call) const {
  if (is_set(call.options))
    fill_shuffled(indices(call).of(call), count_along(output_.of(call).shape, 0, slot_axes(call)));
}

void check_slots_are_taken(const Declarations& declared, const Call& call) {
  for (const TensorAt at : {declared.slots, declared.expert_slots}) {
    if (at.of(call).given() && !scatters(declared, call.options))
      call.options.op->refuse(name_of(call, at), " is given, but neither store nor quantize has scatter=true");
  }
}

void check_copies(const Declarations& declared, const Problem& problem) {
  if (const i64 copies = declared.copies.of(problem);
      copies != 0 && (copies > most_choices || !scatters(declared, problem)))
    problem.op->refuse("expert_slots is ", copies, "; it should be at most ", most_choices, ", and needs scatter=true");
}

}  // namespace rtk::rows

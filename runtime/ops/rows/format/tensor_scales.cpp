#include "ops/rows/format/tensor_scales.h"

#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

/// In the order of TensorScale.
constexpr std::string_view kind_names[] = {"one", "broadcast", "by_ends", "by_expert"};

constexpr i64 arranged_experts = 5;

}  // namespace

TensorScales::TensorScales(Declarations& declare, const FormatArguments& format, const Scatter& scatter)
    : declared_(declare),
      format_(format),
      scatter_(scatter),
      ends_(declare.tensor({.name = "ends", .optional = true, .as_arranged = true})),
      kind_(declare.inferred({"scale_shape", Field::Kind::choice, 0, kind_names})) {}

/// Where tokens go to the rows of [experts, capacity, n], the scale broadcasts against those.
TensorScale TensorScales::kind_of(const Call& call) const {
  const Tensor& scale = format_.tensor_scale(call).of(call);
  if (ends_.of(call).given()) return TensorScale::by_ends;
  if (kind_.at < 0 || scale.rank() < 2) return TensorScale::one;
  const bool goes_to_experts =
      scatter_.is_set(call.options) && declared_.expert_slots.of(call).given() && scatter_.slot_axes(call) == 2;
  return goes_to_experts && scale.rank() == format_.q.of(call).rank() ? TensorScale::by_expert : TensorScale::broadcast;
}

void TensorScales::describe(const Call& call, Problem& problem) const {
  const Op& op = *problem.op;
  const TensorScale own = kind_of(call);
  const TensorAt at = format_.tensor_scale(call);
  const Tensor &scale = at.of(call), &ends = ends_.of(call);
  kind_.set(problem, static_cast<i64>(own));
  if (own == TensorScale::one) {
    if (kind_.at >= 0 && scale.rank() == 1 && scale.shape[0] > 1) {
      op.refuse(name_of(call, at), " has shape ", scale.shape,
                "; it should be one f32, or [heads, 1] or [experts, 1, 1] "
                "to broadcast against the rows, or else come with ends");
    }
    return format_.check_one_tensor_scale(call);
  }
  if (!scale.given()) op.refuse("ends is given, but no static_scale or inv_scale for its experts");
  check_dtype(op, name_of(call, at), scale.dtype, {DType::f32});
  if (own == TensorScale::broadcast) {
    if (columns_of(scale) != 1) op.refuse(name_of(call, at), " has shape ", scale.shape, "; its last axis should be 1");
    return check_broadcasts(call, at);
  }
  if (own == TensorScale::by_ends) {
    check_dtype(op, "ends", ends.dtype, index_types);
    if (ends.rank() != 1 || ends.shape[0] < 1 || ends.shape[0] > device::most_experts)
      op.refuse("ends has shape ", ends.shape, "; it should be [experts], for 1 to ", device::most_experts, " of them");
  }
  const i64 experts = (own == TensorScale::by_ends ? ends : format_.q.of(call)).shape[0];
  if (scale.rank() == 0 || scale.shape[0] != experts || count_along(scale.shape, 0, scale.rank()) != experts ||
      !is_contiguous(scale))
    op.refuse(name_of(call, at), " has shape ", scale.shape, "; it should be contiguous, with a value for each of the ",
              experts, " experts");
}

void TensorScales::check(const Problem& problem) const {
  if (kind(problem) == TensorScale::one) return;
  if (!format_.has_tensor_scale(problem)) problem.op->refuse("scale_shape needs static_scale=true or inv_scale=true");
  if (kind(problem) == TensorScale::by_expert && !(scatter_.is_set(problem) && declared_.copies.is_set(problem)))
    problem.op->refuse("scale_shape=by_expert needs scatter=true and expert_slots");
}

void TensorScales::add_to(KernelSource& source, TensorScale kind) {
  if (kind == TensorScale::one) return;
  source.spec.member("static constexpr auto tensor_scale = TensorScale::", kind_names[static_cast<int>(kind)]);
  source.parameter("TensorScaleParams", "tensor_scale");
}

Dims TensorScales::strides(const Call& call) const {
  const Tensor& x = call.tensors[0];
  const TensorScale own = kind_of(call);
  if (own == TensorScale::broadcast) return broadcast_strides(format_.tensor_scale(call).of(call), x);
  Dims shape = x.shape;
  shape[x.rank() - 1] = 1;
  return own == TensorScale::by_ends && !scatter_.is_set(call.options) ? rt::contiguous_strides(shape) : Dims{};
}

TensorAt TensorScales::keeps_apart(const Call& call, int outer, int inner) const {
  return kind_of(call) != TensorScale::broadcast || merge_in(strides(call), call.tensors[0], outer, inner)
             ? TensorAt{}
             : format_.tensor_scale(call);
}

void TensorScales::pass(const Call& call, const Rows& rows, Plan& plan) const {
  if (kind_of(call) == TensorScale::one) return;
  const Tensor& ends = ends_.of(call);
  for (i64 at = 1; rows.are_on_cpu && ends.given() && at < ends.shape[0]; ++at) {
    if (const i64 before = load_index(ends, at - 1), end = load_index(ends, at); end < before)
      call.options.op->refuse("ends falls from ", before, " to ", end, "; it should be a running total of the rows");
  }
  plan.append(device::TensorScaleParams{rows.of(nullptr, strides(call)), ends.data, static_cast<u32>(ends.shape[0]),
                                        ends.dtype == DType::i64});
}

void TensorScales::arrange(Call& call, const Tensor& x) const {
  const TensorScale own = kind(call.options);
  if (own == TensorScale::one) return;
  Dims shape{arranged_experts};
  if (own == TensorScale::by_ends) ends_.arrange(call, DType::i32, shape);
  if (own == TensorScale::broadcast) shape = {x.shape[x.rank() - 2], 1};
  if (own == TensorScale::by_expert) {
    shape = format_.q.of(call).shape;
    for (int axis = 1; axis < shape.size(); ++axis) shape[axis] = 1;
  }
  format_.tensor_scale(call).arrange(call, DType::f32, shape);
}

/// The second expert has no row.
void TensorScales::fill_indices(const Call& call) const {
  const Tensor& q = format_.q.of(call);
  const i64 rows = scatter_.is_set(call.options) ? count_along(q.shape, 0, scatter_.slot_axes(call)) : count_rows(q);
  fill_with(ends_.of(call), [&](i64 expert) { return std::max<i64>(expert, 1) * rows / (arranged_experts - 1); });
}

}  // namespace rtk::rows

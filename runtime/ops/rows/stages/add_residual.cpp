// add_residual: T(T(v * residual_gate) + residual), which also goes to residual_out.
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

class AddResidual final : public StageWithBroadcasts<AddResidual> {
 public:
  enum class Sum : u8 { rounded, wide, kept_wide };

  struct Traits {
    Given gate;
    Sum sum;
  };

  /// The named calls, in which the stage is optional, write to `residual` unless they are given `residual_out`.
  explicit AddResidual(Declarations& declare)
      : residual_(declare.input({"residual"})),
        sums_(declare.output(
            {.name = "residual_out", .in_place_with = residual_.at, .defaults_to_input = declare.is_optional()})),
        dtype_(declare.dtype),
        wide_(declare.option({"wide", Field::Kind::flag, 0})),
        is_f32_(declare.inferred({"f32_residual", Field::Kind::flag, 0})) {
    broadcasts.emplace_back(declare, "residual_gate", Broadcast::Presence::unusual, Broadcast::Types::that_of_x);
  }

  Layout describe(const Call& call, Problem& problem) const override {
    const bool is_f32 = wide_.is_set(problem) && residual_.of(call).dtype == DType::f32;
    is_f32_.set(problem, is_f32 ? 1 : 0);
    if (!is_f32) {
      check_type_of_x(call, residual_);
      check_type_of_x(call, sums_);
    } else if (sums_.of(call).dtype != DType::f32) {
      problem.op->refuse("residual_out is ", sums_.of(call).dtype, "; it should be f32, as residual is");
    }
    return StageWithBroadcasts::describe(call, problem);
  }

  void check(const Problem& problem) const override {
    StageWithBroadcasts::check(problem);
    if (is_f32_.is_set(problem) && !wide_.is_set(problem)) problem.op->refuse("f32_residual=true needs wide=true");
  }

  void make_canonical(Problem& problem) const override {
    StageWithBroadcasts::make_canonical(problem);
    if (sum_of(problem) != Sum::rounded) return;
    wide_.set(problem, 0);
    is_f32_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{broadcasts[0].given(problem), sum_of(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    ++cost.early_stores;
    cost.sums_early = cost.sums > 0;
    cost.inputs += traits.sum != Sum::kept_wide ? 1 : 0;
    cost.holds_floats |= traits.sum != Sum::rounded;
    cost.converts_early |= traits.sum == Sum::kept_wide;
    traits.gate.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    const bool is_f32 = traits.sum == Sum::kept_wide;
    source.chain("add_residual", "AddResidual");
    source.name += "_residual";
    source.parameter("RowTensor", "residual_out");
    if (traits.gate) source.parameter("ResidualGate::Params", "residual_gate");
    if (is_f32) source.parameter("RowTensor", "residual");
    source.spec.type("ResidualGate", traits.gate.text());
    source.spec.type("WideResidual", is_f32 ? "Given<f32, Shape::rows>" : Given{}.text());
    source.spec.constant("residual_input", is_f32 ? 0 : source.next_input());
    source.has_wide_sum = traits.sum != Sum::rounded;
    if (source.has_wide_sum) source.spec.flag("has_wide_sum", true);
    source.ends_in_zeros &= !traits.gate;
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    plan.append(rows.of(sums_.of(call)));
    if (broadcasts[0].tensor.of(call).given()) broadcasts[0].pass(call, rows, plan);
    if (residual_.of(call).dtype != call.tensors[0].dtype) plan.append(rows.of(residual_.of(call)));
  }

  rt::TensorLayout layout_of_output(const Call& call, const Tensor& x, TensorAt /*output*/,
                                    DType /*wanted*/) const override {
    return layout_like(x, wide_.is_set(call.options) && residual_.of(call).dtype == DType::f32 ? DType::f32 : x.dtype);
  }

  void arrange(Call& call, const Tensor& x) const override {
    StageWithBroadcasts::arrange(call, x);
    if (!is_f32_.is_set(call.options)) return;
    for (const TensorAt at : {residual_, sums_}) at.arrange(call, DType::f32, x.shape);
  }

 private:
  Sum sum_of(const Problem& problem) const {
    if (!wide_.is_set(problem) || dtype_.dtype(problem) == DType::f32) return Sum::rounded;
    return is_f32_.is_set(problem) ? Sum::kept_wide : Sum::wide;
  }

  TensorAt residual_, sums_;
  Option dtype_, wide_, is_f32_;
};

}  // namespace

std::unique_ptr<Stage> make_add_residual(Declarations& declare) { return std::make_unique<AddResidual>(declare); }

}  // namespace rtk::rows

// add_residual: T(v + residual), which also goes to residual_out.
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

class AddResidual final : public StageOf<AddResidual> {
 public:
  struct Traits {};

  /// The named calls, in which the stage is optional, write to `residual` unless they are given `residual_out`.
  explicit AddResidual(Declarations& declare)
      : residual_(declare.input({"residual"})),
        sums_(declare.output(
            {.name = "residual_out", .in_place_with = residual_.at, .defaults_to_input = declare.is_optional()})) {}

  Layout describe(const Call& call, Problem& /*problem*/) const override {
    check_type_of_x(call, sums_);
    return Layout::dense;
  }

  static std::optional<Traits> traits(const Problem& /*problem*/) { return Traits{}; }

  static void add_to(Cost& cost, const Traits& /*traits*/) {
    ++cost.packed_stages;
    ++cost.inputs;
    ++cost.early_stores;
  }

  static void add_to(KernelSource& source, const Traits& /*traits*/) {
    source.chain("add_residual", "AddResidual");
    source.parameter("RowTensor", "add_residual");
    source.name += "_residual";
    source.spec.constant("residual_input", source.next_input());
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override { plan.append(rows.of(sums_.of(call))); }

 private:
  TensorAt residual_, sums_;
};

}  // namespace

std::unique_ptr<Stage> make_add_residual(Declarations& declare) { return std::make_unique<AddResidual>(declare); }

}  // namespace rtk::rows

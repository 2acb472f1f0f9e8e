// rms_norm: T(v / sqrt(mean(v * v) + eps) * (weight + weight_offset)).
#include "rows/stages/rms_norm.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

class RmsNorm final : public StageOf<RmsNorm> {
 public:
  struct Traits {
    TypeCode weight;
    bool round_before_weight;
  };

  explicit RmsNorm(Declarations& declare)
      : weight_(declare.tensor({"weight"})),
        dtype_(declare.dtype),
        weight_type_(declare.inferred({"weight", Field::Kind::dtype, 0})),
        eps_(declare.option({"eps", Field::Kind::real, as_field(RT_DEFAULT_EPS)})),
        weight_offset_(declare.option({"weight_offset", Field::Kind::real, as_field(0.0F)})),
        round_before_weight_(declare.option({"round_before_weight", Field::Kind::flag, 0})) {}

  Layout describe(const Call& call, Problem& problem) const override {
    const Tensor& weight = weight_.of(call);
    if (const i64 n = columns_of(call.tensors[0]); weight.rank() != 1 || weight.shape[0] != n)
      problem.op->refuse("weight has shape ", weight.shape, "; it should be [", n, "], the length of a row");
    weight_type_.set(problem, as_field(weight.dtype));
    return layout_of(weight);
  }

  void check(const Problem& problem) const override {
    if (const DType dtype = dtype_.dtype(problem), weight = type_of_weight(problem);
        weight != dtype && weight != DType::f32)
      problem.op->refuse("weight is ", weight, "; it should be ", dtype, ", as x is",
                         dtype != DType::f32 ? ", or f32" : "");
    check_not_negative(problem, "eps", eps_.real(problem));
    check_finite(problem, "weight_offset", weight_offset_.real(problem));
  }

  void make_canonical(Problem& problem) const override {
    if (weight_type_.of(problem) == dtype_.of(problem)) weight_type_.set(problem, 0);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{type_of_weight(problem), round_before_weight_.is_set(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    ++cost.sums;
    cost.weight_bytes += traits.weight.bytes();
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("rms_norm", "RmsNorm");
    source.parameter("RmsNormParams", "rms_norm");
    source.spec.type("Weight", traits.weight.dtype()).flag("round_before_weight", traits.round_before_weight);
    if (source.schedule == nullptr) return;
    // Weights that take up to 16 registers are asked for with the row, and so arrive while its squares are added up.
    // Shifting a row out of its window takes half of those.
    const int early_bytes = source.schedule->shared.window_bytes != 0 ? 32 : 64;
    source.spec.flag("weights_early", source.schedule->team.elements * traits.weight.bytes() <= early_bytes);
  }

  void pass(const Call& call, const Rows& /*rows*/, Plan& plan) const override {
    plan.append(
        device::RmsNormParams{weight_.of(call).data, eps_.real(call.options), weight_offset_.real(call.options)});
  }

  void arrange(Call& call, const Tensor& x) const override {
    weight_.arrange(call, type_of_weight(call.options), {columns_of(x)});
  }

 private:
  DType type_of_weight(const Problem& problem) const {
    return (weight_type_.is_set(problem) ? weight_type_ : dtype_).dtype(problem);
  }

  TensorAt weight_;
  Option dtype_, weight_type_, eps_, weight_offset_, round_before_weight_;
};

}  // namespace

std::unique_ptr<Stage> make_rms_norm(Declarations& declare) { return std::make_unique<RmsNorm>(declare); }

}  // namespace rtk::rows

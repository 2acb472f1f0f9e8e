// rms_norm: T(v / sqrt(mean(v * v) + eps) * (weight + weight_offset)). sandwich_norm is the same before a residual.
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

template <bool is_sandwich>
class RmsNorm final : public StageWithBroadcasts<RmsNorm<is_sandwich>> {
  using Base = StageWithBroadcasts<RmsNorm>;
  using Base::broadcasts;

 public:
  struct Traits {
    Given weight;
    bool round_before_weight;
  };

  explicit RmsNorm(Declarations& declare) {
    broadcasts.emplace_back(
        declare, is_sandwich ? "sandwich_weight" : "weight",
        is_sandwich || declare.is_named() ? Broadcast::Presence::required : Broadcast::Presence::usual);
    eps_ = declare.option({"eps", Field::Kind::real, as_field(RT_DEFAULT_EPS)});
    weight_offset_ = declare.option({"weight_offset", Field::Kind::real, as_field(0.0F)});
    round_before_weight_ = declare.option({"round_before_weight", Field::Kind::flag, 0});
  }

  void check(const Problem& problem) const override {
    Base::check(problem);
    check_not_negative(problem, "eps", eps_.real(problem));
    check_finite(problem, "weight_offset", weight_offset_.real(problem));
    if (weight_offset_.real(problem) != 0 && !broadcasts[0].given(problem))
      problem.op->refuse("weight is missing, and weight_offset is set");
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{broadcasts[0].given(problem), round_before_weight_.is_set(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    ++cost.sums;
    traits.weight.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    const std::string_view name = is_sandwich ? "SandwichNorm" : "Norm",
                           member = is_sandwich ? "sandwich_norm" : "rms_norm";
    Spec own;
    own.type("Weight", traits.weight.text()).flag("round_before_weight", traits.round_before_weight);
    own.flag("takes_wide_sum", source.take_wide_sum())
        .flag("ends_in_zeros", std::exchange(source.ends_in_zeros, false));
    own.member("template <typename Params> RT_FN static const auto& of(const Params& all) { return all.", member,
               "; }");
    if (source.schedule != nullptr) {
      // Weights that take up to 16 registers are asked for with the row, and so arrive while its squares are added up.
      // Shifting a row out of its window takes half of those.
      const int early_bytes = source.schedule->shared.window_bytes != 0 ? 32 : 64;
      own.flag("weights_early", source.schedule->team.elements * source.kind.cost.weight_bytes <= early_bytes);
    }
    source.spec.nest(name, own);
    source.chain("rms_norm", "RmsNorm", name);
    source.parameter(cat("RmsNormParams<", name, "::Weight>"), member);
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    Base::pass(call, rows, plan);
    plan.append(std::array{eps_.real(call.options), weight_offset_.real(call.options)});
  }

 private:
  Option eps_, weight_offset_, round_before_weight_;
};

}  // namespace

std::unique_ptr<Stage> make_sandwich_norm(Declarations& declare) { return std::make_unique<RmsNorm<true>>(declare); }
std::unique_ptr<Stage> make_rms_norm(Declarations& declare) { return std::make_unique<RmsNorm<false>>(declare); }

}  // namespace rtk::rows

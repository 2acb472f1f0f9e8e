// layer_norm: T((v - mean) / sqrt(variance + eps) * weight + bias).
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

class LayerNorm final : public StageWithBroadcasts<LayerNorm> {
 public:
  struct Traits {
    Given weight;
    Given bias;
  };

  explicit LayerNorm(Declarations& declare) : eps_(declare.option({"eps", Field::Kind::real, as_field(1e-5F)})) {
    broadcasts.emplace_back(declare, declare.has_stage("rms_norm") ? "layer_weight" : "weight",
                            Broadcast::Presence::usual);
    broadcasts.emplace_back(declare, "bias", Broadcast::Presence::unusual);
  }

  void check(const Problem& problem) const override {
    StageWithBroadcasts::check(problem);
    check_not_negative(problem, "eps", eps_.real(problem));
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{broadcasts[0].given(problem), broadcasts[1].given(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    cost.sums += 2;
    traits.weight.add_to(cost);
    traits.bias.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("layer_norm", "LayerNorm");
    source.spec.flag("layer_norm_takes_wide_sum", source.take_wide_sum());
    traits.weight.add_to(source, "LayerWeight", "layer_weight");
    traits.bias.add_to(source, "Bias", "bias");
    source.parameter("f32", "layer_norm_eps");
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    StageWithBroadcasts::pass(call, rows, plan);
    plan.append(eps_.real(call.options));
  }

 private:
  Option eps_;
};

}  // namespace

std::unique_ptr<Stage> make_layer_norm(Declarations& declare) { return std::make_unique<LayerNorm>(declare); }

}  // namespace rtk::rows

// act: T(act(T(v + act_bias))).
#include "ops/rows/stages/activations.h"
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

class Act final : public StageWithBroadcasts<Act> {
 public:
  struct Traits {
    Activation activation;
    Given bias;
  };

  explicit Act(Declarations& declare)
      : activation_(declare.option({"activation", Field::Kind::choice, 0, activation_names})) {
    broadcasts.emplace_back(declare, "act_bias", Broadcast::Presence::unusual, Broadcast::Types::that_of_x);
  }

  void check(const Problem& problem) const override {
    StageWithBroadcasts::check(problem);
    if (activation_.choice<Activation>(problem) == Activation::swiglu_oai)
      problem.op->refuse("activation=swiglu_oai is a gate, for act_and_mul; by itself it is quick_gelu");
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{activation_.choice<Activation>(problem), broadcasts[0].given(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    cost.instructions += instructions_of(traits.activation);
    traits.bias.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("act", "Act");
    add_activation(source, "Ungated", traits.activation);
    traits.bias.add_to(source, "ActBias", "act_bias");
    source.ends_in_zeros = false;
  }

 private:
  Option activation_;
};

}  // namespace

std::unique_ptr<Stage> make_act(Declarations& declare) { return std::make_unique<Act>(declare); }

}  // namespace rtk::rows

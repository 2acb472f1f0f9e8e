// modulate: T(T(v * T(1 + mod_scale)) + mod_shift).
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

class Modulate final : public StageWithBroadcasts<Modulate> {
 public:
  struct Traits {
    Given scale;
    Given shift;
  };

  explicit Modulate(Declarations& declare) {
    for (const char* name : {"mod_scale", "mod_shift"})
      broadcasts.emplace_back(declare, name, Broadcast::Presence::required, Broadcast::Types::that_of_x);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    return Traits{broadcasts[0].given(problem), broadcasts[1].given(problem)};
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    traits.scale.add_to(cost);
    traits.shift.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    source.chain("modulate", "Modulate");
    traits.scale.add_to(source, "ModScale", "mod_scale");
    traits.shift.add_to(source, "ModShift", "mod_shift");
  }
};

}  // namespace

std::unique_ptr<Stage> make_modulate(Declarations& declare) { return std::make_unique<Modulate>(declare); }

}  // namespace rtk::rows

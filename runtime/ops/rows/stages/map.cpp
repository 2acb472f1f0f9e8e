// map: T(f(v)), for the user's own expression.
#include "ops/rows/expression.h"
#include "ops/rows/stages/table.h"
#include "ops/rows/tensors/broadcast.h"

namespace rtk::rows {
namespace {

/// The kernel's names for the expression's tensors.
constexpr std::string_view letters = "abcd", capitals = "ABCD";
static_assert(letters.size() == Expression::most_tensors);

/// Its value, in C++. Only the parser's own words and the bits of numbers go into it.
std::string code_of(const Expression& expression, int at) {
  using Operation = Expression::Operation;
  const Expression::Node& node = expression.nodes[at];
  const auto argument = [&](int which) { return code_of(expression, node.arguments[which]); };
  const std::string_view word = Expression::word_of(node.operation);
  if (node.operation == Operation::value) return "v";
  if (node.operation == Operation::number) return cat("mapped::number(", std::bit_cast<u32>(node.number), "U)");
  if (node.operation == Operation::tensor) return cat(letters[node.arguments[0]]);
  if (node.operation == Operation::negate) return cat("(-", argument(0), ')');
  if (node.operation <= Operation::not_equal) return cat("f32(", argument(0), ' ', word, ' ', argument(1), ')');
  std::string call = cat("mapped::", word, '(', argument(0));
  for (int which = 1; which < Expression::arguments_of(node.operation); ++which) call += cat(", ", argument(which));
  return call + ')';
}

class Map final : public StageWithBroadcasts<Map> {
 public:
  struct Traits {
    std::uint16_t expression;
    std::array<Given, Expression::most_tensors> tensors;
  };

  explicit Map(Declarations& declare)
      : f_(declare.option({"f", Field::Kind::named, Field::unset, {}, &expression_names})) {
    for (const std::string& name : declare.expression->tensors)
      broadcasts.emplace_back(declare, name, Broadcast::Presence::required);
  }

  std::optional<Traits> traits(const Problem& problem) const {
    Traits own{static_cast<std::uint16_t>(f_.of(problem)), {}};
    std::ranges::transform(broadcasts, own.tensors.begin(), [&](const Broadcast& one) { return one.given(problem); });
    return own;
  }

  static void add_to(Cost& cost, const Traits& traits) {
    ++cost.packed_stages;
    cost.instructions += Expression::numbered(traits.expression).function_calls * activation_instructions;
    for (const Given tensor : traits.tensors) tensor.add_to(cost);
  }

  static void add_to(KernelSource& source, const Traits& traits) {
    const Expression& expression = Expression::numbered(traits.expression);
    source.chain("map", "Map");
    for (std::size_t at = 0; at < letters.size(); ++at)
      traits.tensors[at].add_to(source, cat("Map", capitals[at]), cat("map_", letters[at]));
    source.spec.member("RT_FN static f32 map(f32 v, f32 a, f32 b, f32 c, f32 d) { return ",
                       code_of(expression, expression.root()), "; }");
  }

  void pass(const Call& call, const Rows& rows, Plan& plan) const override {
    StageWithBroadcasts::pass(call, rows, plan);
    for (std::size_t at = broadcasts.size(); at < letters.size(); ++at) plan.append(nullptr);
  }

 private:
  Option f_;
};

}  // namespace

std::unique_ptr<Stage> make_map(Declarations& declare) { return std::make_unique<Map>(declare); }

}  // namespace rtk::rows

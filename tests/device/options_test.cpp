// Each op over options that are drawn from its own fields, so that every value of one meets every value of another.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "api/process.h"
#include "base/parallel.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

constexpr int draws = 4000;

/// Some of them the op will refuse. A row is one that a few lanes hold, one for a block, and one that is odd.
std::vector<i64> values_of(const Field& field) {
  switch (field.kind) {
    case Field::Kind::size:
      if (field.name == "n") return {96, 1076, 2880};
      return field.fallback == 1 ? std::vector<i64>{1, 2} : std::vector<i64>{3};
    case Field::Kind::integer: return {0, 1, 4, 12, 128, 160, 2048};
    case Field::Kind::named: return {0, SignMatrix::parse("4:1247").id};
    case Field::Kind::flag: return {0, 1};
    case Field::Kind::real: return {field.fallback, as_field(field.name == "q_max" ? 5.5F : 0.37F)};
    case Field::Kind::dtypes: return {0, as_field(DType::bf16), as_field(DType::f32, DType::f16)};
    default: break;
  }
  std::vector<i64> values(field.choices.size());
  std::iota(values.begin(), values.end(), 0);
  if (field.kind == Field::Kind::dtype) {
    for (const auto& type : rt::detail::dtypes) values.push_back(as_field(type.dtype));
  }
  return values;
}

/// A value for each field, and last the layout.
using Draw = std::vector<i64>;
using Pair = std::array<i64, 4>;

std::vector<Pair> pairs_in(const Draw& draw) {
  std::vector<Pair> pairs;
  for (i64 a = 0; a < std::ssize(draw); ++a) {
    for (i64 b = a + 1; b < std::ssize(draw); ++b) pairs.push_back({a, draw[a], b, draw[b]});
  }
  return pairs;
}

class Options : public testing::TestWithParam<std::tuple<std::string, const Op*>>, public Site {
 protected:
  void SetUp() override { open(std::get<0>(GetParam())); }

  static const Op& op() { return *std::get<1>(GetParam()); }

  static Problem problem_of(const Draw& draw) {
    Problem problem{&op()};
    std::copy(draw.begin(), draw.end() - 1, problem.values.begin());
    problem.layout = all_layouts[draw.back()];
    return problem;
  }

  static bool is_taken(const Draw& draw) {
    Problem any_size = problem_of(draw);
    for (int at = 0; at < std::ssize(op().fields); ++at) {
      if (op().fields[at].kind == Field::Kind::size) any_size[at] = Field::unset;
    }
    return error_of([&] { op().check(any_size); }) == "no error";
  }

  /// A walk through the draws that the op takes, which changes one field at each step. It keeps some of them
  /// at regular steps, and every one that is the first to have some pair.
  static std::vector<Draw> valid_draws(Random& random) {
    const Problem sample = parse(cat(op().name, ' ', op().samples().front())).closed();
    Draw draw(sample.values.begin(), sample.values.begin() + std::ssize(op().fields));
    std::vector<std::vector<i64>> values;
    for (int at = 0; at < std::ssize(op().fields); ++at) {
      const bool is_size = op().fields[at].kind == Field::Kind::size;
      values.push_back(values_of(op().fields[at]));
      if (is_size || op().fields[at].kind == Field::Kind::real) draw[at] = values.back().front();
    }
    values.push_back({0, 1, 2});
    draw.push_back(0);

    std::vector<Draw> found;
    std::set<Pair> seen;
    for (i64 step = 0; step < draws * std::ssize(draw) / 4; ++step) {
      Draw next = draw;
      const i64 at = random.between(0, std::ssize(draw) - 1);
      next[at] = values[at][random.between(0, std::ssize(values[at]) - 1)];
      const std::size_t before = seen.size();
      if (is_taken(next)) {
        draw = next;
        for (i64 other = 0; other < std::ssize(draw); ++other)
          seen.insert(at < other ? Pair{at, draw[at], other, draw[other]} : Pair{other, draw[other], at, draw[at]});
      }
      if (seen.size() > before || step % std::ssize(draw) == 0) found.push_back(draw);
    }
    return found;
  }

  /// Takes the draw with the most pairs that have not met yet, until there are none.
  static std::vector<Problem> covering(const std::vector<Draw>& candidates) {
    std::map<Pair, int> numbers;
    std::vector<std::vector<int>> pairs_of;
    for (const Draw& draw : candidates) {
      std::vector<int>& pairs = pairs_of.emplace_back();
      for (const Pair& pair : pairs_in(draw)) pairs.push_back(numbers.try_emplace(pair, numbers.size()).first->second);
    }
    std::vector<char> met(numbers.size());
    const auto fresh = [&](const std::vector<int>& pairs) {
      int count = 0;
      for (const int pair : pairs) count += 1 - met[pair];
      return count;
    };
    std::vector<Problem> problems;
    for (std::vector<int> gains(pairs_of.size());;) {
      std::ranges::transform(pairs_of, gains.begin(), fresh);
      const auto best = std::ranges::max_element(gains) - gains.begin();
      if (gains[best] == 0) return problems;
      for (const int pair : pairs_of[best]) met[pair] = 1;
      problems.push_back(op().round_up_sizes(problem_of(candidates[best])));
    }
  }
};

TEST_P(Options, EveryPairEqualsTheReference) {
  Random random(is_emulated() ? 0 : target().wave_size);
  std::vector<Problem> problems = covering(valid_draws(random));
  ASSERT_GE(problems.size(), 9) << "three lengths and three layouts alone make nine";
  // The two emulators run the same source, so they take the problems in turn.
  if (int turn = target().wave_size / 32; is_emulated())
    std::erase_if(problems, [&](const Problem&) { return turn++ % 2 == 0; });
  run_ahead(
      problems.size(),
      [&](std::size_t at) {
        engine().binary(instantiate({&op(), op().classify(problems[at], target()), {}}, target()), target(),
                        executor().compiler());
      },
      [&](std::size_t at) {
        EXPECT_TRUE(matches(random_placement(problems[at], random), {}, at % 4 == 3 ? Fill::any_bits : Fill::ordinary));
      });
  RecordProperty("problems", static_cast<int>(problems.size()));
}

/// Those with few fields have all their combinations among their samples.
std::vector<const Op*> ops_with_options() {
  std::vector<const Op*> ops = builtin_ops();
  std::erase_if(ops, [](const Op* op) { return op->is_collective || op->fields.size() < 7; });
  return ops;
}

INSTANTIATE_TEST_SUITE_P(, Options,
                         testing::Combine(testing::ValuesIn(all_sites), testing::ValuesIn(ops_with_options())),
                         [](const auto& about) {
                           return cat(std::get<1>(about.param)->name, '_', std::get<0>(about.param));
                         });

}  // namespace
}  // namespace test

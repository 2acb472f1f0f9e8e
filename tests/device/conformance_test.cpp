// Every op, variant and candidate config, on every backend, against the op's reference.
#include <algorithm>
#include <set>

#include "api/process.h"
#include "base/parallel.h"
#include "engine/coverage.h"
#include "support/drawn_recipes.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

/// Those that users bring from Triton must be taken everywhere. The last is as small as a config gets.
constexpr Config users_configs[] = {{64, 128, 8, 2}, {128, 128, 8, 2}, {1, 1, 1, 1}};

/// Beyond this, one call takes the emulator longer than compiling its kernel does.
constexpr i64 most_emulated_elements = 400'000;

class Conformance : public testing::TestWithParam<std::tuple<std::string, const Op*>>, public Site {
 protected:
  void SetUp() override { open(std::get<0>(GetParam())); }

  static const Op& op() { return *std::get<1>(GetParam()); }

  Instance instance_of(const Problem& problem) const {
    return instantiate({&op(), op().classify(problem, target()), problem.config}, target());
  }

  /// A row kernel that is chosen for hundreds of rows is right for any number. So where they are long, the emulator
  /// gives it a few, and only a real GPU the hundreds.
  std::optional<Problem> with_fewer_rows(Problem problem) const {
    const auto place_of = [](std::string_view name) {
      return static_cast<int>(std::ranges::find(op().fields, name, &Field::name) - op().fields.begin());
    };
    const bool has_rows = place_of("heads") < std::ssize(op().fields);
    if (!is_emulated() || !has_rows || volume(problem) <= most_emulated_elements) return {};
    for (const int at : {place_of("m"), place_of("heads")}) problem[at] = std::min<i64>(problem[at], 5);
    return problem;
  }

  /// A problem with a config for each kernel. One that several variants share gets the smallest of their problems.
  std::vector<Problem> cases() const {
    std::vector<Problem> found;
    std::set<std::string> sources;
    const std::vector<std::string> samples = op().samples();
    for (const std::string& sample : samples) {
      std::vector<Problem> variants = examples_of(open_sample(op(), sample), target());
      std::ranges::sort(variants, {}, volume);
      for (const Problem& example : variants) {
        std::vector<Config> configs = op().candidates(op().classify(example, target()), target());
        if (sample == samples.front() || sample.starts_with("dtype=e4m3"))
          configs.insert(configs.end(), std::begin(users_configs), std::end(users_configs));
        for (const Config& config : configs) {
          Problem problem = example;
          problem.config = config;
          const std::string source = instance_of(problem).source;
          if (!sources.insert(source).second) continue;
          for (Problem smaller : variants) {
            smaller.config = config;
            if (volume(smaller) < volume(problem) && instance_of(smaller).source == source) problem = smaller;
          }
          found.push_back(problem);
        }
      }
    }
    return found;
  }
};

TEST_P(Conformance, EqualsTheReference) {
  const std::vector<Problem> problems = cases();
  ASSERT_FALSE(problems.empty());
  Random random(test_seed());
  const i64 budget = is_emulated() ? 40'000 : 200'000;
  const int rounds = target().is_gpu() ? 3 : 12;
  run_ahead(
      problems.size(),
      [&](std::size_t at) { engine().binary(instance_of(problems[at]), target(), executor().compiler()); },
      [&](std::size_t at) {
        const Problem& problem = problems[at];
        for (int round = 0; round < (volume(problem) > budget ? 2 : rounds); ++round) {
          Launch launch{.max_sms = round % 3 == 1 ? static_cast<int>(random.between(1, 3)) : 0, .pdl = round % 2 == 1};
          const Fill fill = random.one_in(3) ? Fill::any_bits : Fill::ordinary;
          if (const std::optional<Problem> shorter = with_fewer_rows(problem)) {
            const ContextScope context(executor());
            const Kernel& kernel = engine().kernel_for(problem, executor(), context.id());
            launch.max_sms *= kernel.block.cluster;
            EXPECT_TRUE(matches(kernel, random_call_like(*shorter, target(), budget, random), launch, fill));
          } else {
            EXPECT_TRUE(matches(random_call_like(problem, target(), budget, random), launch, fill));
          }
        }
      });
  RecordProperty("kernels", static_cast<int>(problems.size()));
}

TEST_P(Conformance, EmptyTensorsSucceedAndLaunchOnlyIfAnOutputIsLeft) {
  int launches = 0;
  for (int at = 0; at < std::ssize(op().fields); ++at) {
    if (op().fields[at].kind != Field::Kind::size) continue;
    Problem empty = examples_of(open_sample(op(), op().samples().front()), target()).front();
    empty[at] = 0;
    EXPECT_TRUE(matches(Placement(empty)));
    launches += has_elements_to_write(Placement(empty).call) && op().runs_empty ? 1 : 0;
  }
  EXPECT_EQ(engine().stats().launches, launches);
  EXPECT_EQ(engine().stats().loads, std::min(launches, 1));
}

INSTANTIATE_TEST_SUITE_P(, Conformance,
                         testing::Combine(testing::ValuesIn(all_sites), testing::ValuesIn(builtin_ops())),
                         [](const auto& about) {
                           return cat(std::get<1>(about.param)->name, '_', std::get<0>(about.param));
                         });

}  // namespace
}  // namespace test

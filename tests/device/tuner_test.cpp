// The search itself: its contenders, its budget, cancelling it, and configs that cannot be used.
#include "api/process.h"
#include "base/files.h"
#include "measure/autotune.h"
#include "ops/ops.h"
#include "rt/rtkernels.h"
#include "support/child.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {
namespace {

/// It is over before the first trial begins.
constexpr double no_time = 1e-6;

struct ScratchTuningFile {
  std::vector<TuningRecord> records() const { return read_tuning(file, rtk::engine().ops()); }

  TemporaryFolder scratch;
  std::string file = scratch / "tuning.json";
  ScopedSettings scoped{[this](Settings& settings) { settings.tuning_file = file; }};
};

class EveryOp : public testing::TestWithParam<std::tuple<std::string, const Op*>>,
                public Site,
                public ScratchTuningFile {
 protected:
  void SetUp() override { open(std::get<0>(GetParam())); }

  /// The config that a call gets in a process that has just started. The call shows only what a caller can pass.
  Config config_of_a_call(const Problem& problem) const {
    const Trial trial(executor(), Placement(problem), 1, Fill::ordinary);
    Call call = trial.call();
    if (problem.op == &grouped_transpose_op()) (call.options = problem.op->defaults())[0] = problem[0];
    const std::unique_ptr<Engine> fresh = make_engine();
    Executor& own = fresh->executor(device());
    const ContextScope context(own);
    return fresh->kernel_for(validate(call), own, context.id()).config;
  }
};

TEST_P(EveryOp, RetuningWithNoTimeTriesTheEarlierWinnerAndCallsUseTheRecord) {
  const Op& op = *std::get<1>(GetParam());
  const Problem problem = small_sample(op, op.samples().back());
  if (op.is_collective) {
    EXPECT_EQ(autotune(engine(), problem, device(), {1}).tried, 0);
    EXPECT_FALSE(exists(file));
    return;
  }
  const Variant variant = op.classify(problem, target());
  const auto fitted = [&](const Config& config) { return instantiate({&op, variant, config}, target()).config; };
  const Config usual = fitted({});
  const std::vector<Config> near = op.neighbours(usual);
  const auto other = std::ranges::find_if(near, [&](const Config& config) {
    Problem configured = problem;
    configured.config = config;
    return error_of([&] { op.check(configured); }) == "no error" && fitted(config) != usual;
  });
  ASSERT_NE(other, near.end()) << "the op has only one config";
  const Config earlier = fitted(*other);
  merge_tuning(file, {{cat(problem), problem, op.revision, target().model, target().arch, to_text(earlier), earlier}},
               builtin_ops());
  EXPECT_EQ(config_of_a_call(problem), earlier);

  const TuneOutcome outcome = autotune(engine(), problem, device(), {no_time});
  EXPECT_EQ(outcome.tried, 2);
  EXPECT_EQ(outcome.skipped, std::vector<std::string>{});
  EXPECT_EQ(outcome.config, outcome.is_default ? usual : earlier);
  ASSERT_EQ(records().size(), 1);
  EXPECT_GT(records().front().best_us, 0);
  EXPECT_EQ(config_of_a_call(problem), outcome.config);
}

INSTANTIATE_TEST_SUITE_P(, EveryOp, testing::Combine(testing::Values("cpu", "cuda"), testing::ValuesIn(builtin_ops())),
                         [](const auto& about) {
                           return cat(std::get<1>(about.param)->name, '_', std::get<0>(about.param));
                         });

class Sleeper : public testing::Test, public ScratchTuningFile {
 protected:
  /// A call takes block_n milliseconds. With num_stages=2 it does not compile, and with 3 it has no geometry.
  rt::Problem define(const std::string& name, std::vector<Config> space) {
    sleeper.emplace(rt::TemplateSpec{
        .name = name,
        .cpu_source = cat(R"(extern "C" int usleep(unsigned);
                          template <typename S> void )",
                          name, R"((const typename S::Params& p, long) {
                            static_assert(S::num_stages != 2, "two stages are too many");
                            usleep(1000 * S::block_n);
                            p.y[0] = 1;
                          })"),
        .arguments = {"y: out i32[n]"},
        .space = std::move(space),
        .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["num_stages"] == 3 ? -1 : 1}; }});
    return rt::Problem::parse(cat("user.", name, " n=16"));
  }

  static rt::TuneResult tune(const rt::Problem& problem, const rt::TuneOptions& options) {
    return rt::autotune(problem, Device::cpu(), options);
  }

  std::optional<rt::Template> sleeper;
};

TEST_F(Sleeper, AShortRetuningKeepsAWinnerThatItWouldNotHaveReached) {
  const rt::Problem problem = define("retuned", {{.block_n = 100}, {.block_n = 99}, {.block_n = 1}});
  const Problem parsed = parse(problem.text()).closed();
  const Target& cpu = engine().executor(Device::cpu()).target();
  merge_tuning(file, {{problem.text(), parsed, parsed.op->revision, cpu.model, cpu.arch, "block_n=1", {.block_n = 1}}},
               engine().ops());
  const rt::TuneResult result = tune(problem, {.seconds = no_time});
  EXPECT_EQ(records().at(0).config.block_n, 1);
  EXPECT_GE(result.default_us, 100'000);
  EXPECT_LT(result.best_us, result.default_us / 2);
}

// Launches are counted, rather than seconds. Each takes at least its sleep, so a busy machine only makes them fewer.
TEST_F(Sleeper, TheBudgetHoldsButForOneTrial) {
  constexpr int call_ms = 50;
  constexpr int budget_ms = 500;
  constexpr int calls_in_a_trial = 3;
  std::vector<Config> space;
  for (int rows = 1; rows <= 20; ++rows) space.push_back({.block_m = rows, .block_n = call_ms});
  const u64 before = rt::stats().launches;
  tune(define("slow", space), {.seconds = budget_ms / 1e3});
  EXPECT_LE(rt::stats().launches - before, budget_ms / call_ms + calls_in_a_trial);
}

TEST_F(Sleeper, ALoneConfigIsTimedOnce) {
  const u64 before = rt::stats().launches;
  EXPECT_EQ(tune(define("lone", {{.block_n = 50}}), {.seconds = 60}).tried, 1);
  EXPECT_EQ(rt::stats().launches - before, 3) << "one to check it, one to warm it, and one to time it";
}

TEST_F(Sleeper, ProgressIsReportedEveryFewCallsAndCanCancel) {
  const rt::Problem problem = define("cancelled", {{.block_n = 25}, {.block_n = 26}});
  int reports = 0;
  int done = 0;
  u64 launches = rt::stats().launches;
  const auto watch = [&](const rt::Progress& progress) {
    EXPECT_LE(rt::stats().launches - std::exchange(launches, rt::stats().launches), 2);
    EXPECT_GE(progress.done, std::exchange(done, progress.done));
    EXPECT_EQ(progress.total, 600'000);
    EXPECT_PRED2(has, progress.kernel, "user_cancelled");
    if (++reports == 12) throw std::range_error("enough");  // Both configs have had their trials.
  };
  EXPECT_THROW(tune(problem, {.seconds = 600, .progress = watch}), std::range_error);
  EXPECT_EQ(reports, 12);
  EXPECT_EQ(rt::stats().launches, launches);
  EXPECT_TRUE(records().empty());

  const rt_tune_options stop{sizeof(stop), 600, [](void*, const rt_progress*) { return 1; }, nullptr};
  EXPECT_EQ(rt_autotune(problem.text().c_str(), rt::detail::to_c(Device::cpu()), &stop, nullptr), RT_CANCELLED);
}

TEST_F(Sleeper, AManifestsProgressIsOneCountAndCancellingKeepsWhatWasFinished) {
  const rt::Problem first = define("whole", {{.block_n = 1}});
  const std::vector lines{first, rt::Problem::parse("user.whole"), rt::Problem::parse("user.whole n=99"),
                          rt::Problem::parse("user.whole n=999")};
  std::vector<rt::TuneResult> results;
  int done = 0;
  const auto watch = [&](const rt::Progress& progress) {
    EXPECT_GE(progress.done, std::exchange(done, progress.done));
    EXPECT_EQ(progress.total, 40'000);
    if (results.size() == 3) throw std::range_error("enough");
  };
  const auto keep = [&](const rt::TuneResult& result) { results.push_back(result); };
  EXPECT_THROW(rt::autotune(lines, Device::cpu(), {.seconds = 10, .progress = watch, .finished = keep}),
               std::range_error);
  EXPECT_EQ(records().size(), 2);
  EXPECT_GE(done, 30'000);
  EXPECT_TRUE(results.at(1).tried == 0 && has(results[1].skip_reasons, "n is missing")) << results[1].skip_reasons;
}

TEST_F(Sleeper, ConfigsThatDoNotCompileOrFitAreSkippedAndReported) {
  const rt::Problem problem = define(
      "flawed", {{.block_n = 100}, {.block_n = 1, .num_stages = 2}, {.block_n = 1, .num_stages = 3}, {.block_n = 2}});
  const Warnings warnings;
  const rt::TuneResult result = tune(problem, {.seconds = 600});
  EXPECT_EQ(records().at(0).config.block_n, 2);
  EXPECT_EQ(std::pair(result.tried, result.skipped), std::pair(2, 2));
  const std::vector<std::string_view> reasons = split(trim(result.skip_reasons), '\n');
  ASSERT_EQ(reasons.size(), 2);
  ASSERT_EQ(warnings.lines.size(), 2);
  for (int at = 0; const auto& [config, why] :
                   {std::pair("num_stages=2", "two stages are too many"), std::pair("num_stages=3", "-1 blocks")}) {
    for (const std::string& line : {std::string(reasons[at]), warnings.lines[at]})
      EXPECT_TRUE(has(line, config) && has(line, why)) << line;
    ++at;
  }
}

TEST_F(Sleeper, EvenTheFirstConfigMayBeSkippedButNotAll) {
  const Warnings warnings;
  const rt::TuneResult result =
      tune(define("first", {{.block_n = 1, .num_stages = 2}, {.block_n = 25, .num_stages = 1}}), {.seconds = no_time});
  EXPECT_EQ(std::tuple(result.tried, result.skipped, result.default_us), std::tuple(1, 1, 0.0));
  EXPECT_EQ(records().at(0).config.block_n, 25);

  const rt::Problem hopeless = define("hopeless", {{.block_n = 1, .num_stages = 2}, {.block_n = 1, .num_stages = 3}});
  EXPECT_TRUE(fails_with([&] { tune(hopeless, {}); }, {"compile: ", "two stages are too many"}));
  EXPECT_EQ(records().size(), 1);
}

}  // namespace
}  // namespace test

// A server's life cycle: warm up, freeze, capture and serve.
#include <malloc.h>

#include <filesystem>
#include <thread>

#include "api/process.h"
#include "backends/cuda/compiler.h"
#include "backends/hip/compiler.h"
#include "engine/coverage.h"
#include "engine/warm_up.h"
#include "measure/autotune.h"
#include "rt/rtkernels.h"
#include "support/allocations.h"
#include "support/array.h"
#include "support/child.h"
#include "support/graph.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {
namespace {

std::vector<std::string> sites() { return {"cpu", "cuda"}; }
const char* const small = "transpose_copy dtype=bf16 m=256 n=128";

/// An op's share of a warm call needs no GPU, so this takes every variant and candidate on every kind of architecture.
TEST(WarmCall, NoOpAllocatesToCheckClassifyOrPlan) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "allocations are not counted under a sanitizer";
#endif
  for (Target target : {Target{}, cuda_target("sm_90a"), hip_target("gfx942")}) {
    target.multiprocessors = 132;
    for (const Op* op : builtin_ops()) {
      // These plans read memory: a communicator's, and on the CPU a table's.
      if (op->is_collective || (op->name == "grouped_transpose" && !target.is_gpu())) continue;
      for (const std::string& sample : op->samples()) {
        for (const Problem& example : examples_of(open_sample(*op, sample), target)) {
          const Call call = unbacked_call(example, {target.kind, 0});
          const Variant variant = op->classify(validate(call), target);
          for (const Config& config : op->candidates(variant, target)) {
            const Instance instance = instantiate({op, variant, config}, target);
            const long before = allocations;
            const Kernel kernel{
                op->classify(validate(call), target), instance.config, instance.block, {}, nullptr, instance.notes};
            Plan plan(kernel.block);
            op->plan(call, kernel, target, 0, plan);
            ASSERT_EQ(allocations, before) << cat(example, " with ", instance.name);
          }
        }
      }
    }
  }
}

class WarmUp : public testing::TestWithParam<std::tuple<std::string, const Op*>>, public Site {
 protected:
  void SetUp() override { open(std::get<0>(GetParam())); }
};

TEST_P(WarmUp, LeavesNoShapeStrideOrAlignmentToCompileOrLoad) {
  const Op& op = *std::get<1>(GetParam());
  const Problem any = open_sample(op, op.samples().front());
  warm_up(engine(), {any}, device());
  const rt::Stats warmed = engine().stats();
  const ContextScope context(executor());
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const Problem problem = random_sizes(any, 36, random);
    engine().kernel_for(problem, executor(), context.id());
    ASSERT_EQ(engine().stats().loads, warmed.loads) << cat(problem);
  }
  engine().gate().close();
  for (int round = 0; round < 30; ++round)
    EXPECT_TRUE(matches(random_placement(random_sizes(any, 14, random), random)));
  EXPECT_EQ(engine().stats().compiles, warmed.compiles);
  EXPECT_EQ(engine().stats().fallbacks, 0);
}

TEST_P(WarmUp, LeavesACallNothingToAllocateEvenWhenItIsTuned) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "allocations are not counted under a sanitizer";
#endif
  const Op& op = *std::get<1>(GetParam());
  const Problem problem = small_sample(op, op.samples().front());
  const TemporaryFolder scratch;
  const ScopedSettings scoped([&](Settings& settings) { settings.tuning_file = scratch / "tuning.json"; });
  merge_tuning(scratch / "tuning.json", {{cat(problem), problem, op.revision, target().model, target().arch, "", {}}},
               builtin_ops());
  const long at_start = allocations;
  warm_up(engine(), {problem}, device());
  ASSERT_GT(allocations, at_start) << "allocations are not being counted";

  Trial trial(executor(), Placement(problem), 1, Fill::ordinary);
  for (const int max_sms : {0, 1}) {
    trial.reset();
    const long before = allocations;
    engine().run(trial.call(), {.stream = trial.stream(), .max_sms = max_sms});
    EXPECT_EQ(allocations, before);
    EXPECT_EQ(trial.mismatch().value_or(""), "");
  }
}

INSTANTIATE_TEST_SUITE_P(, WarmUp, testing::Combine(testing::ValuesIn(sites()), testing::ValuesIn(builtin_ops())),
                         [](const auto& about) {
                           return cat(std::get<1>(about.param)->name, '_', std::get<0>(about.param));
                         });

class Serving : public OnSite {
 protected:
  void TearDown() override { rt::unfreeze(); }

  std::string error_in(const std::string& problem) {
    Trial trial(executor(), Placement(parse(problem).closed()), 1, Fill::ordinary);
    Call call = trial.call();
    call.options.config = parse(problem).config;
    std::string error = error_of([&] { engine().run(call, {.stream = trial.stream()}); });
    EXPECT_EQ(trial.mismatch().has_value(), error != "no error") << problem;
    return error;
  }

  /// Transposes of random shapes, strides and offsets through the public API. Returns how often they allocated.
  long serve(int calls, u64 seed) {
    const ContextScope context(executor());
    Array src(executor(), DType::u8, {4096}, seed);
    Array dst(executor(), DType::u8, {4096});
    Random random(seed);
    long allocated = 0;
    for (int call = 0; call < calls; ++call) {
      const i64 unit = random.one_in(2) ? 16 : 1;
      const auto pick = [&](i64 least, i64 most) { return round_up(random.between(least, most), unit); };
      const i64 m = pick(1, 32), n = pick(1, 32), from = pick(0, 16), to = pick(0, 16);
      const i64 step = random.one_in(4) ? 2 : 1, src_row = n * step + pick(0, 3), dst_row = m + pick(0, 3);
      const long before = allocations;
      rt::transpose_copy(src.view({m, n}, {src_row, step}, from), dst.view({n, m}, {dst_row, 1}, to), dst.launch());
      allocated += allocations - before;
      if (target().is_gpu() && call % 16 != 0) continue;
      const u8* const in = src.bytes.data() + from;
      const u8* const out = dst.download().bytes.data() + to;
      i64 wrong = 0;
      for (i64 i = 0; i < m; ++i) {
        for (i64 j = 0; j < n; ++j) wrong += out[j * dst_row + i] != in[i * src_row + j * step] ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0) << m << " by " << n;
      if (wrong != 0) break;
    }
    dst.download();
    return allocated;
  }
};

TEST_P(Serving, AHundredThousandFrozenCallsFromEightThreads) {
  const long at_start = allocations;
  rt::warm_up({rt::Problem::parse("transpose_copy dtype=u8")}, device());
#ifndef RTK_SANITIZED
  ASSERT_GT(allocations, at_start) << "allocations are not being counted";
#endif
  std::ignore = at_start;
  rt::freeze();
  EXPECT_TRUE(rt::is_frozen());
  const rt::Stats before = rt::stats();
  std::vector<std::jthread> threads(8);
  for (u64 seed = 0; std::jthread& thread : threads)
    thread = std::jthread([this, own = ++seed] { EXPECT_EQ(serve(12'500, own), 0); });
  threads.clear();
  const rt::Stats after = rt::stats();
  EXPECT_EQ(after.launches, before.launches + 100'000);
  EXPECT_EQ(std::tie(after.compiles, after.disk_hits, after.loads, after.fallbacks),
            std::tie(before.compiles, before.disk_hits, before.loads, before.fallbacks));
}

TEST_P(Serving, HostMemoryStaysFlatOverNewShapes) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer's heap is not the C library's";
#endif
  rt::warm_up({rt::Problem::parse("transpose_copy dtype=u8")}, device());
  serve(5'000, 1);
  const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = in_use();
  EXPECT_EQ(serve(30'000, 2), 0);
  EXPECT_LT(in_use(), before + (256 << 10));
}

TEST_P(Serving, FrozenTheGeneralKernelServesWhatWasNotWarmed) {
  warm_up(engine(), {parse(small)}, device());
  engine().gate().close();
  const u64 loads = engine().stats().loads;
  EXPECT_TRUE(matches(small));
  EXPECT_EQ(engine().stats().fallbacks, 0);
  for (const char* sizes : {"m=1001 n=333", "m=3 n=5000", "batch=3 m=64 n=64 layout=strided"})
    EXPECT_TRUE(matches(cat("transpose_copy dtype=bf16 ", sizes)));
  EXPECT_EQ(engine().stats().loads, loads);
  if (target().is_gpu()) {
    EXPECT_GT(engine().stats().fallbacks, 0);
  }
}

TEST_P(Serving, FrozenAMissGivesTheManifestLineThatCuresIt) {
  warm_up(engine(), {parse(small)}, device());
  for (const std::string& cold :
       {cat("transpose_add dtype=f32 m=33 n=65 layout=unaligned"), cat(small, " block_m=32")}) {
    engine().gate().close();
    const std::string error = error_in(cold);
    ASSERT_TRUE(error.starts_with("frozen") && error.ends_with(": " + cold)) << error;
    engine().gate().open();
    warm_up(engine(), {parse(cold)}, device());
    engine().gate().close();
    EXPECT_EQ(error_in(cold), "no error");
  }
}

TEST_P(Serving, FrozenNothingReachesTheDisk) {
  const TemporaryFolder scratch;
  const ScopedSettings scoped([&](Settings& settings) { settings.cache_dir = scratch / "cache"; });
  const rt::Problem problem = rt::Problem::parse(small);
  rt::freeze();
  const std::function<void()> attempts[] = {
      [&] { rt::warm_up({problem}, device()); }, [&] { rt::autotune(problem, device()); },
      [&] { rt::precompile({problem}, {GetParam()}, scratch / "bundle"); }, [&] { rt::report::run(problem, device()); },
      [&] { rt::report::cache("clear"); }};
  for (const auto& attempt : attempts) EXPECT_TRUE(fails_with(attempt, {"frozen: ", "unfreeze"}));
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

TEST_P(Serving, TheUsedProblemsWarmAnotherProcess) {
  const std::string calls[] = {small, "transpose_add dtype=f32 m=33 n=65 layout=strided",
                               "hadamard dtype=bf16 m=4 n=256 width=128 post=f16,f32", cat(small, " block_m=32")};
  for (const std::string& call : calls) {
    if (call == calls[3]) engine().gate().close();  // What was refused is listed too.
    EXPECT_EQ(error_in(call) == "no error", call != calls[3]);
  }
  std::vector<Problem> used;
  for (const Problem& problem : engine().used()) used.push_back(parse(cat(problem)));
  EXPECT_EQ(used.size(), std::size(calls));

  Site next;
  next.open(GetParam());
  warm_up(next.engine(), used, device());
  next.engine().gate().close();
  const ContextScope context(next.executor());
  for (const std::string& call : calls) next.engine().kernel_for(parse(call).closed(), next.executor(), context.id());
  EXPECT_EQ(next.engine().stats().fallbacks, 0);
}

TEST_P(Serving, ProgressCountsUpOnTheCallersThreadAndCanStopTheWork) {
  const std::vector problems{rt::Problem::parse(small), rt::Problem::parse("transpose_add dtype=f32 m=64 n=64")};
  int steps = 0;
  const auto stop = [&](const rt::Progress& /*progress*/) { throw std::range_error(cat(++steps)); };
  EXPECT_THROW(rt::warm_up(problems, device(), {stop}), std::range_error);
  EXPECT_EQ(std::exchange(steps, 0), 1);

  int total = 0;
  const auto count = [&, caller = std::this_thread::get_id()](const rt::Progress& progress) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(progress.done, ++steps);
    EXPECT_PRED2(has, progress.kernel, "transpose");
    total = progress.total;
  };
  const rt::WarmUpResult result = rt::warm_up(problems, device(), {count});
  EXPECT_EQ(steps, total);
  EXPECT_EQ(result.compiled + result.cached, total);
  EXPECT_EQ(result.problems, 2);
  EXPECT_EQ(rt::warm_up(problems, device()).compiled, 0);
}

RUN_ON(Serving, sites());

using Capture = OnSite;

TEST_P(Capture, StaysValidThroughAColdCallAWarmUpAndTuning) {
  const TemporaryFolder scratch;
  const ScopedSettings scoped([&](Settings& settings) { settings.cache_dir = scratch / "cache"; });
  Trial trial(executor(), Placement(parse("transpose_add dtype=bf16 m=512 n=768").closed()), 1, Fill::ordinary);
  const auto cold_work = [&] {
    EXPECT_EQ(error_of([&] { engine().run(trial.call(), {.stream = trial.stream()}); }), "no error");
    EXPECT_EQ(engine().stats().compiles, 1);
    EXPECT_EQ(error_of([&] { warm_up(engine(), {parse(small)}, device()); }), "no error");
    EXPECT_EQ(error_of([&] { autotune(engine(), parse(small), device(), {0.05}); }), "no error");
    EXPECT_EQ(read_tuning(tuning_path(settings()), builtin_ops()).size(), 1);
  };
  // On another thread, because the trial's harness has relaxed this one's capture mode.
  const Graph graph(trial.stream(), [&] { std::thread(cold_work).join(); });
  EXPECT_TRUE(trial.mismatch()) << "the call ran instead of being captured";
  for (int round = 0; round < 2; ++round) {
    trial.reset();
    graph.replay();
    EXPECT_EQ(trial.mismatch().value_or(""), "");
  }
}

RUN_ON(Capture, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace test

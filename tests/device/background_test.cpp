// Compiling in the background: which call waits, what serves the others, and that it gives the same bytes.
#include "engine/coverage.h"
#include "engine/warm_up.h"
#include "measure/local_ranks.h"
#include "support/child.h"
#include "support/graph.h"
#include "support/paper_gpu.h"

namespace test {
namespace {

constexpr i64 token_counts[] = {1, 7, 50, 200, 900, 3000, 9000};
const std::string norm = "rms_norm_quantize dtype=bf16 n=4096 residual=true";

std::string at(i64 tokens, const std::string& line = norm) { return cat(line, " m=", tokens); }

class Background : public testing::Test, public ScopedBackground, public OnPaper {};

TEST_F(Background, OnlyTheFirstCallWaitsAndEachTokenCountThenGetsItsBestKernel) {
  gpu->holds_spare_threads = true;
  const std::string first = call(at(1));
  for (const i64 tokens : token_counts) EXPECT_EQ(call(at(tokens)), first);
  EXPECT_EQ(engine->stats().stand_ins, 5) << "1 and 7 tokens share a variant";

  let_spare_threads_finish();
  const u64 compiles = engine->stats().compiles;
  for (const i64 tokens : token_counts) EXPECT_EQ(call(at(tokens)), best_kernel(at(tokens)));
  const rt::Stats stats = engine->stats();
  EXPECT_EQ(std::tuple(stats.stalls, stats.fallbacks, stats.compiles), std::tuple(1, 0, compiles));
  EXPECT_GT(stats.stall_seconds, 0);
  EXPECT_EQ(gpu->loads_on_spare_threads, 0);
  EXPECT_LE(gpu->most_spare_threads, 2);
}

TEST_F(Background, OneCallIsEnoughToCompileEveryTokenCountOfItsRowLength) {
  call(at(200));
  let_spare_threads_finish();
  for (const i64 tokens : token_counts) EXPECT_EQ(call(at(tokens)), best_kernel(at(tokens)));
  EXPECT_EQ(engine->stats().stand_ins, 0);
}

TEST_F(Background, EveryOpStallsOnceAsItsBatchGrows) {
  for (const char* line :
       {"transpose_copy dtype=bf16 n=4096", "transpose_quantize dtype=bf16 n=1000", "copy dtype=u8 n=64",
        "dequantize dtype=bf16 n=7168 group=128", "hadamard dtype=f16 n=14336 width=14336",
        "act_and_mul_quantize dtype=bf16 n=14336 group=128", "rms_norm dtype=f32 n=2883"}) {
    const u64 stalls = engine->stats().stalls;
    for (const i64 tokens : token_counts) call(at(tokens, line));
    EXPECT_EQ(engine->stats().stalls, stalls + 1) << line;
  }
}

TEST_F(Background, TheGeneralKernelServesAnotherRowLengthOrLayoutAtOnce) {
  call(at(1));
  let_spare_threads_finish();
  gpu->holds_spare_threads = true;
  for (const char* sizes : {" m=3 n=128", " m=3 n=40000", " m=9 heads=4 n=64", " m=3 n=4096 layout=unaligned"})
    EXPECT_PRED2(has, call(cat("rms_norm_quantize dtype=bf16 residual=true", sizes)), "_looped_unaligned");
  EXPECT_EQ(engine->stats().stalls, 1);
}

TEST_F(Background, AGraphGetsTheBestKernelWhetherOrNotAnotherIsLoaded) {
  const Launch capturing{.stream = &PaperGpu::capturing_stream};
  EXPECT_EQ(call(at(900), capturing), best_kernel(at(900)));
  const std::string other = "quantize dtype=f16 n=2048";
  for (const i64 tokens : token_counts) {
    call(at(tokens, other));
    EXPECT_EQ(call(at(tokens, other), capturing), best_kernel(at(tokens, other)));
  }
}

TEST_F(Background, ACapOnMultiprocessorsNeverGetsASizedKernel) {
  call(at(3000), {.stream = &PaperGpu::capturing_stream});
  for (int round = 0; round < 2; ++round) {
    EXPECT_FALSE(has(call(at(3000), {.max_sms = 16}), "_n4096"));
    let_spare_threads_finish();
  }
}

TEST_F(Background, FreezingLoadsWhatCallsHaveAskedFor) {
  gpu->holds_spare_threads = true;
  for (const i64 tokens : token_counts) call(at(tokens));
  gpu->holds_spare_threads = false;
  engine->freeze();
  const rt::Stats frozen = engine->stats();
  for (const i64 tokens : token_counts) EXPECT_EQ(call(at(tokens)), best_kernel(at(tokens)));
  let_spare_threads_finish();
  const rt::Stats after = engine->stats();
  EXPECT_EQ(std::tuple(after.compiles, after.loads, after.fallbacks), std::tuple(frozen.compiles, frozen.loads, 0));
}

TEST_F(Background, ACallThatWasServedIsStillServedIfAnotherContextFreezes) {
  gpu->holds_spare_threads = true;
  const std::string first = call(at(1));
  call(at(9000));
  gpu->holds_spare_threads = false;
  gpu->context = 2;
  engine->freeze();
  gpu->context = 1;
  const Warnings warnings;
  EXPECT_EQ(call(at(9000)), first);
  EXPECT_EQ(engine->stats().fallbacks, 1);

  engine->unfreeze();
  EXPECT_EQ(call(at(9000)), best_kernel(at(9000)));
}

TEST_F(Background, ASettingAPauseAWarmUpAndAConfigEachKeepItOff) {
  const auto expect_only_own_kernels = [&](const std::string& line) {
    const rt::Stats before = engine->stats();
    for (const i64 tokens : token_counts) call(at(tokens, line));
    let_spare_threads_finish();
    const rt::Stats after = engine->stats();
    EXPECT_EQ(after.stand_ins, 0) << line;
    EXPECT_LE(after.compiles - before.compiles, after.stalls - before.stalls) << line;
    return after.stalls - before.stalls;
  };
  {
    const ScopedSettings off([](Settings& settings) { settings.background_compile = false; });
    EXPECT_EQ(expect_only_own_kernels(norm), 5);
  }
  {
    const auto pause = engine->pause_background();
    EXPECT_EQ(expect_only_own_kernels("quantize dtype=f16 n=2048"), 3);
  }
  warm_up(*engine, {parse("quantize dtype=f32 group=128")}, Device::cuda());
  EXPECT_EQ(expect_only_own_kernels("quantize dtype=f32 group=128 n=1024"), 0);

  Call configured = unbacked_call(parse(at(3, "rms_norm dtype=f16 n=512")).closed(), Device::cuda());
  configured.options.config.num_warps = 2;
  const u64 compiles = engine->stats().compiles;
  engine->run(configured, {});
  let_spare_threads_finish();
  EXPECT_EQ(engine->stats().compiles, compiles + 1);
}

TEST_F(Background, WhatFailsThereIsLoggedAndCompiledByTheCallThatNeedsIt) {
  const Warnings warnings;
  gpu->fails_on_spare_threads = true;
  call(at(1));
  let_spare_threads_finish();
  ASSERT_FALSE(warnings.lines.empty());
  EXPECT_PRED2(has, warnings.lines.front(), "the paper is torn");
  for (int round = 0; round < 2; ++round) {
    call(at(9000));
    let_spare_threads_finish();
  }
  const u64 stand_ins = engine->stats().stand_ins;
  call(at(9000));
  EXPECT_EQ(engine->stats().stand_ins, stand_ins);
}

TEST_F(Background, EverChangingSizesCompileOnlySoManyKernels) {
  for (int n = 1; n <= 200; ++n) call(cat("quantize dtype=bf16 group=128 m=4 n=", 256 * n));
  let_spare_threads_finish();
  EXPECT_LE(engine->stats().compiles, 4 * most_sizes_of_variant + 2);
}

TEST_F(Background, ManyThreadsMayCallFreezeAndUnfreezeAtOnce) {
  call(at(1));
  const Warnings warnings;
  std::vector<std::jthread> threads(4);
  for (int number = 0; std::jthread& thread : threads) {
    thread = std::jthread([this, own = number++] {
      for (int round = 0; round < 40; ++round) {
        if (own == 0) round % 2 == 0 ? engine->freeze() : engine->unfreeze();
        const std::string line = cat("rms_norm_quantize dtype=bf16 residual=true n=", 1024 * (1 + (round + own) % 5));
        const std::string error = error_of([&] { call(at(token_counts[round % 7], line)); });
        EXPECT_TRUE(error == "no error" || error.starts_with("frozen")) << error;
      }
    });
  }
}

class StandIns : public OnSite {};

/// Each kernel of a row length, in turn sized and not, runs the token counts of the others.
TEST_P(StandIns, GiveTheReferenceBytes) {
  bool is_sized = false;
  for (const char* text : {"rms_norm_quantize dtype=bf16 n=1280 residual=true", "quantize dtype=f16 n=1152",
                           "quantize dtype=bf16 n=192 format=nvfp4 scale_layout=swizzled",
                           "act_and_mul_quantize dtype=bf16 n=256 width=128 group=128"}) {
    const Problem line = parse(cat(text, " heads=1 layout=dense"));
    const ContextScope context(executor());
    for (const Problem& example : examples_of(line, target())) {
      is_sized = !is_sized;
      const Variant variant = is_sized ? best_variant(example, target()) : line.op->classify(example, target());
      const Kernel& kernel = engine().load({line.op, variant, {}}, executor(), context.id());
      for (const i64 tokens : {1, 37, target().model == "emulator" ? 150 : 9000}) {
        Problem other = example;
        other[line.op->token_field()] = tokens;
        ASSERT_TRUE(line.op->serves(variant, other, target())) << cat(other);
        EXPECT_TRUE(matches(kernel, Placement(other), {.pdl = true}, Fill::ordinary)) << "for " << cat(example);
      }
    }
  }
}

RUN_ON(StandIns, (std::vector<std::string>{"cuda", "hip", "emulated32"}));

class BackgroundOnGpu : public OnSite, public ScopedBackground {};

TEST_P(BackgroundOnGpu, AGraphCapturedOnAColdCacheHoldsTheBestKernel) {
  const Problem problem = parse(at(300)).closed();
  Trial trial(executor(), Placement(problem), 1, Fill::ordinary);
  const Graph graph(trial.stream(), [&] { engine().run(trial.call(), {.stream = trial.stream()}); });
  graph.replay();
  EXPECT_EQ(trial.mismatch().value_or(""), "");
  const ContextScope context(executor());
  EXPECT_TRUE(engine().kernel_for(problem, executor(), context.id()).variant == best_variant(problem, target()));
  EXPECT_EQ(engine().stats().loads, 1);
}

TEST_P(BackgroundOnGpu, RanksOfOneProcessLoadNothingBetweenTheirCollectives) {
  for (const i64 tokens : token_counts) EXPECT_TRUE(matches(at(tokens, "quantize dtype=f16 n=512 group=128")));
  LocalRanks ranks(engine(), {.world = 4, .capacity = 1 << 20, .device = device(), .nccl = NcclUse::never});
  const u64 loads = engine().stats().loads;
  for (const i64 tokens : token_counts) {
    EXPECT_EQ(ranks.mismatch(parse("all_reduce dtype=bf16 m=16 n=4096 world=4").closed(), 1).value_or(""), "");
    EXPECT_TRUE(matches(at(tokens, "quantize dtype=f16 n=512 group=128")));
  }
  EXPECT_EQ(engine().stats().loads, loads);
}

RUN_ON(BackgroundOnGpu, std::vector<std::string>{"cuda"});

TEST(Serves, NoKernelIsTakenForRowsThatItCannotHoldOrReach) {
  const Target target = cuda_target("sm_90a");
  const auto serves = [&](const char* made_for, const char* call) {
    const Problem first = parse(cat("rms_norm dtype=bf16 ", made_for)).closed();
    return first.op->serves(first.op->classify(first, target), parse(cat("rms_norm dtype=bf16 ", call)).closed(),
                            target);
  };
  EXPECT_TRUE(serves("m=1 n=4096", "m=9000 n=2048"));
  EXPECT_FALSE(serves("m=1 n=4096", "m=1 n=5120"));
  EXPECT_FALSE(serves("m=1 n=4096", "m=1 n=4096 layout=unaligned"));
  EXPECT_FALSE(serves("m=32 n=128", "m=7 heads=32 n=128"));
}

}  // namespace
}  // namespace test

// The manifest that a process records, and what it says of the calls that a frozen runtime could not serve well.
#include <set>

#include "core/manifest.h"
#include "engine/warm_up.h"
#include "support/paper_gpu.h"

namespace test {
namespace {

using Lines = std::multiset<std::string>;

Lines lines_of(const std::vector<Problem>& problems) {
  Lines lines;
  for (const Problem& problem : problems) lines.insert(cat(problem));
  return lines;
}

class Recording : public testing::Test, public OnPaper {
  TemporaryFolder scratch_;
  ScopedSettings scoped_{[this](Settings& settings) { settings.cache_dir = scratch_ / "cache"; }};
};

TEST_F(Recording, GivesALineForEachRowLengthWithItsTokenCountOpen) {
  for (const int n : {4096, 3584}) {
    for (const int m : {1, 7, 900}) call(cat("rms_norm dtype=bf16 m=", m, " n=", n));
  }
  call("transpose_copy dtype=u8 m=1 n=512");
  call("transpose_copy dtype=u8 m=333 n=512");
  EXPECT_EQ(lines_of(engine->used()), (Lines{"rms_norm dtype=bf16 heads=1 n=3584", "rms_norm dtype=bf16 heads=1 n=4096",
                                             "transpose_copy dtype=u8 batch=1 n=512"}));
}

TEST_F(Recording, KeepsALoneShapeThatAKernelOrTheTunerNeeds) {
  for (const char* problem :
       {"transpose_copy dtype=bf16 m=333 n=777", "transpose_copy dtype=f32 m=4096 n=4096", "copy dtype=u8 n=64"})
    call(problem);
  EXPECT_EQ(lines_of(engine->used()),
            (Lines{"copy dtype=u8", "copy dtype=u8 n=64", "transpose_copy dtype=bf16 batch=1 n=777",
                   "transpose_copy dtype=bf16 m=333 n=777", "transpose_copy dtype=f32 batch=1 n=4096"}));
}

TEST_F(Recording, LeavesTheRowLengthOpenTooOnceItKeepsChanging) {
  for (int n = 1; n <= 3000; ++n) call(cat("quantize dtype=bf16 m=2 group=128 n=", 128 * n));
  const Lines lines = lines_of(engine->used());
  EXPECT_EQ(lines.size(), Usage::most_lines_alike + 1);
  EXPECT_TRUE(lines.contains("quantize dtype=bf16 group=128"));
}

TEST_F(Recording, OnACpuWithMisalignedTensorsLosesNoKernelOfAGpu) {
  const std::string lines[] = {"rms_norm dtype=bf16 n=4096", "rms_norm dtype=bf16 n=1536"};
  const ContextScope context(engine->executor(Device::cpu()));
  for (const std::string& line : lines) {
    Trial trial(engine->executor(Device::cpu()), Placement(parse(line + " m=2 layout=unaligned").closed()), 1,
                Fill::ordinary);
    engine->run(trial.call(), {});
  }
  const std::vector<Problem> recorded = parse_manifest(join(engine->used(), "\n"), "recorded", builtin_ops());
  warm_up(*engine, recorded, Device::cuda());
  engine->freeze();
  for (const std::string& line : lines) {
    for (const char* sizes : {" m=1", " m=100", " m=9000", " m=9 layout=unaligned"})
      EXPECT_EQ(call(line + sizes), best_kernel(line + sizes));
  }
  EXPECT_EQ(engine->stats().fallbacks, 0);
}

TEST_F(Recording, CountsRefusalsAndNamesWhatFellBack) {
  warm_up(*engine, {parse("rms_norm dtype=bf16 m=1 n=4096")}, Device::cuda());
  engine->freeze();
  const Warnings warnings;
  for (const char* sizes : {"m=1 n=4096", "m=900 n=512", "m=901 n=512"}) call(cat("rms_norm dtype=bf16 ", sizes));
  EXPECT_TRUE(fails_with([&] { call("quantize dtype=bf16 m=1 n=64"); }, {"frozen"}));
  const rt::Stats stats = engine->stats();
  EXPECT_EQ(std::tuple(stats.fallbacks, stats.refusals, stats.stalls), std::tuple(2, 1, 0));
  EXPECT_EQ(lines_of(engine->fallen_back()), Lines{"rms_norm dtype=bf16 heads=1 n=512"});
  EXPECT_EQ(engine->used().size(), 3);
}

TEST(TokenCounts, AreALadderOrTheUsersList) {
  const auto counts = [](const char* line, std::vector<i64> tokens) {
    return join(at_token_counts(parse(line), tokens), "; ");
  };
  EXPECT_EQ(counts("quantize dtype=f16 n=64", {3, 5, 3}), "quantize dtype=f16 m=3 n=64; quantize dtype=f16 m=5 n=64");
  EXPECT_EQ(counts("quantize dtype=f16 m=9 n=64", {3}), "quantize dtype=f16 m=9 n=64");
  EXPECT_TRUE(counts("quantize dtype=f16 n=64", {}).ends_with("m=8192 n=64"));
  EXPECT_TRUE(fails_with([&] { counts("quantize dtype=f16", {}); }, {"n is missing"}));
  EXPECT_TRUE(fails_with([&] { counts("quantize dtype=f16 n=64", {0}); }, {"token count is 0"}));
}

}  // namespace
}  // namespace test

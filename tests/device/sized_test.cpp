// Kernels with their sizes compiled in: who makes them, which calls get them, and that they give the same bytes.
#include <algorithm>

#include "api/process.h"
#include "backends/cuda/compiler.h"
#include "engine/coverage.h"
#include "engine/warm_up.h"
#include "measure/search.h"
#include "support/random_calls.h"
#include "support/rig.h"

namespace test {
namespace {

const std::vector<std::string> gpu_sites{"cuda", "hip", "emulated32", "emulated64"};

class Sized : public OnSite {
 protected:
  bool is_sized(const Problem& closed) {
    const ContextScope context(executor());
    return engine().kernel_for(closed, executor(), context.id()).variant != closed.op->classify(closed, target());
  }
  bool is_sized(const std::string& problem) { return is_sized(parse(problem).closed()); }

  void expect_same_bytes(const Problem& closed, Random& random) {
    const ContextScope context(executor());
    engine().load_sized(closed, executor(), context.id());
    ASSERT_TRUE(is_sized(closed)) << cat(closed);
    EXPECT_TRUE(matches(Placement(closed)));
    EXPECT_TRUE(matches(random_placement(closed, random), {.pdl = true}, Fill::any_bits));
    EXPECT_TRUE(matches(Placement(closed), {.max_sms = 2}));
  }
};

/// Each kind of team, with rows that fill it and rows that end within it.
TEST_P(Sized, EveryKindOfTeamGivesTheReferenceBytes) {
  Random random(1);
  for (const char* problem : {
           "quantize dtype=bf16 m=40 n=1024 group=128",
           "quantize dtype=bf16 m=5 n=1152 group=128",
           "rms_norm_quantize dtype=f16 m=1030 n=1280",
           "quantize dtype=f16 m=3 n=2880 format=mxfp4 scale_layout=swizzled",
           "quantize dtype=bf16 m=1030 n=160 format=nvfp4 scale_layout=swizzled",
           "dequantize dtype=bf16 m=9 n=768 format=nvfp4 scale_layout=swizzled",
           "dequantize dtype=f32 m=21 n=400 group=128",
           "rms_norm dtype=bf16 m=9 heads=4 n=128",
           "rms_norm_quantize dtype=bf16 m=3 n=4096 residual=true width=128",
           "rms_norm_quantize dtype=bf16 m=33 n=2880 residual=true",
           "act_and_mul_quantize dtype=bf16 m=2 n=14336 width=128",
           "act_and_mul dtype=f32 m=35 n=768 interleaved=true",
           "hadamard dtype=bf16 m=3 n=3072 width=3072",
           "hadamard_quantize dtype=bf16 m=40 n=2048 width=64 pre=f32 block_m=4 num_stages=3",
           "transpose_copy dtype=bf16 batch=2 m=100 n=67",
           "transpose_add dtype=f32 m=33 n=95",
       }) {
    expect_same_bytes(parse(problem).closed(), random);
  }
}

TEST_P(Sized, OnlyAWarmUpThatNamesTheSizeMakesOne) {
  const std::string line = "quantize dtype=bf16 m=3 group=128 n=";
  EXPECT_TRUE(matches(line + "1024"));
  EXPECT_FALSE(is_sized(line + "1024"));

  warm_up(engine(), {parse(line + "1024")}, device());
  engine().gate().close();
  EXPECT_TRUE(is_sized(line + "1024"));
  EXPECT_TRUE(is_sized("quantize dtype=bf16 m=17 group=128 n=1024"));
  EXPECT_FALSE(is_sized(line + "1152"));
  EXPECT_TRUE(matches(line + "1152"));
  EXPECT_EQ(engine().stats().fallbacks, 0);
}

/// Both are large enough for the tuner to check them on a smaller problem. A wrong default makes it throw.
TEST_P(Sized, IsCheckedByTheTunerAtItsOwnSize) {
  const TemporaryFolder scratch;
  const ScopedSettings scoped([&](Settings& settings) { settings.tuning_file = scratch / "tuning.json"; });
  for (const char* problem : {"rms_norm dtype=bf16 m=520 n=4096", "transpose_copy dtype=bf16 m=1201 n=1201"}) {
    EXPECT_GE(autotune(engine(), parse(problem), device(), {0.01}).tried, 1);
    EXPECT_TRUE(is_sized(problem));
  }
}

RUN_ON(Sized, gpu_sites);

std::size_t sized_kernels(const std::vector<std::string>& lines, const Target& target = cuda_target("sm_90a")) {
  std::vector<Problem> problems;
  std::ranges::transform(lines, std::back_inserter(problems), parse);
  return sized_requests_of(problems, target, {}).size();
}

TEST(SizedRequests, NeedEverySizeThatIsCompiledInAndAGpu) {
  EXPECT_EQ(sized_kernels({"rms_norm dtype=bf16 m=7 n=4096", "rms_norm dtype=bf16 m=8 n=4096"}), 1);
  EXPECT_EQ(sized_kernels({"rms_norm dtype=bf16 m=7 n=4096"}, Target{}), 0);
  EXPECT_EQ(sized_kernels({"rms_norm dtype=bf16 m=7", "transpose_copy dtype=bf16 m=1001"}), 0);
  EXPECT_EQ(sized_kernels({"transpose_copy dtype=bf16 m=1000 n=1001"}), 1);
  EXPECT_EQ(sized_kernels({"transpose_copy dtype=bf16 m=8191 n=8193"}), 0);
}

/// The benchmark and the tuner fill in a line's optional sizes, and a server's warm-up does not.
TEST(SizedRequests, AreTheSameWhetherOrNotALineGivesItsOptionalSizes) {
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) {
      const Problem line = parse(cat(op->name, ' ', sample));
      const auto requests = [](const Problem& one) { return sized_requests_of({one}, cuda_target("sm_90a"), {}); };
      EXPECT_TRUE(requests(line) == requests(line.closed())) << cat(line);
    }
  }
}

TEST(SizedRequests, AreFewHoweverManyShapesAManifestLists) {
  std::vector<std::string> lines;
  for (int m = 101; m < 400; ++m) lines.push_back(cat("transpose_copy dtype=bf16 n=333 m=", m));
  EXPECT_EQ(sized_kernels(lines), most_sizes_of_variant);
}

TEST(SizedRequests, KeepTheirSizesInTheTunersSmallerProblem) {
  const auto shrunk = [](const char* problem) { return cat(shrink(parse(problem).closed(), cuda_target("sm_90a"))); };
  EXPECT_EQ(shrunk("quantize dtype=bf16 m=8192 n=4096 group=128"), "quantize dtype=bf16 m=1024 n=4096 group=128");
  EXPECT_EQ(shrunk("hadamard_quantize dtype=bf16 m=8192 n=17408 width=128"),
            "hadamard_quantize dtype=bf16 m=512 n=17408 width=128");
  EXPECT_EQ(shrunk("copy dtype=bf16 n=1201 k=1201"), "copy dtype=bf16 n=1201 k=1201");
  EXPECT_EQ(shrunk("transpose_copy dtype=bf16 m=8191 n=8193"), "transpose_copy dtype=bf16 m=2559 n=4097");
}

TEST(SizedRequests, MeetTheReferenceOnAFewRows) {
  const auto shrunk = [](const char* problem) {
    return cat(shrink_for_reference(parse(problem).closed(), cuda_target("sm_90a")));
  };
  EXPECT_EQ(shrunk("quantize dtype=bf16 m=8192 n=4096 group=128"), "quantize dtype=bf16 m=16 n=4096 group=128");
  EXPECT_EQ(shrunk("copy dtype=bf16 n=1201 k=1201"), "copy dtype=bf16 n=1201 k=1201");
}

void expect_no_spills(const char* arch, const char* compiler) {
  const auto engine = make_engine();
  const CompileTarget destination(*engine, arch);
  const Target& target = destination.target;
  NEED(compiler, destination.compiler->version());
  std::vector<Problem> problems;
  for (const Op* op : builtin_ops()) {
    for (const std::string& sample : op->samples()) problems.push_back(parse(cat(op->name, ' ', sample)));
  }
  const std::vector<Request> requests = sized_requests_of(problems, target, {});
  ASSERT_FALSE(requests.empty());
  for (const Request& request : requests) {
    const Instance instance = instantiate(request, target);
    const TranslationUnit unit(instance, target, *destination.compiler);
    EXPECT_EQ(destination.compiler->inspect(unit.source, target).scratch_bytes, 0) << instance.name;
  }
}

TEST(Nvrtc, CompilesEverySizedSampleWithoutScratchMemory) { expect_no_spills("sm_90a", "nvrtc"); }
TEST(Hiprtc, CompilesEverySizedSampleWithoutScratchMemory) { expect_no_spills("gfx942", "hiprtc"); }

}  // namespace
}  // namespace test

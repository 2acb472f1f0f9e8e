// Calls that have no room for their kernel's cluster, under max_sms or in a small context, against the stand-in driver.
#include <dlfcn.h>

#include "engine/warm_up.h"
#include "stand_ins/gpu_runtime.h"
#include "support/child.h"
#include "support/rig.h"
#include "support/sample_problems.h"

namespace test {
namespace {

/// So few rows are each shared by a cluster of 8 blocks.
const char* const few_rows = "quantize dtype=bf16 m=4 n=16384";

class ClusterLimit : public testing::Test {
 protected:
  void SetUp() override {
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    state = reinterpret_cast<stand_in::State* (*)()>(dlsym(library, "stand_in_state"))();
    *state = {};
    NEED("nvrtc", engine->executor(Device::cuda()).compiler().version());
  }

  /// The cluster that is launched, and whether its kernel moves vectors. The memory is never touched.
  std::pair<unsigned, bool> launch(int max_sms = 0, const char* problem = few_rows) {
    engine->run(unbacked_call(parse(problem).closed(), Device::cuda()), {.max_sms = max_sms});
    const stand_in::Launch& last = state->launches.back();
    EXPECT_TRUE(max_sms == 0 || std::cmp_less_equal(last.grid[0], max_sms));
    return {last.cluster, !has(last.module->kernel, "unaligned")};
  }

  static std::pair<unsigned, bool> vectors_in(unsigned cluster) { return {cluster, true}; }
  static constexpr std::pair<unsigned, bool> general{1, false};

  std::string path = build_path("lib/libstand_in_gpu_runtime.so");
  ScopedSettings scoped{[this](Settings& settings) { settings.cuda_driver_path = path; }};
  std::unique_ptr<Engine> engine = make_engine();
  stand_in::State* state = nullptr;
};

TEST_F(ClusterLimit, ASmallMaxSmsKeepsAVectorKernel) {
  EXPECT_EQ(launch(), vectors_in(8));
  EXPECT_EQ(launch(7), vectors_in(4));
  EXPECT_EQ(launch(1), vectors_in(1));
  EXPECT_EQ(launch(8), vectors_in(8));
}

TEST_F(ClusterLimit, ARowThatOutgrowsASmallerClusterIsReadInALoop) {
  const char* const long_rows = "quantize dtype=bf16 m=4 n=163840";
  EXPECT_EQ(launch(0, long_rows), vectors_in(8));
  EXPECT_EQ(launch(2, long_rows), vectors_in(1));
  EXPECT_EQ(engine->stats().loads, 2);
}

TEST_F(ClusterLimit, FrozenTheGeneralKernelServesUntilTheUsedProblemsAreWarmed) {
  warm_up(*engine, {parse(few_rows)}, Device::cuda());
  engine->gate().close();
  const u64 loads = engine->stats().loads;
  EXPECT_EQ(launch(1), general);
  EXPECT_EQ(engine->stats().loads, loads);
  EXPECT_EQ(engine->stats().fallbacks, 1);

  engine->unfreeze();
  warm_up(*engine, engine->used(), Device::cuda());
  engine->gate().close();
  EXPECT_EQ(launch(1), vectors_in(1));
  EXPECT_EQ(launch(4), vectors_in(1));
  EXPECT_EQ(engine->stats().fallbacks, 1);
}

TEST_F(ClusterLimit, WarmUpLoadsWhatASmallContextWillUse) {
  state->max_cluster = 5;
  warm_up(*engine, {parse(few_rows)}, Device::cuda());
  engine->gate().close();
  EXPECT_EQ(launch(), vectors_in(4));
  EXPECT_EQ(engine->stats().fallbacks, 0);
}

TEST_F(ClusterLimit, AColdCallInASmallContextLowersEvenAnExplicitCluster) {
  state->max_cluster = 1;
  EXPECT_EQ(launch(0, "quantize dtype=bf16 m=4 n=8192 num_ctas=4"), vectors_in(1));
}

TEST_F(ClusterLimit, ABundleWithNoCompilerHasTheGeneralKernel) {
  const TemporaryFolder scratch;
  precompile(*engine, {parse(few_rows)}, {"cuda:0"}, scratch / "bundle");
  edit_settings([&](Settings& settings) {
    settings.bundle = scratch / "bundle";
    settings.nvrtc_path = "/absent";
  });
  engine = make_engine();
  EXPECT_EQ(launch(2), general);

  state->max_cluster = 4;
  engine = make_engine();
  warm_up(*engine, {parse(few_rows)}, Device::cuda());
  engine->gate().close();
  EXPECT_EQ(launch(), general);
}

}  // namespace
}  // namespace test

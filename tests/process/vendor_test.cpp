// The vendors' libraries with no GPU: the real launch paths and compilers against a stand-in runtime, and two LLVMs in
// one process.
#include <dlfcn.h>

#include <thread>

#include "backends/cuda/driver.h"
#include "backends/hip/compiler.h"
#include "engine/warm_up.h"
#include "measure/local_ranks.h"
#include "measure/timer.h"
#include "ops/ops.h"
#include "rows/params.h"
#include "stand_ins/gpu_runtime.h"
#include "support/child.h"
#include "support/rig.h"
#include "support/sample_problems.h"
#include "transpose/params.h"

namespace test {
namespace {

constexpr i64 m = 1024;
constexpr i64 n = 768;
const char* const problem = "transpose_copy dtype=bf16 m=1024 n=768";

class StandIn : public testing::Test {
 protected:
  void SetUp() override {
    library = dlopen(path.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    state = reinterpret_cast<stand_in::State* (*)()>(dlsym(library, "stand_in_state"))();
    *state = {};
  }

  std::string compiler(DeviceKind kind) const {
    return engine->backends()[static_cast<int>(kind)]->compiler().version();
  }

  /// The memory is never touched.
  void transpose(Device device, const Launch& launch = {}) {
    const Call call{
        {.op = &transpose_copy_op()},
        {Tensor(src.data(), DType::bf16, {m, n}, device), Tensor(dst.data(), DType::bf16, {n, m}, {m + 8, 1}, device)}};
    engine->run(call, launch);
  }

  std::string path = build_path("lib/libstand_in_gpu_runtime.so");
  ScopedSettings scoped{[this](Settings& settings) {
    settings.hip_runtime_path = settings.cuda_driver_path = settings.nccl_path = path;
  }};
  std::unique_ptr<Engine> engine = make_engine();
  void* library = nullptr;
  stand_in::State* state = nullptr;
  std::vector<short> src = std::vector<short>(m * n);
  std::vector<short> dst = std::vector<short>(n * (m + 8));
};

TEST_F(StandIn, AmdGetsTheCodeGeometryStreamAndArgumentsOfACall) {
  NEED("hiprtc", compiler(DeviceKind::hip));
  for (const auto& [index, arch, lanes] : {std::tuple{0, "gfx942", 64}, {1, "gfx1100", 32}}) {
    int stream = 0;
    transpose(Device::hip(index), {.stream = &stream});
    ASSERT_EQ(state->launches.size(), index + 1);
    const stand_in::Launch& launch = state->launches.back();
    const Target& target = engine->executor(Device::hip(index)).target();
    EXPECT_EQ(target.multiprocessors, stand_in::multiprocessors);
    EXPECT_EQ(target.model, cat("Stand-in ", index));
    const Op& op = transpose_copy_op();
    const Instance instance = instantiate({&op, op.classify(parse(problem).closed(), target), {}}, target);
    const std::string& code = engine->binary(instance, target, engine->executor(Device::hip(index)).compiler());
    EXPECT_TRUE(code.starts_with(launch.module->image) && has(launch.module->image, arch));
    EXPECT_EQ(launch.module->kernel, instance.name);
    EXPECT_EQ(launch.place, index);
    EXPECT_EQ(launch.stream, &stream);
    EXPECT_EQ(launch.block, (std::array<unsigned, 3>{static_cast<unsigned>(instance.config.num_warps * lanes), 1, 1}));
    EXPECT_LE(launch.block[0], code_object_number(code, ".max_flat_workgroup_size"));
    EXPECT_TRUE(launch.shared_bytes > 0 && launch.shared_bytes <= static_cast<unsigned>(instance.block.shared_bytes));

    rt::device::TransposeParams params{};
    ASSERT_EQ(launch.arguments.size(), sizeof(params));
    EXPECT_EQ(code_object_number(code, "\xa5.size"), sizeof(params)) << "the kernel's first argument";
    std::memcpy(static_cast<void*>(&params), launch.arguments.data(), sizeof(params));
    EXPECT_TRUE(params.src == src.data() && params.dst == dst.data());
    EXPECT_EQ((std::array{params.batches, params.m, params.n, params.src_strides.row, params.dst_strides.col}),
              (std::array{i64{1}, m, n, n, m + 8}));
    EXPECT_EQ(params.tiles, m / instance.config.block_m * (n / instance.config.block_n));
    EXPECT_TRUE(launch.grid[0] >= 1 && launch.grid[0] <= params.tiles && launch.grid[1] * launch.grid[2] == 1);
  }
  transpose(Device::hip(), {.max_sms = 3});
  EXPECT_LE(state->launches.back().grid[0], 3);
  EXPECT_EQ(state->loads_that_could_break_a_capture, 0);
}

TEST_F(StandIn, AmdKeepsTheCallersDeviceEvenOnAnError) {
  NEED("hiprtc", compiler(DeviceKind::hip));
  const HipRuntime runtime;
  const auto current = [&] {
    int device = -1;
    runtime.get_device(&device);
    return device;
  };
  for (int round = 0; round < 8; ++round) {
    runtime.set_device(round / 2 % 2);
    transpose(Device::hip(round % 2));
    EXPECT_EQ(state->launches.back().place, round % 2);
    EXPECT_EQ(current(), round / 2 % 2);
  }
  EXPECT_EQ(state->modules.size(), 2);
  state->launch_status = 719;
  EXPECT_TRUE(fails_with([&] { transpose(Device::hip(0)); }, {"device: ", "hipModuleLaunchKernel", "hipErrorStandIn"}));
  EXPECT_EQ(current(), 1);
  EXPECT_TRUE(fails_with([&] { transpose(Device::hip(2)); }, {"hip:2"}));
}

TEST_F(StandIn, AmdKernelsAreTimedByGraphsAndEvents) {
  NEED("hiprtc", compiler(DeviceKind::hip));
  Executor& executor = engine->executor(Device::hip(1));
  const ContextScope context(executor);
  const Kernel& kernel = engine->kernel_for(parse(problem).closed(), executor, context.id());
  EXPECT_NEAR(median(Timer(*engine, executor, parse(problem).closed()).time(kernel, 3)), 1, 1e-3);
  EXPECT_EQ(state->open_handles, 0);
}

TEST_F(StandIn, AResetEndsRcclCallsThatSomeRankNeverMade) {
  NEED("hiprtc", compiler(DeviceKind::hip));
  const auto aborts = reinterpret_cast<int (*)()>(dlsym(library, "stand_in_aborts"));
  LocalRanks ranks(*engine, {.world = 2, .device = Device::hip(), .nccl = NcclUse::always});
  const int handles = state->open_handles, earlier_aborts = aborts();
  for (const int callers : {2, 1}) {
    ranks.each([&](int rank) {
      const Tensor x{src.data(), DType::f16, {8}, Device::hip()};
      Call call{all_reduce_op().defaults(), {x, x}};
      if (rank < callers) ranks[rank].run(call, {});
      ranks[rank].reset();
    });
    EXPECT_EQ(aborts() - earlier_aborts, callers == 2 ? 0 : 2);
    EXPECT_EQ(state->open_handles, handles);
  }
}

TEST_F(StandIn, ARowKernelReleasesTheNextOneEarlyOnlyUnderDependentLaunch) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  const Call call = unbacked_call(parse("hadamard dtype=bf16 m=4 n=64 width=64").closed(), Device::cuda());
  for (const bool pdl : {false, true}) {
    engine->run(call, {.pdl = pdl});
    EXPECT_EQ(state->launches.back().arguments[offsetof(rt::device::RowTeams, starts_next_early)], pdl ? 1 : 0);
  }
}

TEST_F(StandIn, ACallsOwnLaunchesOverlapAndItsNeighboursDoOnlyUnderDependentLaunch) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  const auto launches_of = [&](const char* line, bool pdl) {
    state->launches.clear();
    engine->run(unbacked_call(parse(line).closed(), Device::cuda()), {.pdl = pdl});
    return state->launches;
  };
  for (const char* line :
       {"tensor_scale dtype=bf16 m=512 n=4096", "route k=2 renormalize=true layout=packed dtype=bf16 experts=8 m=64"}) {
    for (const bool pdl : {false, true}) {
      const auto launches = launches_of(line, pdl);
      ASSERT_EQ(launches.size(), 2) << line;
      EXPECT_TRUE(launches[0].is_dependent == pdl && launches[0].starts_next_early) << line;
      EXPECT_TRUE(launches[1].is_dependent && launches[1].starts_next_early == pdl) << line;
    }
  }
}

TEST_F(StandIn, TimingTakesFewerBuffersWhereMemoryIsShort) {
  NEED("hiprtc", compiler(DeviceKind::hip));
  Executor& executor = engine->executor(Device::hip());
  const ContextScope context(executor);
  const Problem small = parse("transpose_copy dtype=bf16 m=256 n=512").closed();
  const Kernel& kernel = engine->kernel_for(small, executor, context.id());
  for (const std::size_t megabytes : {200, 1}) {
    state->largest_allocation = megabytes << 20;
    EXPECT_EQ(Timer(*engine, executor, small).time(kernel, 1).size(), 1);
  }
  state->largest_allocation = 1000;
  EXPECT_TRUE(fails_with([&] { Timer(*engine, executor, small); }, {"out_of_memory"}));
}

TEST_F(StandIn, NvidiaGetsTheGeometryStreamAndDependenceOfACall) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  Executor& executor = engine->executor(Device::cuda());
  const ContextScope context(executor);
  const Kernel& kernel = engine->kernel_for(parse(problem).closed(), executor, context.id());
  for (const bool pdl : {false, true}) {
    int stream = 0;
    transpose(Device::cuda(), {.stream = &stream, .max_sms = 3, .pdl = pdl});
    const stand_in::Launch& launch = state->launches.back();
    EXPECT_TRUE(launch.stream == &stream && launch.is_dependent == pdl && launch.starts_next_early == pdl);
    EXPECT_EQ(launch.grid, (std::array<unsigned, 3>{3, 1, 1}));
    EXPECT_EQ(launch.block[0], kernel.block.threads);
    EXPECT_EQ(launch.shared_bytes, kernel.block.shared_bytes);
  }
}

TEST_F(StandIn, NvidiaLoadsOnceInEachContextAndKeepsTheCallers) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  const CudaDriver driver;
  const auto call_in = [&](int* context) {
    if (context != nullptr) driver.push_context(context);
    transpose(Device::cuda());
    EXPECT_EQ(state->launches.back().place, context != nullptr ? *context : 1);
    Handle current = nullptr;
    driver.current_context(&current);
    EXPECT_EQ(current, context);
    if (context != nullptr) driver.pop_context(&current);
  };
  std::array contexts{2, 3};
  for (int round = 0; round < 4; ++round) call_in(&contexts[round % 2]);
  call_in(nullptr);
  std::thread(call_in, nullptr).join();
  EXPECT_EQ(state->modules.size(), 3);
  contexts[0] = 4;  // A new context at the address of one that was destroyed.
  call_in(contexts.data());
  EXPECT_EQ(state->modules.size(), 4);
  EXPECT_EQ(state->loads_that_could_break_a_capture, 0);
}

TEST_F(StandIn, NvidiaRefusingTheCodeIsAClearErrorThatIsNotRemembered) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  state->load_status = 200;
  EXPECT_TRUE(fails_with([&] { transpose(Device::cuda()); }, {"device: ", "CUDA 12.4", "RTK_NVRTC_PATH"}));
  state->load_status = 0;
  transpose(Device::cuda());  // The stand-in takes only machine code.
  EXPECT_EQ(state->launches.size(), 1);
}

TEST_F(StandIn, NvidiaIsServedFromABundleWithNoCompiler) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  const TemporaryFolder bundle;
  precompile(*engine, {parse(problem)}, {"sm_90a"}, bundle.path());
  const Problem closed = parse(problem).closed();
  merge_tuning(bundle / "local.json", {{problem, closed, closed.op->revision, "Stand-in 0", "sm_90a", "block_m=16"}},
               engine->ops());
  edit_settings([&](Settings& settings) {
    settings.bundle = bundle.path();
    settings.tuning_file = bundle / "local.json";  // Its config is not in the bundle.
    settings.nvrtc_path = "/absent";
    settings.cache_dir = bundle / "index.json/cache";
  });
  engine = make_engine();
  transpose(Device::cuda());
  EXPECT_EQ(warm_up(*engine, {closed}, Device::cuda()).compiled, 0);
  EXPECT_EQ(state->launches.size(), 1);
  EXPECT_TRUE(fails_with([&] { warm_up(*engine, {parse("transpose_add dtype=f32")}, Device::cuda()); },
                         {"unavailable", bundle.path(), "transpose_add", "RTK_NVRTC_PATH"}));
}

TEST_F(StandIn, ABundleServesASizeThatItWasNotMadeForWithNoCompiler) {
  NEED("nvrtc", compiler(DeviceKind::cuda));
  const TemporaryFolder bundle;
  const Problem named = parse("transpose_copy dtype=bf16 m=100 n=101").closed();
  const Problem other = parse("transpose_copy dtype=bf16 m=100 n=103").closed();
  precompile(*engine, {named}, {"sm_90a"}, bundle.path());
  edit_settings([&](Settings& settings) {
    settings.bundle = bundle.path();
    settings.nvrtc_path = "/absent";
    settings.cache_dir = bundle / "index.json/cache";
  });
  engine = make_engine();
  warm_up(*engine, {named, other}, Device::cuda());
  Executor& executor = engine->executor(Device::cuda());
  const ContextScope context(executor);
  const Target& target = executor.target();
  ASSERT_NE(best_variant(named, target), named.op->classify(named, target));
  EXPECT_EQ(engine->kernel_for(named, executor, context.id()).variant, best_variant(named, target));
  EXPECT_EQ(engine->kernel_for(other, executor, context.id()).variant, other.op->classify(other, target));
}

/// The order matters only in a process of the test's own, which is how ctest runs it.
void compile_in_turn(const std::vector<std::string>& targets) {
  const TemporaryFolder scratch;
  const ScopedSettings cold([&](Settings& settings) { settings.cache_dir = scratch / "cache"; });
  const std::unique_ptr<Engine> engine = make_engine();
  for (int round = 0; const std::string& target : targets) {
    const Problem fresh = parse(cat("transpose_add dtype=f32 m=64 n=64 block_m=", 16 << round++));
    NEED(target == "cpu" ? "cpu" : "hiprtc", precompile(*engine, {fresh}, {target}, scratch / "bundle"));
    EXPECT_GE(engine->stats().compiles, round);
  }
  Site site;
  site.open("cpu");
  EXPECT_TRUE(site.matches("transpose_add dtype=f32 m=64 n=64 block_m=32"));
}

TEST(TwoLlvms, OursFirst) { compile_in_turn({"cpu", "gfx942", "cpu"}); }
TEST(TwoLlvms, AmdsFirst) { compile_in_turn({"gfx942", "cpu", "gfx942"}); }

TEST(TwoLlvms, OneLibLlvmForBothIsAnErrorInEitherOrder) {
  const std::string rocm = build_path("lib/clashing-rocm");
  void* const comgr = dlopen((rocm + "/libamd_comgr.so.2").c_str(), RTLD_NOW);
  ASSERT_NE(comgr, nullptr) << dlerror();
  EXPECT_TRUE(fails_with([] { make_engine()->executor(Device::cpu()); }, {"unavailable", "both use libLLVM"}));
  dlclose(comgr);

  const Outcome info = run_rtk({"info", "--json"}, {{"RTK_HIPRTC_PATH", rocm + "/libhiprtc.so.6"}});
  EXPECT_TRUE(info.status == 0 && has(info.out, "both use libLLVM")) << info;
}

}  // namespace
}  // namespace test

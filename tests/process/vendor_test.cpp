// The vendors' libraries with no card: the real launch paths and compilers against a stand-in runtime, two LLVMs in one
// process, and the hand-written declarations against cuda.h.
#include <dlfcn.h>

#include <thread>

#include "backends/cuda/driver.h"
#include "backends/hip/compiler.h"
#include "comm/local_ranks.h"
#include "engine/timer.h"
#include "engine/warm_up.h"
#include "ops/ops.h"
#include "stand_ins/gpu_runtime.h"
#include "support/child.h"
#include "support/rig.h"
#include "transpose/params.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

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
  const int handles = state->open_handles;
  for (const int callers : {2, 1}) {
    ranks.each([&](int rank) {
      const Tensor x{src.data(), DType::f16, {8}, Device::hip()};
      Call call{collective_options(all_reduce_op(), 0, 0), {x, x}};
      if (rank < callers) ranks[rank].run(call, {});
      ranks[rank].reset();
    });
    EXPECT_EQ(aborts(), callers == 2 ? 0 : 2);
    EXPECT_EQ(state->open_handles, handles);
  }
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
    EXPECT_TRUE(launch.stream == &stream && launch.is_dependent == pdl);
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

/// With no card, the real runtime gets as far as saying so, which is after every one of our names has been found in it.
TEST(Declarations, AreAllInAmdsRuntime) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer's run-time library has to be loaded first";
#endif
  const std::vector<std::string> folders = toolkit_folders("ROCM_PATH", "/opt/rocm", "lib");
  if (find_file({"libamdhip64.so.7", "libamdhip64.so.6"}, folders).empty()) GTEST_SKIP() << "there is no HIP runtime";
  // conda's needs the C++ library that came with it.
  const Outcome outcome =
      run_rtk({"run", problem, "--device", "hip"}, {{"LD_PRELOAD", find_file({"libstdc++.so.6"}, folders)}});
  EXPECT_TRUE(outcome.status == 0 || has(outcome.err, "hipErrorNoDevice")) << outcome;
}

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

/// What a calling convention sees of an argument.
template <typename Type>
constexpr std::size_t passed_as = sizeof(Type) + (std::is_class_v<Type> ? 1000 : 0);

template <typename... Ours, typename... Theirs>
constexpr bool same_call(const Entry<Ours...>* /*ours*/, CUresult (** /*theirs*/)(Theirs...)) {
  return ((passed_as<Ours> == passed_as<Theirs>) && ...);
}

#define SAME_CALL(member, function) \
  static_assert(                    \
      same_call(static_cast<decltype(CudaDriver::member)*>(nullptr), static_cast<decltype(&(function))*>(nullptr)))

TEST(Declarations, AgreeWithNvidiasHeader) {
  using D = CudaDriver;
  static_assert(D::attribute_multiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT &&
                D::attribute_major == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR &&
                D::attribute_minor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR &&
                D::attribute_shared_bytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN &&
                D::function_shared_bytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  static_assert(D::status_invalid_image == CUDA_ERROR_INVALID_IMAGE &&
                D::status_no_binary == CUDA_ERROR_NO_BINARY_FOR_GPU &&
                D::status_out_of_memory == CUDA_ERROR_OUT_OF_MEMORY &&
                D::status_peer_already_enabled == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  static_assert(D::stream_non_blocking == CU_STREAM_NON_BLOCKING &&
                D::capture_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED &&
                sizeof(Fabric::Ticket) == sizeof(CUipcMemHandle));
  using A = CudaLaunchAttribute;
  static_assert(A::cluster_dimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
                A::programmatic_serialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                sizeof(A) == sizeof(CUlaunchAttribute) && offsetof(A, value) == offsetof(CUlaunchAttribute, value));
  using C = CudaLaunchConfig;
  static_assert(sizeof(C) == sizeof(CUlaunchConfig) && offsetof(C, block) == offsetof(CUlaunchConfig, blockDimX) &&
                offsetof(C, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes) &&
                offsetof(C, stream) == offsetof(CUlaunchConfig, hStream) &&
                offsetof(C, attributes) == offsetof(CUlaunchConfig, attrs) &&
                offsetof(C, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
  SAME_CALL(init, cuInit);
  SAME_CALL(driver_version, cuDriverGetVersion);
  SAME_CALL(device_count, cuDeviceGetCount);
  SAME_CALL(device_name, cuDeviceGetName);
  SAME_CALL(device_attribute, cuDeviceGetAttribute);
  SAME_CALL(load_module, cuModuleLoadData);
  SAME_CALL(get_function, cuModuleGetFunction);
  SAME_CALL(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor);
  SAME_CALL(allocate, cuMemAlloc_v2);
  SAME_CALL(free, cuMemFree_v2);
  SAME_CALL(upload, cuMemcpyHtoDAsync_v2);
  SAME_CALL(download, cuMemcpyDtoHAsync_v2);
  SAME_CALL(copy, cuMemcpyDtoDAsync_v2);
  SAME_CALL(create_stream, cuStreamCreate);
  SAME_CALL(destroy_stream, cuStreamDestroy_v2);
  SAME_CALL(wait_for_stream, cuStreamSynchronize);
  SAME_CALL(create_event, cuEventCreate);
  SAME_CALL(destroy_event, cuEventDestroy_v2);
  SAME_CALL(record_event, cuEventRecord);
  SAME_CALL(elapsed_ms, cuEventElapsedTime);
  SAME_CALL(begin_capture, cuStreamBeginCapture_v2);
  SAME_CALL(end_capture, cuStreamEndCapture);
  SAME_CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  SAME_CALL(instantiate_graph, cuGraphInstantiateWithFlags);
  SAME_CALL(launch_graph, cuGraphLaunch);
  SAME_CALL(destroy_graph, cuGraphDestroy);
  SAME_CALL(destroy_graph_instance, cuGraphExecDestroy);
  SAME_CALL(upload_graph, cuGraphUpload);
  SAME_CALL(bus_address, cuDeviceGetPCIBusId);
  SAME_CALL(share_memory, cuIpcGetMemHandle);
  SAME_CALL(open_memory, cuIpcOpenMemHandle_v2);
  SAME_CALL(close_memory, cuIpcCloseMemHandle);
  SAME_CALL(allocate_host, cuMemHostAlloc);
  SAME_CALL(free_host, cuMemFreeHost);
  SAME_CALL(fill_words, cuMemsetD32Async);
  SAME_CALL(wait_for_device, cuCtxSynchronize);
  SAME_CALL(wait_for_event, cuStreamWaitEvent);
  SAME_CALL(context_id, cuCtxGetId);
  SAME_CALL(current_context, cuCtxGetCurrent);
  SAME_CALL(enable_peer, cuCtxEnablePeerAccess);
  SAME_CALL(context_device, cuCtxGetDevice);
  SAME_CALL(push_context, cuCtxPushCurrent_v2);
  SAME_CALL(pop_context, cuCtxPopCurrent_v2);
  SAME_CALL(retain_primary_context, cuDevicePrimaryCtxRetain);
  SAME_CALL(set_function_attribute, cuFuncSetAttribute);
  SAME_CALL(launch, cuLaunchKernelEx);
  // cuStreamGetCaptureInfo is left out: the header renames it to a later version than the symbol of that name.
}

#else

TEST(Declarations, AgreeWithNvidiasHeader) { GTEST_SKIP() << "the build found no cuda.h of CUDA 12 or later"; }

#endif

}  // namespace
}  // namespace test

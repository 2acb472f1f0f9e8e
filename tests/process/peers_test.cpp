// Communicators on several GPUs, against the stand-in HIP runtime: which links they use, and when they free memory.
#include <dlfcn.h>

#include <csignal>
#include <regex>
#include <thread>

#include "backends/hip/compiler.h"
#include "comm/communicator.h"
#include "core/source.h"
#include "ops/ops.h"
#include "stand_ins/gpu_runtime.h"
#include "support/board.h"
#include "support/child.h"

namespace test {
namespace {

constexpr int peer_access_already_enabled = 704;
constexpr int peer_access_unsupported = 217;

class Peers : public testing::Test {
 protected:
  void SetUp() override {
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    state = reinterpret_cast<stand_in::State* (*)()>(dlsym(library, "stand_in_state"))();
    take_error = reinterpret_cast<int (*)()>(dlsym(library, "hipGetLastError"));
    *state = {};
    state->second_arch = state->first_arch;
    NEED("hiprtc", engine->backends()[static_cast<int>(DeviceKind::hip)]->compiler().version());
  }

  /// Rank r is on device r.
  std::unique_ptr<Communicator> join(const Board& board, int rank, NcclUse nccl = NcclUse::on_demand,
                                     const std::vector<void*>& buffers = {}) const {
    const rt::CommunicatorOptions options = board.options(rank);
    return std::make_unique<Communicator>(
        *engine, CommunicatorSetup{rank, options.world, options.capacity, Device::hip(rank), options.all_gather,
                                   buffers, 0, nccl});
  }

  /// What two threads agree on: "peers", "nccl" or an error. Neither may be left with an error in the runtime.
  std::string outcome(NcclUse nccl = NcclUse::on_demand, const std::vector<void*>& buffers = {}) const {
    const Board board(2);
    std::array<std::string, 2> outcomes;
    const auto run = [&](int rank) {
      const std::string error = error_of(
          [&] { outcomes[rank] = join(board, rank, nccl, buffers)->path(16, {}) == Path::nccl ? "nccl" : "peers"; });
      if (error != "no error") outcomes[rank] = error;
      EXPECT_EQ(take_error(), 0);
    };
    std::thread other(run, 1);
    run(0);
    other.join();
    EXPECT_EQ(outcomes[0], outcomes[1]);
    return outcomes[0];
  }

  void transpose() const {
    std::array<float, 8> memory{};
    engine->run({{.op = &transpose_copy_op()},
                 {Tensor(memory.data(), DType::f32, {2, 2}, Device::hip()),
                  Tensor(memory.data() + 4, DType::f32, {2, 2}, Device::hip())}},
                {});
  }

  /// How many earlier buffers are still allocated once another communicator has come and gone.
  std::size_t buffers_left() const {
    join(Board(1), 0);
    return state->uncached.size();
  }

  std::string path = build_path("lib/libstand_in_gpu_runtime.so");
  ScopedSettings scoped{[this](Settings& settings) { settings.hip_runtime_path = settings.nccl_path = path; }};
  std::unique_ptr<Engine> engine = make_engine();
  stand_in::State* state = nullptr;
  int (*take_error)() = nullptr;
};

TEST_F(Peers, WithoutNativeAtomicsGoThroughNccl) {
  EXPECT_EQ(outcome(), "peers");
  state->native_atomics = false;
  EXPECT_EQ(outcome(), "nccl");
  EXPECT_PRED2(has, outcome(NcclUse::never), "hip:0 has no native atomics to hip:1");
  EXPECT_TRUE(state->uncached.empty());
}

TEST_F(Peers, ThatCannotBeAskedAboutGoThroughNcclUnlessTheCallerMappedThem) {
  const i64 each = Communicator::memory_bytes(2, Board(2).options(0).capacity) / sizeof(rt::device::LamportFlags) + 1;
  std::vector<rt::device::LamportFlags> memory(2 * each);
  const std::vector<void*> buffers{memory.data(), &memory[each]};
  state->visible_devices = 1;
  EXPECT_PRED2(has, outcome(NcclUse::never), "0000:01:00.0 is not visible");
  EXPECT_EQ(outcome(NcclUse::on_demand, buffers), "peers");
  state->native_atomics = false;
  EXPECT_EQ(outcome(NcclUse::on_demand, buffers), "nccl");
}

TEST_F(Peers, OfGfx12OverPcieGoThroughNccl) {
  state->xgmi = false;
  EXPECT_EQ(outcome(), "peers");
  state->first_arch = state->second_arch = "gfx1201";
  engine = make_engine();
  EXPECT_EQ(outcome(), "nccl");
  EXPECT_PRED2(has, outcome(NcclUse::never), "not uncached over PCIe");
}

TEST_F(Peers, LeaveNoErrorInTheRuntimeForAFrameworkToFind) {
  state->peer_status = peer_access_already_enabled;
  EXPECT_EQ(outcome(), "peers");
  state->peer_status = peer_access_unsupported;
  EXPECT_EQ(outcome(), "nccl");
  state->launch_status = 1;
  EXPECT_TRUE(fails_with([&] { transpose(); }, {"hipModuleLaunchKernel"}));
  EXPECT_EQ(take_error(), 0);
}

TEST_F(Peers, MemoryIsFreedOnlyOnceNoOtherProcessMapsIt) {
  ASSERT_EQ(buffers_left(), 0);
  const Board board(2);
  EXPECT_EQ(board.in_processes([&](int rank) {
    std::unique_ptr<Communicator> communicator = join(board, rank);
    float value = 0;
    const Tensor x{&value, DType::f32, {1}, Device::hip(rank)};
    Call call{all_reduce_op().defaults(), {x, x}};
    communicator->run(call, {});
    if (rank == 0) communicator.reset();
    EXPECT_EQ(buffers_left(), 1);
    board.meet();
    communicator.reset();
    if (rank == 1) {
      EXPECT_TRUE(state->uncached.empty()) << "the last to go frees its memory at once";
    }
    board.meet();
    EXPECT_EQ(buffers_left(), 0);
    EXPECT_EQ(state->unmapped_while_running, 0);
  }),
            0);
}

TEST_F(Peers, APeerThatDiesHoldsNothingUp) {
  ASSERT_EQ(buffers_left(), 0);
  const Board board(2);
  const pid_t peer = fork();
  if (peer == 0) {
    alarm(100);
    const std::unique_ptr<Communicator> communicator = join(board, 1);
    pause();
    _exit(1);
  }
  join(board, 0);
  EXPECT_EQ(buffers_left(), 1);
  kill(peer, SIGKILL);
  EXPECT_EQ(status_of(peer), 128 + SIGKILL);
  EXPECT_EQ(buffers_left(), 0);
}

/// The stand-in runs no kernel, so each call through its RCCL looks like one whose peer never comes.
class Watchdog : public Peers {
 protected:
  /// The watchdog's threads may outlive a test, so its engine stays, as the library's own does.
  void TearDown() override {
    static auto& kept = *new std::vector<std::unique_ptr<Engine>>;
    kept.push_back(std::move(engine));
  }

  std::unique_ptr<Communicator> alone(double timeout_seconds, NcclUse nccl) const {
    return std::make_unique<Communicator>(
        *engine,
        CommunicatorSetup{.capacity = 64, .device = Device::hip(), .timeout_seconds = timeout_seconds, .nccl = nccl});
  }

  static void sum(Communicator& communicator, i64 count = 1) {
    static std::array<float, 32> values;
    const Tensor x{values.data(), DType::f32, {count}, Device::hip()};
    Call call{all_reduce_op().defaults(), {x, x}};
    communicator.run(call, {});
  }

  int aborts() const { return reinterpret_cast<int (*)()>(dlsym(dlopen(path.c_str(), RTLD_NOW), "stand_in_aborts"))(); }
  std::size_t buffers() const {
    return reinterpret_cast<std::size_t (*)()>(dlsym(dlopen(path.c_str(), RTLD_NOW), "stand_in_uncached"))();
  }

  static bool eventually(const std::function<bool()>& holds) {
    for (const Stopwatch wait; !holds() && wait.seconds() < 20;)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return holds();
  }
};

TEST_F(Watchdog, TimesOutACallOfNcclsAndLogsIt) {
  const int before = aborts();
  const Warnings log;
  const std::unique_ptr<Communicator> communicator = alone(0.1, NcclUse::always);
  sum(*communicator);
  EXPECT_TRUE(eventually([&] { return aborts() == before + 1; }));
  EXPECT_TRUE(fails_with([&] { communicator->check(); }, {"timeout", "0.1 s for its peers in NCCL"}));
  alone(0, NcclUse::always);  // This waits for the watchdog's round to end.
  EXPECT_TRUE(log.lines.size() == 1 && has(log.lines[0], "its peers in NCCL")) << rtk::join(log.lines);
  communicator->reset();
  EXPECT_EQ(error_of([&] { sum(*communicator); }), "no error");
}

TEST_F(Watchdog, EndsACallOfNcclsAtAnAbort) {
  const int before = aborts();
  const std::unique_ptr<Communicator> communicator = alone(1000, NcclUse::always);
  sum(*communicator);
  communicator->abort();
  EXPECT_TRUE(eventually([&] { return aborts() == before + 1; }));
  EXPECT_TRUE(fails_with([&] { communicator->check(); }, {"cancelled"}));
}

TEST_F(Watchdog, FreesADestroyedRanksMemoryOnlyOnceItsGraphIsGone) {
  std::unique_ptr<Communicator> communicator = alone(1000, NcclUse::on_demand);
  state->is_capturing = true;
  sum(*communicator);
  communicator.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_EQ(buffers(), 1);
  state->held_by_graph.clear();
  EXPECT_TRUE(eventually([&] { return buffers() == 0; }));
}

TEST_F(Watchdog, AFallToNcclIsOneWarning) {
  const Warnings log;
  const std::unique_ptr<Communicator> communicator = alone(1000, NcclUse::on_demand);
  for (const i64 count : {16, 17, 18}) sum(*communicator, count);
  EXPECT_TRUE(log.lines.size() == 1 && has(log.lines[0], "68 bytes is above the capacity of 64"))
      << rtk::join(log.lines);
  state->native_atomics = false;
  EXPECT_EQ(outcome(), "nccl");
  EXPECT_TRUE(log.lines.size() == 3 && has(log.lines[2], "it uses NCCL because")) << "one for each rank";
}

TEST_F(Peers, OnOneAmdGpuGetAQueueEachFromRtk) {
  const auto finds_enough = [&](const std::string& queues) {
    const Environment changes{{"RTK_HIP_RUNTIME_PATH", path}, {"STAND_IN_QUEUES", "8"}, {"GPU_MAX_HW_QUEUES", queues}};
    return has(run_rtk({"info"}, changes).out, "Stand-in 0");
  };
  EXPECT_TRUE(finds_enough(""));
  EXPECT_FALSE(finds_enough("4")) << "a user's own setting is kept";
}

TEST_F(Peers, TimeoutsCountEachAmdClockAtItsOwnRate) {
  Compiler& compiler = engine->backends()[static_cast<int>(DeviceKind::hip)]->compiler();
  const Program source = gather(R"(#include "common/gpu.cuh"
    namespace rt::device {
    struct Clock {
      using Params = u64*;
      static constexpr u32 threads = 64;
      RT_FN static void run(u64* out) { *out = platform::nanoseconds(); }
    };
    RT_KERNEL(read_clock, Clock)
    })");
  for (const auto& [arch, tick_ns] : {std::pair{"gfx90a", 40}, {"gfx942", 10}}) {
    const std::string assembly = compiler.inspect(source, hip_target(arch)).assembly;
    EXPECT_TRUE(std::regex_search(assembly, std::regex(cat("_mul_[^\\n]*, ", tick_ns, "\\b")))) << assembly;
  }
}

}  // namespace
}  // namespace test

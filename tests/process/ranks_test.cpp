// Communicators whose ranks are separate processes, through the public API.
#include <rt/rtkernels.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "measure/local_ranks.h"
#include "ops/ops.h"
#include "support/array.h"
#include "support/board.h"
#include "support/child.h"
#include "support/rig.h"

namespace test {
namespace {

/// Rank r sends (r + 1) * (i % 50), which every type holds exactly, and so any order of summing agrees.
void expect_sums(rt::Communicator& communicator, int rank, int world, Device device, i64 count) {
  const auto engine = make_engine();
  const ContextScope context(engine->executor(device));
  Array x(engine->executor(device), DType::f16, {1, count}), residual(engine->executor(device), DType::f16, {1, count});
  const Array weight(engine->executor(device), DType::f16, {count}),
      out(engine->executor(device), DType::f16, {1, count});
  for (i64 at = 0; at < count; ++at) {
    x.set(at, (rank + 1) * static_cast<double>(at % 50));
    residual.set(at, 1);
  }
  x.upload();
  residual.upload();
  rt::all_reduce_rmsnorm(communicator, x, residual, weight, out, {}, x.launch());
  rt::all_reduce(communicator, x, x, x.launch());
  x.download();
  residual.download();
  communicator.check();
  const int ranks_sum = world * (world + 1) / 2;
  for (i64 at = 0; at < count; ++at)
    ASSERT_TRUE(x[at] == ranks_sum * static_cast<double>(at % 50) && residual[at] == x[at] + 1) << at;
}

/// Asks a child, because a process that has initialised CUDA cannot fork one that uses it.
bool has_cuda() {
  if (fork() == 0) _exit(error_of([] { make_engine()->executor(Device::cuda()); }) == "no error" ? 0 : 1);
  int status = 1;
  return (wait(&status) > 0 && status == 0) || is_required("cuda");
}

void expect_processes_agree(Device device, int world) {
  const Board board(world);
  EXPECT_EQ(board.in_processes([&](int rank) {
    rt::Communicator communicator(board.options(rank, device));
    EXPECT_EQ(communicator.path(40'000), Path::one_shot);
    for (const i64 count : {1, 20'000, 777, 4096}) expect_sums(communicator, rank, world, device, count);
    communicator.reset();
    expect_sums(communicator, rank, world, device, 100);
    board.meet();
  }),
            0);
}

TEST(Ranks, AsProcessesOnTheCpu) { expect_processes_agree(Device::cpu(), 3); }

/// Goes on as process 1 of a new PID namespace, as in a container. With `own_proc`, /proc shows only that namespace.
/// The calling process waits, and ends with its status. Returns false if the system does not allow it.
bool enter_container(bool own_proc) {
  if (unshare(CLONE_NEWPID | CLONE_NEWNS) != 0) return false;
  if (const pid_t inner = fork(); inner != 0) _exit(status_of(inner));
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return !own_proc || mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
}

TEST(Ranks, InPidNamespacesOfTheirOwnWorkOrAreRefused) {
  const pid_t probe = fork();
  if (probe == 0) _exit(unshare(CLONE_NEWUSER) == 0 && enter_container(true) ? 0 : 1);
  if (status_of(probe) != 0) GTEST_SKIP() << "this process may not make namespaces";
  // So the ranks inherit the kernels, and whatever the library has noted to tell this process from others.
  const rt::Communicator earlier(Board(1).options(0));
  const auto run = [](const Board& board, int rank, bool own_proc) {
    ASSERT_TRUE(enter_container(own_proc));
    if (own_proc) {
      EXPECT_TRUE(fails_with([&] { rt::Communicator{board.options(rank)}; }, {"unavailable", "PID namespace"}));
      return;
    }
    rt::Communicator communicator(board.options(rank));
    expect_sums(communicator, rank, 2, Device::cpu(), 777);
  };
  // The ranks share a user namespace, which gives them the right to make the others.
  const int failed = Board(1).in_processes([&](int) {
    ASSERT_EQ(unshare(CLONE_NEWUSER), 0);
    for (const bool own_proc : {false, true}) {
      const Board board(2);
      EXPECT_EQ(board.in_processes([&](int rank) { run(board, rank, own_proc); }), 0) << own_proc;
    }
  });
  EXPECT_EQ(failed, 0);
}

TEST(Ranks, ASignalHandlerCanEndAWaitForAPeer) {
  const Board board(2);
  EXPECT_EQ(board.in_processes([&](int rank) {
    static rt::Communicator communicator(board.options(rank));
    if (rank == 0) {
      std::signal(SIGALRM, [](int) { communicator.abort(); });
      ualarm(50'000, 0);
      EXPECT_TRUE(fails_with([&] { expect_sums(communicator, 0, 2, Device::cpu(), 8); }, {"cancelled", "aborted"}));
    }
    communicator.reset();
    expect_sums(communicator, rank, 2, Device::cpu(), 8);
  }),
            0);
}

/// The first rank goes while the second still maps its memory, and then sends to it.
void expect_any_order_of_destruction(Device device) {
  const Board board(2);
  EXPECT_EQ(board.in_processes([&](int rank) {
    for (int first = 0; first < 2; ++first) {
      rt::CommunicatorOptions options = board.options(rank, device);
      options.timeout_seconds = 0.05;
      std::optional<rt::Communicator> communicator(options);
      if (rank == first) communicator.reset();
      board.meet();
      if (!communicator) continue;
      EXPECT_TRUE(fails_with([&] { expect_sums(*communicator, rank, 2, device, 4096); }, {"timeout"}));
    }
    rt::Communicator next(board.options(rank, device));
    expect_sums(next, rank, 2, device, 4096);
  }),
            0);
}

TEST(Ranks, AreDestroyedInAnyOrderOnTheCpu) { expect_any_order_of_destruction(Device::cpu()); }

TEST(Ranks, AreDestroyedInAnyOrderOverIpc_cuda) {
  if (!has_cuda()) GTEST_SKIP() << "there is no NVIDIA GPU, or this process has already used it";
  expect_any_order_of_destruction(Device::cuda());
}

TEST(Ranks, AsProcessesOverIpc_cuda) {
  if (!has_cuda()) GTEST_SKIP() << "there is no NVIDIA GPU, or this process has already used it";
  expect_processes_agree(Device::cuda(), 2);
}

TEST(Ranks, BeyondTheCapacityGoThroughNccl_cuda) {
  if (!has_cuda()) GTEST_SKIP() << "there is no NVIDIA GPU, or this process has already used it";
  const Board board(2);
  EXPECT_EQ(board.in_processes([&](int rank) {
    // NCCL takes two ranks on one GPU only if they seem to be on two hosts.
    setenv("NCCL_HOSTID", cat("rank", rank).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    rt::Communicator communicator(board.options(rank, Device::cuda()));
    EXPECT_EQ(communicator.path(40'002), Path::nccl);
    for (const i64 count : {100, 20'001, 300'000, 100}) expect_sums(communicator, rank, 2, Device::cuda(), count);
    // NCCL itself does not notice two types of one size.
    const auto engine = make_engine();
    const ContextScope context(engine->executor(Device::cuda()));
    Array x(engine->executor(Device::cuda()), rank == 0 ? DType::f16 : DType::bf16, {30'000});
    rt::all_reduce(communicator, x, x, x.launch());
    x.download();
    EXPECT_TRUE(fails_with([&] { communicator.check(); }, {"disagree", " f16[30000] by NCCL", " bf16[30000] by NCCL"}));
    board.meet();
  }),
            0);
}

/// Every rank must get the same error.
void expect_refusal(int world, const std::function<void(rt::CommunicatorOptions&)>& edit,
                    std::initializer_list<std::string_view> words) {
  const Board board(world);
  std::vector<std::jthread> threads;
  threads.reserve(world);
  for (int rank = 0; rank < world; ++rank) {
    threads.emplace_back([&, rank] {
      rt::CommunicatorOptions options = board.options(rank);
      edit(options);
      EXPECT_TRUE(fails_with([&] { rt::Communicator{options}; }, words)) << "rank " << rank;
    });
  }
}

TEST(Ranks, ThatDisagreeOrFailAllGetAnError) {
  using Options = rt::CommunicatorOptions;
  expect_refusal(3, [](Options& o) { o.capacity += o.rank / 2; }, {"disagree on the capacity", "rank 2 has 40001"});
  expect_refusal(3, [](Options& o) { o.world -= o.rank / 2; }, {"disagree on the world size"});
  expect_refusal(3, [](Options& o) { o.world = 2; }, {"all_gather reaches 3 ranks"});
  expect_refusal(2, [](Options& o) { o.rank = 0; }, {"rank 0 in place 1"});
  expect_refusal(2, [](Options& o) { o.timeout_seconds = -o.rank; }, {"on rank 1", "timeout"});
  expect_refusal(2, [](Options& o) { o.nccl = NcclUse::always; }, {"unavailable", "NCCL"});
  expect_refusal(9, [](Options&) {}, {"unavailable", "more than 8 ranks"});
  // The version is the first thing that a rank says.
  const auto other_version = [](Options& o) {
    o.all_gather = [inner = o.all_gather](const void* mine, void* all, std::size_t bytes) {
      inner(mine, all, bytes);
      static_cast<char*>(all)[bytes] = '0';
    };
  };
  expect_refusal(2, other_version, {"disagree on the library's version"});
  expect_refusal(1, [](Options& o) { o.all_gather = [](auto...) { throw std::runtime_error("the pipe broke"); }; },
                 {"all_gather failed: the pipe broke"});
}

TEST(Ranks, ASecondThreadIsRefusedWhileOneIsInACall) {
  const std::unique_ptr<Engine> engine = make_engine();
  LocalRanks ranks(*engine, {.world = 2, .capacity = 64, .device = Device::cpu()});
  const auto call = [&](int rank) {
    float value = 1;
    const Tensor x{&value, DType::f32, {1}, Device::cpu()};
    Call made{all_reduce_op().defaults(), {x, x}};
    return error_of([&] { ranks[rank].run(made, {}); });
  };
  // Whichever is first waits for rank 1, which comes only once the other has been refused.
  std::atomic<int> refused = 0;
  const auto rival = [&] {
    if (call(0).find("another thread") == std::string::npos) return;
    ++refused;
    EXPECT_EQ(call(1), "no error");
  };
  std::thread other(rival);
  rival();
  other.join();
  EXPECT_EQ(refused, 1);
}

TEST(Ranks, TakeBuffersThatTheCallerHasMappedAndServeUsersTemplates) {
  // Each rank sends its number to the next, in a stage count that the built-in ops never use.
  const rt::Template pass_on({.name = "pass_on",
                              .cpu_source = R"(#include "common/lamport.h"
      namespace rt::device { template <typename Spec> RT_FN void pass_on(const typename Spec::Params& p, i64) {
        Lamport lamport(p.peers, 4);
        lamport.refill(0, 1);
        lamport.send((p.peers.rank + 1) % 2, 3, 0, {{p.peers.rank + 10}});
        Vector got[1];
        if (lamport.receive(3, 0, 0, 1, 0, got)) p.out[0] = got[0].word[0];
        if (lamport.arrive(1)) lamport.rotate({0, 0, 0, 1});
      } })",
                              .arguments = {"peers: lamport", "out: out i32[1]"},
                              .geometry = [](const rt::Choice&) { return rt::Geometry{1}; }});
  const Board board(2);
  const i64 bytes = round_up(rt::Communicator::buffer_bytes(2, 40'000), 256);
  auto* const memory =
      static_cast<char*>(mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(board.in_processes([&](int rank) {
    rt::CommunicatorOptions options = board.options(rank);
    options.buffers = {memory, memory + bytes};
    rt::Communicator communicator(options);
    for (int round = 0; round < 4; ++round) {
      int got = 0;
      pass_on.launch({communicator.view(), Tensor{&got, DType::i32, {1}, Device::cpu()}});
      EXPECT_EQ(got, 11 - rank);
      expect_sums(communicator, rank, 2, Device::cpu(), 20'000);
    }
    EXPECT_TRUE(fails_with([&] { expect_sums(communicator, rank, 2, Device::cpu(), 20'001); },
                           {"unavailable", "above the capacity", "NCCL"}));
  }),
            0);
  EXPECT_GT(std::count(memory, memory + bytes, '\x80'), bytes / 8);
}

}  // namespace
}  // namespace test

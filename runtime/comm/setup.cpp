// Making a communicator: agreeing on its terms, and mapping the peers' buffers.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>

#include "base/files.h"
#include "base/log.h"
#include "base/parallel.h"
#include "comm/communicator.h"
#include "comm/watchdog.h"

namespace rtk {
namespace {

using rt::device::LamportFlags;
using rt::device::max_ranks;

constexpr i64 max_capacity = i64{1} << 36;
constexpr double default_timeout_seconds = 30;
constexpr double longest_timeout_seconds = 1e6;
constexpr i64 one_shot_room = 1 << 20;  // A payload up to this size may be sent one-shot whatever the world.

/// Its layout is the same in every version, so that versions can be told apart.
struct Terms {
  std::array<char, 16> version;
  i64 capacity;
  int rank;
  int world;
  DeviceKind kind;
  NcclUse nccl;
  int has_buffers;
  int unused;
};

u64 this_host() {
  std::string identity(256, '\0');
  gethostname(identity.data(), identity.size() - 1);
  constexpr const char* boot = "/proc/sys/kernel/random/boot_id";
  return hash_bytes(exists(boot) ? read_file(boot, 1 << 20) : identity).low;
}

/// A process ID alone is not enough: containers share a host, and each may have a PID namespace of its own. Nor is a
/// random number, which a fork inherits.
u64 this_process() {
  static const u32 salt = std::random_device()();
  std::error_code without_proc;
  return hash_bytes(
             cat(salt, ' ', getpid(), ' ', std::filesystem::read_symlink("/proc/self/ns/pid", without_proc).string()))
      .low;
}

i64 buffer_vectors(int world, i64 capacity) {
  // The slack is for padding: rows to whole Vectors, and shards to whole runs.
  const auto padded = [](i64 bytes) {
    return ceil_div(bytes + bytes / 8, vector_bytes) + i64{max_ranks} * rt::device::shard_run;
  };
  return round_up(std::max(2 * padded(capacity), world * padded(std::min(capacity, one_shot_room))), 16);
}

void check_terms(int world, i64 capacity) {
  if (world < 1 || world > max_world) refuse("world is ", world, "; it should be from 1 to ", max_world);
  if (capacity < 0 || capacity > max_capacity) refuse("capacity is ", capacity, "; it should be from 0 to 2^36 bytes");
}

}  // namespace

struct Communicator::Hello {
  u64 host;
  u64 process;
  Transport::GpuId gpu;
  u64 context;
  const SharedMemory* memory;
  Transport::Ticket ticket;
  AnonymousFile::Address loan;
  int multiprocessors;
};

i64 Communicator::memory_bytes(int world, i64 capacity) {
  check_terms(world, capacity);
  return static_cast<i64>(sizeof(LamportFlags)) +
         rt::device::lamport_buffers * buffer_vectors(std::min(world, max_ranks), capacity) * vector_bytes;
}

Communicator::Communicator(Engine& engine, const CommunicatorSetup& setup)
    : engine_(engine),
      group_(setup.rank, std::clamp(setup.world, 1, max_world), setup.all_gather),
      capacity_(setup.capacity),
      nccl_use_(setup.nccl) {
  agree(setup);
  // Loading a kernel can wait for one that polls. If that waits for a rank of this process, neither would end.
  const bool has_peer_here = std::ranges::count(group_.gather(this_process()), this_process()) > 1;
  std::optional<ContextScope> context;
  group_.together([&] {
    executor_ = &engine.executor(setup.device);
    context_ = context.emplace(*executor_).id();
    if (has_peer_here && executor_->target().is_gpu()) resources_->background_pause = engine.pause_background();
    prepare(setup);
  });
  if (nccl_use_ == NcclUse::always) {
    unreachable_ = "the communicator was told always to use NCCL";
  } else if (setup.world > max_ranks) {
    unreachable_ = cat("there are more than ", max_ranks, " ranks");
  } else {
    connect(setup);
  }
  if (!unreachable_.empty() && nccl_use_ == NcclUse::never)
    fail(ErrorKind::unavailable, "communicator: ", unreachable_, ", and NCCL is ruled out");
  if (!unreachable_.empty() || nccl_use_ == NcclUse::at_creation) {
    try {
      start_nccl();
    } catch (const Error& error) {
      fail(error.kind(), error.what(), unreachable_.empty() ? "" : "; it is needed because ", unreachable_);
    }
  }
  group_.together([&] { refill(); });
  if (nccl() != nullptr) watch(resources_);
  log(unreachable_.empty() || nccl_use_ == NcclUse::always ? LogLevel::info : LogLevel::warn, "rank ", setup.rank,
      " of ", setup.world, " is ready", unreachable_.empty() ? "" : "; it uses NCCL because ", unreachable_);
}

void Communicator::agree(const CommunicatorSetup& setup) const {
  if (!setup.all_gather && setup.world > 1)
    refuse("communicator: all_gather is missing, and ", setup.world, " ranks need one");
  Terms mine{{}, setup.capacity, setup.rank, setup.world, setup.device.kind, setup.nccl, setup.buffers.empty() ? 0 : 1,
             0};
  std::string_view(RTK_VERSION).copy(mine.version.data(), mine.version.size() - 1);
  const std::vector<Terms> all = group_.gather(mine, max_world);
  const int count = static_cast<int>(std::ranges::find(all, decltype(mine.version){}, &Terms::version) - all.begin());
  const auto require_same = [&](std::string_view what, const auto& text_of) {
    for (int rank = 1; rank < count; ++rank) {
      if (text_of(all[rank]) == text_of(all[0])) continue;
      refuse("communicator: the ranks disagree on ", what, ": rank 0 has ", text_of(all[0]), ", and rank ", rank,
             " has ", text_of(all[rank]));
    }
  };
  require_same("the library's version", [](const Terms& terms) {
    return quote({terms.version.begin(), std::ranges::find(terms.version, '\0')});
  });
  require_same("the world size", [](const Terms& terms) { return terms.world; });
  require_same("the capacity", [](const Terms& terms) { return terms.capacity; });
  require_same("the kind of device", [](const Terms& terms) { return static_cast<int>(terms.kind); });
  require_same("the use of NCCL", [](const Terms& terms) { return static_cast<int>(terms.nccl); });
  require_same("whether the caller gives the buffers", [](const Terms& terms) { return terms.has_buffers; });
  if (count != setup.world)
    refuse("communicator: the world size is ", setup.world, ", but all_gather reaches ", count, " ranks");
  for (int rank = 0; rank < count; ++rank) {
    if (all[rank].rank != rank) refuse("communicator: all_gather has rank ", all[rank].rank, " in place ", rank);
  }
}

/// Loading a module can wait for a running kernel, and a kernel that polls would be waiting for this rank. So all are
/// loaded now.
void Communicator::prepare(const CommunicatorSetup& setup) {
  check_terms(setup.world, setup.capacity);
  if (!(setup.timeout_seconds >= 0 && setup.timeout_seconds <= longest_timeout_seconds)) {
    refuse("the timeout should be from 0 to 10^6 seconds, where 0 is the default");
  }
  if (setup.nccl < NcclUse::on_demand || setup.nccl > NcclUse::never) refuse("nccl is not one of NcclUse");
  const auto misplaced = [](const void* buffer) {
    return buffer == nullptr || address_of(buffer) % alignof(LamportFlags) != 0;
  };
  if (!setup.buffers.empty() &&
      (std::ssize(setup.buffers) != setup.world || std::ranges::any_of(setup.buffers, misplaced))) {
    refuse("there should be a buffer for each of the ", setup.world, " ranks, aligned to ", alignof(LamportFlags),
           " bytes");
  }

  const std::vector<const Op*> ops = engine_.ops();
  const std::vector<Problem> problems = (*std::ranges::find(ops, true, &Op::is_collective))->companions();
  if (!engine_.gate().is_closed()) {
    const Target& target = executor_->target();
    const auto compile = [&](std::size_t at) {
      engine_.binary(instantiate({problems[at].op, problems[at].op->general(problems[at], target), {}}, target), target,
                     executor_->compiler());
    };
    run_ahead(problems.size(), compile, compile);
  }
  for (const Problem& problem : problems) {
    kernels_.push_back({problem.op, exchange_of(problem).dtype, &engine_.kernel_for(problem, *executor_, context_)});
  }
  transport_ = executor_->transport();
  Loan::collect(*executor_, context_);
  resources_->status = transport_->allocate_on_host(sizeof(rt::device::LamportStatus));
  const double seconds = setup.timeout_seconds > 0 ? setup.timeout_seconds : default_timeout_seconds;
  resources_->view.timeout_ns = std::llround(seconds * 1e9);
  resources_->view.status = static_cast<u32*>(resources_->status.get());
  resources_->view.rank = setup.rank;
}

void Communicator::connect(const CommunicatorSetup& setup) {
  const i64 bytes = memory_bytes(setup.world, capacity_);
  Hello mine{};
  group_.together([&] {
    if (setup.buffers.empty()) resources_->own = transport_->allocate(bytes);
    mine = {this_host(),
            this_process(),
            transport_->gpu(),
            transport_->context(),
            &resources_->own,
            {},
            {},
            executor_->target().multiprocessors};
  });
  const std::vector<Hello> all = group_.gather(mine);

  // The grids of all the ranks on a GPU must fit on it together.
  resources_->view.max_blocks = INT32_MAX;
  for (const Hello& one : all) {
    const auto sharers =
        std::ranges::count_if(all, [&](const Hello& other) { return other.host == one.host && other.gpu == one.gpu; });
    resources_->view.max_blocks =
        std::clamp(static_cast<int>(one.multiprocessors / sharers), 1, resources_->view.max_blocks);
  }
  const bool mapped_by_caller = !setup.buffers.empty();
  std::optional<Error> error = group_.attempt([&] { check_links(all, mapped_by_caller); });
  if (!error && !mapped_by_caller) error = map_peers(mine, all);
  if (error) {
    unreachable_ = cat("the ranks cannot write one another's memory (", error->what(), ')');
    resources_->peers.clear();
    resources_->claims.clear();
    group_.together([] {});  // Every claim ends before any loan does, so the memory is freed at once.
    resources_->loan.reset();
    resources_->own.reset();
    return;
  }
  for (int rank = 0; rank < setup.world; ++rank)
    resources_->view.memory[rank] =
        static_cast<LamportFlags*>(mapped_by_caller ? setup.buffers[rank] : resources_->peers[rank].get());
  resources_->view.buffer_vectors = buffer_vectors(setup.world, capacity_);
  resources_->view.world = setup.world;
}

/// A caller that has mapped the memory is trusted for the links that this rank cannot ask about.
void Communicator::check_links(const std::vector<Hello>& all, bool mapped_by_caller) const {
  const Hello& mine = all[group_.rank()];
  for (const Hello& peer : all) {
    if (peer.host != mine.host) {
      if (!mapped_by_caller) fail(ErrorKind::unavailable, "the ranks are on several hosts");
    } else if (peer.gpu != mine.gpu && !transport_->check_link(peer.gpu) && !mapped_by_caller) {
      fail(ErrorKind::unavailable, "the GPU at ", peer.gpu.data(), " is not visible to this process");
    }
  }
}

/// Collective. It maps every peer's memory, or returns the same error on every rank.
std::optional<Error> Communicator::map_peers(Hello mine, std::vector<Hello> all) {
  std::optional<Error> error = group_.attempt([&] {
    if (std::ranges::count(all, mine.process, &Hello::process) == group_.world()) return;
    mine.ticket = transport_->share(resources_->own.get());
    // The system itself keeps host memory for as long as any process maps it.
    if (executor_->target().is_gpu())
      mine.loan = resources_->loan.emplace(resources_->own, *executor_, context_).address();
  });
  if (error) return error;
  all = group_.gather(mine);
  error = group_.attempt([&] {
    for (const Hello& peer : all) {
      if (peer.process == mine.process) {
        transport_->reach(peer.context);
        resources_->peers.push_back(*peer.memory);
        continue;
      }
      if (resources_->loan) resources_->claims.emplace_back(peer.loan);
      resources_->peers.push_back(transport_->open(peer.ticket, memory_bytes(group_.world(), capacity_)));
    }
  });
  if (error) return error;
  const std::vector<u8> held = group_.gather(static_cast<u8>(std::ranges::all_of(resources_->claims, &Claim::is_held)));
  if (resources_->loan && std::ranges::count(held, 0) > 0) resources_->loan->never_end();
  return std::nullopt;
}

}  // namespace rtk

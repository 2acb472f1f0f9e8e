// One rank of a group that can all-reduce: its peers' buffers, its kernels, and NCCL for what they cannot take.
#pragma once

#include <atomic>
#include <list>
#include <optional>

#include "comm/group.h"
#include "comm/loan.h"
#include "comm/nccl.h"
#include "core/collective.h"
#include "engine/engine.h"
#include "rt/communicator.h"

namespace rtk {

using rt::NcclUse;

struct CommunicatorSetup {
  int rank = 0;
  int world = 1;
  i64 capacity = 0;
  Device device{};
  Group::AllGather all_gather{};
  std::vector<void*> buffers{};  // Every rank's, mapped by the caller; or none.
  double timeout_seconds = 0;
  NcclUse nccl = NcclUse::on_demand;
};

class Communicator {
 public:
  /// Collective, and ends with a barrier. If any rank fails, all throw.
  Communicator(Engine& engine, const CommunicatorSetup& setup);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// Not collective. It waits for this rank's last call, and for no peer.
  ~Communicator();

  /// The memory that each rank needs.
  static i64 memory_bytes(int world, i64 capacity);

  Path path(i64 bytes, Algorithm algorithm) const { return path(bytes, ceil_div(bytes, vector_bytes), algorithm); }

  void run(Call& call, const Launch& options);

  /// Throws if this rank has timed out, disagreed with a peer or been aborted. It does not wait for the device.
  void check() const { check_status(view()); }

  /// Ends this rank's waits, and refuses its calls until a reset. Any thread or a signal handler may call it.
  void abort() noexcept;

  /// Collective, and ends with a barrier.
  void reset();

  const rt::device::LamportView& view() const { return extra_.view; }

 private:
  struct Hello;
  struct Loaded {
    const Op* op;
    DType dtype;
    const Kernel* kernel;
  };

  void agree(const CommunicatorSetup& setup) const;
  void prepare(const CommunicatorSetup& setup);
  void connect(const CommunicatorSetup& setup);
  void check_links(const std::vector<Hello>& all, bool mapped_by_caller) const;
  std::optional<Error> map_peers(Hello mine, std::vector<Hello> all);
  void refill();
  Path path(i64 bytes, i64 vectors, Algorithm algorithm) const;
  void run_through_nccl(Call& call, const Problem& problem, const Launch& options, bool capturing);
  const Kernel& kernel_for(const Op& op, DType dtype) const;

  Engine& engine_;
  Group group_;
  i64 capacity_;
  NcclUse nccl_use_;
  Executor* executor_ = nullptr;
  u64 context_ = 0;
  std::vector<Loaded> kernels_;
  std::unique_ptr<Transport> transport_;
  SharedMemory status_;
  SharedMemory own_;
  std::optional<Loan> loan_;
  std::list<Claim> claims_;          // Declared before `peers_`, so that they end once the memory is unmapped.
  std::vector<SharedMemory> peers_;  // Held so that a slow rank never writes to memory that is gone.
  CollectiveExtra extra_;
  std::string unreachable_;  // Why the Lamport protocol cannot be used; empty if it can.
  std::optional<Nccl> nccl_;
  std::atomic<bool> busy_ = false;
};

}  // namespace rtk

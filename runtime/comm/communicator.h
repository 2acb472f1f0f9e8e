// One rank of a group that can all-reduce: its peers' buffers, its kernels, and NCCL for what they cannot take.
#pragma once

#include <atomic>
#include <optional>

#include "comm/group.h"
#include "comm/resources.h"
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

  /// Not collective. It waits for this rank's last call, and for no peer. A graph that holds its calls keeps its
  /// memory.
  ~Communicator();

  /// The memory that each rank needs.
  static i64 memory_bytes(int world, i64 capacity);

  Path path(i64 bytes, Algorithm algorithm) const { return path(bytes, ceil_div(bytes, vector_bytes), algorithm); }

  void run(Call& call, const Launch& options);

  /// Notes that a user's template has been launched with `view()`, so that the rank's memory outlasts that launch.
  void note_launch(void* stream);

  /// Throws if this rank has timed out, disagreed with a peer or been aborted. It does not wait for the device.
  void check() const { check_status(view()); }

  /// Ends this rank's waits, and refuses its calls until a reset. Any thread or a signal handler may call it.
  void abort() noexcept { stop_rank(view(), rt::device::aborted); }

  /// Collective, and ends with a barrier.
  void reset();

  const rt::device::LamportView& view() const { return resources_->view; }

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
  void start_nccl();
  Nccl* nccl() const { return resources_->nccl.empty() ? nullptr : resources_->nccl.back().get(); }
  Transport::Turn take_turn(void* stream);
  Path path(i64 bytes, i64 vectors, Algorithm algorithm) const;
  rt::device::NcclFlags* sum_through_nccl(const Call& call, const Problem& problem, void* stream, bool capturing);
  const Kernel& kernel_for(const Op& op, DType dtype) const;

  Engine& engine_;
  Group group_;
  i64 capacity_;
  NcclUse nccl_use_;
  Executor* executor_ = nullptr;
  u64 context_ = 0;
  std::vector<Loaded> kernels_;
  std::unique_ptr<Transport> transport_;
  std::shared_ptr<Resources> resources_ = std::make_shared<Resources>();
  std::string unreachable_;  // Why the Lamport protocol cannot be used; empty if it can.
  bool has_warned_of_capacity_ = false;
  std::atomic<bool> busy_ = false;
};

/// What an rt_lamport_view holds.
struct TemplateView {
  rt::device::LamportView view;
  Communicator* communicator;
};

}  // namespace rtk

// The way beyond the Lamport protocol's reach: NCCL, or RCCL on AMD, loaded at run time.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "comm/group.h"
#include "common/lamport_layout.h"
#include "core/backend.h"

namespace rtk {

/// NCCL has no timeout: a call that some rank has not made never ends. So each call raises a flag in its stream, which
/// works in a replayed graph too, and the watchdog calls `end` if one flag stays up for too long.
class Nccl {
 public:
  /// Collective. The executor's context must be entered.
  Nccl(const Group& group, Executor& executor);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  /// NCCL waits here for every graph that holds one of its calls to be destroyed.
  ~Nccl();

  /// The kernel that follows on the stream must be given `flags()`.
  void all_reduce(const void* x, void* out, i64 count, DType dtype, void* stream, bool capturing);
  rt::device::NcclFlags* flags() const { return static_cast<rt::device::NcclFlags*>(flags_.get()); }

  /// Outside captures.
  u64 calls() const { return calls_; }

  /// For the watchdog alone: how long it has been seeing the present call, or 0 if it is new or there is none.
  double seconds_in_call();

  /// Makes the present call and all later ones return at once, with NaNs. It does not wait for that, and it makes no
  /// call of the driver's first, since another thread may hold the driver's lock while it waits for the device.
  void end();
  bool has_ended() const { return std::atomic_ref(flags()->has_ended) != 0; }

 private:
  class Library;

  std::unique_ptr<Transport> transport_;
  SharedMemory flags_;
  SharedMemory first_payload_;
  const Library* library_ = nullptr;
  void* communicator_ = nullptr;
  u64 calls_ = 0;
  Stopwatch since_seen_;
  std::timed_mutex host_call_;
  std::thread ending_;
};

}  // namespace rtk

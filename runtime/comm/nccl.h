// The way beyond the Lamport protocol's reach: NCCL, or RCCL on AMD, loaded at run time.
#pragma once

#include "comm/group.h"

namespace rtk {

class Nccl {
 public:
  /// Collective. The device's context must be entered.
  Nccl(const Group& group, DeviceKind kind);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  void all_reduce(const void* x, void* out, i64 count, DType dtype, void* stream, bool capturing);

  /// Outside captures. NCCL has no timeout, so a call that some rank has not made never ends.
  u64 calls() const { return calls_; }

  /// Makes the destructor end such calls, rather than wait for them.
  void abandon() { abandoned_ = true; }

 private:
  class Library;

  const Library* library_ = nullptr;
  void* communicator_ = nullptr;
  u64 calls_ = 0;
  bool abandoned_ = false;
};

}  // namespace rtk

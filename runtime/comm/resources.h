// All that a rank's kernels touch. A captured graph shares it with the communicator, and so may outlive that.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "comm/loan.h"
#include "comm/nccl.h"
#include "core/collective.h"

namespace rtk {

struct Resources {
  Resources() = default;
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  ~Resources() {
    // After a failure a peer may be dead, and NCCL's orderly end would wait for it.
    if (!nccl.empty() && status_of(view) != 0) nccl.back()->end();
  }

  rt::device::LamportView view{};
  std::shared_ptr<void> background_pause;  // Held if the process has another of the ranks.
  SharedMemory status;
  SharedMemory own;
  std::optional<Loan> loan;
  std::list<Claim> claims;          // Declared before `peers`, so that they end once the memory is unmapped.
  std::vector<SharedMemory> peers;  // Held so that a slow rank never writes to memory that is gone.

  std::mutex mutex;  // Held to change `nccl`, and by the watchdog to read it.
  /// The last is in use. A reset has replaced the others, whose flags an old graph may still read.
  std::vector<std::unique_ptr<Nccl>> nccl;
};

}  // namespace rtk

// What a communicator needs of a backend: memory that peers can write, and an order among streams.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "base/types.h"

namespace rtk {

/// Released, with no regard to the current context, when the last copy goes.
using SharedMemory = std::shared_ptr<void>;

/// One for each communicator. All of it needs the executor's context entered.
class Transport {
 public:
  /// Names memory to another process on the same host.
  struct Ticket {
    std::array<char, 64> bytes;
  };

  /// A GPU's PCI address as text, which is the same in every process. It is empty for the CPU.
  using GpuId = std::array<char, 32>;

  virtual ~Transport() = default;

  virtual GpuId gpu() = 0;

  /// Throws if the protocol is not safe between this GPU and another of the host. Returns false if there is no way to
  /// ask, because this process does not see that GPU.
  virtual bool check_link(const GpuId& peer) = 0;

  virtual SharedMemory allocate(i64 bytes) = 0;
  virtual Ticket share(void* memory) = 0;
  virtual SharedMemory open(const Ticket& ticket, i64 bytes) = 0;

  /// For a peer in this process: what it must be told, and making its memory writable from here.
  virtual u64 context() = 0;
  virtual void reach(u64 peer_context) = 0;

  /// Host memory that kernels can read and write.
  virtual SharedMemory allocate_on_host(i64 bytes) = 0;

  /// Sets a word of that memory to 1 when the stream gets there.
  virtual void raise_flag(u32* flag, void* stream) = 0;

  /// These two wait.
  virtual void fill(void* memory, u32 word, i64 bytes) = 0;
  virtual void wait_until_idle() = 0;

  struct Turn {
    bool capturing = false;
    std::unique_lock<std::timed_mutex> lock;  // To be held over a launch, and over nothing that waits for a peer.
  };

  /// Around each launch. Work on `stream` is made to follow the previous launch, if that was on another.
  virtual Turn begin(void* stream) = 0;
  virtual void end(void* stream) = 0;

  /// Gives the graph that `stream` is being captured into a copy of `owner`, for as long as it can be replayed. The
  /// driver drops that copy on a thread that may not call the driver, so it must not be the last.
  virtual void share_with_graph(void* stream, const std::shared_ptr<void>& owner) = 0;

  /// Waits for the last of those launches, with no regard to the current context, and without disturbing a capture.
  virtual void finish() noexcept = 0;
};

}  // namespace rtk

// Ranks on GPUs: peer access within a process, and IPC between processes.
#pragma once

#include <functional>

#include "backends/gpu/driver.h"
#include "core/backend.h"

namespace rtk {

/// Where CUDA and HIP differ.
struct PeerAccess {
  u64 context;
  std::function<void(u64 peer_context)> enable;
  std::function<void*(i64 bytes)> allocate;
  std::function<u64(void* stream)> stream_id;  // Not during a capture. A handle may be used again; this should not.
  std::function<void(int peer_device)> check_link{};  // Throws for what rules a link out, beside a lack of atomics.
};

std::unique_ptr<Transport> make_gpu_transport(const GpuDriver& driver, Executor& executor, PeerAccess access);

}  // namespace rtk

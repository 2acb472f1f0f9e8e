// What the collective ops and the communicator say to each other.
#pragma once

#include <atomic>
#include <span>

#include "base/text.h"
#include "common/lamport_layout.h"
#include "core/call.h"
#include "rt/communicator.h"

namespace rtk {

/// The positions that the collective ops share. Their first two operands are x and out.
enum : u8 { collective_dtype, collective_m, collective_n, collective_world, collective_algorithm };

using rt::Algorithm;
using rt::Path;

inline constexpr int max_world = 1 << 16;

/// A collective call's `extra`. A call with none runs alone, as if x were already the sum.
struct CollectiveExtra {
  rt::device::LamportView view{};
  Path path = Path::one_shot;         // After NCCL, x is already the sum.
  std::span<const Tensor> every_x{};  // For the reference: each rank's input, in host memory.
};

/// What the ranks of a call must agree on, as a kernel sends it. `fused` is whether a norm follows the sum.
rt::device::Vector terms_of(bool fused, DType dtype, i64 m, i64 n, Path path);

inline u32 status_of(const rt::device::LamportView& view) {
  return std::atomic_ref(*view.status).load(std::memory_order_relaxed);
}

/// Throws if the rank has stopped: it has timed out, disagreed with a peer, or been aborted.
void check_status(const rt::device::LamportView& view);

/// What a rank sends: its rows, each padded to whole Vectors.
inline i64 payload_vectors(const Problem& problem) {
  return problem[collective_m] *
         ceil_div(problem[collective_n] * size_of(problem.dtype(collective_dtype)), vector_bytes);
}

}  // namespace rtk

// What the collective ops and the communicator say to each other.
#pragma once

#include <atomic>
#include <span>

#include "base/text.h"
#include "common/lamport_layout.h"
#include "core/call.h"

namespace rtk {

/// The positions that the collective ops share. Their first two operands are x and out.
enum : u8 { collective_dtype, collective_m, collective_n, collective_world, collective_algorithm };

using rt::Algorithm;

inline constexpr int max_world = 1 << 16;

/// A collective call's `extra`. A call with none runs alone, as if x were already the sum.
struct CollectiveExtra {
  rt::device::LamportView view{};
  bool two_shot = false;
  std::span<const Tensor> every_x{};  // For the reference: each rank's input, in host memory.
};

inline u32 status_of(const rt::device::LamportView& view) {
  return std::atomic_ref(*view.status).load(std::memory_order_relaxed);
}

/// Throws ErrorKind::timeout if a poll has timed out.
inline void check_status(const rt::device::LamportView& view) {
  if (const u32 missing = status_of(view); missing != 0) {
    fail(ErrorKind::timeout, "communicator: rank ", view.rank, " waited ",
         static_cast<float>(static_cast<double>(view.timeout_ns) / 1e9), " s for rank ", missing - 1,
         "; results since then are NaN, and every rank must call reset");
  }
}

/// What a rank sends: its rows, each padded to whole Vectors.
inline i64 payload_vectors(const Problem& problem) {
  return problem[collective_m] *
         ceil_div(problem[collective_n] * size_of(problem.dtype(collective_dtype)), vector_bytes);
}

}  // namespace rtk

// What the collective ops and the communicator say to each other.
#pragma once

#include <span>

#include "common/lamport_layout.h"
#include "core/call.h"

namespace rtk {

/// The positions that the collective ops share. Their first two operands are x and out.
enum : u8 { collective_dtype, collective_m, collective_n, collective_world, collective_algorithm };

using rt::Algorithm;

/// A collective call's `extra`. A call with none runs alone, as if x were already the sum.
struct CollectiveExtra {
  rt::device::LamportView view{};
  bool two_shot = false;
  int max_blocks = 0;
  std::span<const Tensor> every_x{};  // For the reference: each rank's input, in host memory.
};

/// What a rank sends: its rows, each padded to whole Vectors.
inline i64 payload_vectors(const Problem& problem) {
  return problem[collective_m] *
         ceil_div(problem[collective_n] * size_of(problem.dtype(collective_dtype)), vector_bytes);
}

}  // namespace rtk

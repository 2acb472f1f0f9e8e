// What the collective ops and the communicator say to each other.
#pragma once

#include <atomic>
#include <span>

#include "base/text.h"
#include "common/lamport_layout.h"
#include "core/op.h"
#include "rt/communicator.h"

namespace rtk {

using rt::Algorithm;
using rt::Path;

inline constexpr int max_world = 1 << 16;

/// All that a communicator reads of a problem.
struct Exchange {
  DType dtype;
  i64 vectors;  // What a rank sends: its rows, each padded to whole Vectors.
  i64 world;
  Algorithm algorithm;
};

/// An op that `is_collective`. Its first two operands are what a rank sends and where the sum goes.
class CollectiveOp : public Op {
 public:
  using Op::Op;

  static const CollectiveOp& of(const Problem& problem) { return static_cast<const CollectiveOp&>(*problem.op); }

  virtual Exchange exchange(const Problem& problem) const = 0;

  /// Sets the options that come from the communicator and the launch. `automatic` keeps the problem's algorithm.
  virtual void join_group(Problem& options, int world, Algorithm algorithm) const = 0;
};

inline Exchange exchange_of(const Problem& problem) { return CollectiveOp::of(problem).exchange(problem); }

/// A collective call's `extra`. A call with none runs alone, as if x were already the sum.
struct CollectiveExtra {
  rt::device::LamportView view{};
  Path path = Path::one_shot;         // After NCCL, x is already the sum.
  std::span<const Tensor> every_x{};  // For the reference: each rank's input, in host memory.
  rt::device::NcclFlags* nccl = nullptr;
};

/// What the ranks of a call must agree on, as a kernel sends it. `fused` is whether a norm follows the sum.
rt::device::Vector terms_of(bool fused, DType dtype, i64 m, i64 n, Path path);

inline u32 status_of(const rt::device::LamportView& view) {
  return std::atomic_ref(*view.status).load(std::memory_order_relaxed);
}

/// Keeps the first failure. A signal handler may call it.
inline void stop_rank(const rt::device::LamportView& view, rt::device::Failure failure) noexcept {
  u32 all_is_well = 0;
  std::atomic_ref(*view.status).compare_exchange_strong(all_is_well, failure);
}

/// Throws if the rank has stopped: it has timed out, disagreed with a peer, or been aborted.
void check_status(const rt::device::LamportView& view);

}  // namespace rtk

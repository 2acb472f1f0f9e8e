// What the host and the kernels of all_reduce and all_reduce_rmsnorm agree on.
#pragma once

#include "common/lamport_layout.h"

namespace rt::builtin {

/// A row's sum of squares is made in this many partial sums, on every backend.
constexpr int norm_lanes = 512;

/// A GPU's block has these warps beside its workers: one for the arrival, and one to check that the ranks agree.
constexpr int spare_warps = 2;

/// Rows are sent as whole Vectors. all_reduce has one row.
struct AllReduceParams {
  LamportView view;  // Its world is 0 if there are no peers to agree with.
  const void* x;
  void* out;
  i64 m;
  i64 n;
  i64 x_stride;
  i64 out_stride;
  u64 row_vectors;
  u64 shard_vectors;  // What a rank owns in a two-shot exchange; 0 in a one-shot.
  u32 cluster;
  bool aligned;    // Every row of every tensor starts on a Vector.
  bool exchanges;  // If not, x is already the sum.
  Vector terms;    // What the ranks must agree on.

  void* residual;
  const void* weight;
  void* q;
  f32* scales;
  i64 residual_stride;
  i64 q_stride;
  i64 scales_stride;
  f32 eps;
  u8 q_type;         // 0 to 3: e4m3, e5m2, e4m3fnuz, e5m2fnuz.
  bool wide_weight;  // It is f32 rather than of x's type.
  NcclFlags* nccl;   // Null unless NCCL has made the sum.
};

}  // namespace rt::builtin

// The memory of the Lamport protocol, which the host sets up and common/lamport.h uses.
#pragma once

#include "common/base.h"

namespace rt::builtin {

/// Marks a word that has not arrived. It is an f32 -0.0, whatever the type of the data.
constexpr u32 sentinel = 0x80000000;

constexpr int max_ranks = 8;
constexpr int max_stages = 4;
constexpr int lamport_buffers = 3;

/// At the start of a rank's memory. At first `terms` is all sentinels, and the rest, which only that rank touches,
/// zeros.
struct alignas(256) LamportFlags {
  u32 current;                    // The buffer for the next call. The one before it is dirty.
  u32 dirty_stages;               // How the previous call cut its buffer up.
  u32 failed;                     // Sticky: the status has a failure.
  u32 terms_turn;                 // The row of `terms` for the next call.
  u64 dirty_vectors[max_stages];  // How much of each stage the previous call used.
  alignas(128) u32 arrivals;
  alignas(256) Vector terms[2][max_ranks];  // Each peer writes here which call it is making.
};

/// What a kernel needs of a communicator. Each rank's memory is its flags, and then three buffers.
struct LamportView {
  LamportFlags* memory[max_ranks];
  u64 buffer_vectors;
  u64 timeout_ns;
  u32* status;  // The `failure` of a LamportStatus.
  u32 rank;
  u32 world;
  i32 max_blocks;  // So many of every rank on a GPU fit on it together.
};

/// In a two-shot exchange, ranks own the Vectors in turn, this many at a time.
constexpr int shard_run = 64;

/// Why a rank has stopped. The first two are added to the number of the peer that caused it.
enum Failure : u32 { timed_out = 1, disagreed = 0x100, aborted = 0x200, nccl_timed_out, nccl_was_replaced };

/// In host memory. The kernel that follows a call of NCCL's and the host's watchdog tell each other of that call.
struct NcclFlags {
  u32 in_call;    // The stream sets it before the call, and the kernel clears it.
  u32 has_ended;  // NCCL has been aborted, so the call has returned without summing.
};

/// In host memory, so that the host reads it without waiting for the device.
struct LamportStatus {
  u32 failure;  // 0 while all is well.
  Vector ours;  // After a disagreement: this rank's terms, and those of each peer that differs. Until then, sentinels.
  Vector theirs[max_ranks];
};

}  // namespace rt::builtin

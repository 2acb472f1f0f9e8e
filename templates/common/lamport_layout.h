// The memory of the Lamport protocol, which the host sets up and common/lamport.h uses.
#pragma once

#include "common/base.h"

namespace rt::device {

/// Marks a word that has not arrived. It is an f32 -0.0, whatever the type of the data.
constexpr u32 sentinel = 0x80000000;

constexpr int max_ranks = 8;
constexpr int max_stages = 4;
constexpr int lamport_buffers = 3;

/// At the start of a rank's memory, where only that rank touches it. All zeros is the first state.
struct alignas(256) LamportFlags {
  u32 current;       // The buffer for the next call. The one before it is dirty.
  u32 dirty_stages;  // How the previous call cut its buffer up,
  u32 failed;        // Sticky: a poll has timed out.
  u32 unused;
  u64 dirty_vectors[max_stages];  // and how much of each stage it used.
  alignas(128) u32 arrivals;
};

/// What a kernel needs of a communicator. Each rank's memory is its flags, and then three buffers.
struct LamportView {
  LamportFlags* memory[max_ranks];
  u64 buffer_vectors;
  u64 timeout_ns;
  u32* status;  // In host memory: set to 1 + the rank that was waited for in vain.
  u32 rank;
  u32 world;
  i32 max_blocks;  // So many of every rank on a card fit on it together.
};

}  // namespace rt::device

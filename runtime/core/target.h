// What an op may know about the machine that it is compiled for.
#pragma once

#include <string>

#include "base/types.h"

namespace rtk {

struct Target {
  DeviceKind kind = DeviceKind::cpu;
  std::string arch;        // "sm_90a", "gfx942", "znver3"
  std::string features{};  // The CPU's, as LLVM spells them: "+avx2,-avx512f,..."
  int wave_size = 1;
  int shared_bytes = 0;            // The most that one block can have.
  i64 max_blocks = 0;              // In one launch. A kernel that could need more loops over the rest.
  int enough_bytes_in_flight = 0;  // For a multiprocessor. More reads at once slow memory down. 0 if not known.
  bool has_pdl = false;
  bool has_clusters = false;
  bool has_bulk_copy = false;
  bool rewrites_descriptors = false;

  // These two describe a GPU rather than an architecture. They shape launches and never a binary, so that what is
  // compiled for one GPU serves every GPU of its architecture.
  std::string model{};
  int multiprocessors = 0;

  bool is_gpu() const { return kind != DeviceKind::cpu; }
};

inline constexpr int max_block_threads = 1024;

}  // namespace rtk

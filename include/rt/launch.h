// How an op is launched: the last argument of every op.
#pragma once

#include <cstdint>

#include "rt/rtkernels_c.h"

namespace rt {

/// Triton's names and meanings. A field left at zero is chosen for the caller. A config changes speed, never results.
struct Config {
  int block_m = 0;     ///< Source rows in a tile.
  int block_n = 0;     ///< Source columns in a tile.
  int num_warps = 0;   ///< Warps (waves) in a block. The CPU ignores it.
  int num_stages = 0;  ///< The most tiles that a block has in flight. The CPU ignores it.
  int num_ctas = 0;    ///< Blocks in a cluster, where the op and the card have clusters.
  int tma = 0;         ///< 1: use the tensor copy engine where the op, the card and the layout allow it; -1: do not.

  friend constexpr bool operator==(const Config&, const Config&) = default;
};

/// Of an all-reduce. It changes speed, never results, and must be the same on every rank.
enum class Algorithm : std::int32_t { automatic = 0, one_shot = RT_ONE_SHOT, two_shot = RT_TWO_SHOT };

struct Launch {
  void* stream = nullptr;  ///< A cudaStream_t or hipStream_t. The CPU ignores it, and returns when the work is done.
  Config config{};
  int max_sms = 0;   ///< Occupy at most this many multiprocessors, or CPU threads. 0: all of them.
  bool pdl = false;  ///< Programmatic dependent launch, on devices that have it (sm_90 and later).
  Algorithm algorithm = Algorithm::automatic;
};

}  // namespace rt

// How a GPU's threads share out the rows, in three steps: the team that holds a span of a row, the arrangement of a
// lane's columns, and the shared memory that this takes. docs/architecture.md has a picture.
#pragma once

#include "ops/rows/schedule/kind.h"

namespace rtk::rows {

using rt::device::TeamKind;

inline std::string_view name_of(TeamKind kind) {
  constexpr std::string_view names[] = {"lanes", "block", "looped"};
  return names[static_cast<int>(kind)];
}

inline constexpr int most_elements = 64;

/// A Config, by the names that its fields have for a row kernel.
struct RowConfig {
  int most_steps = 1;  // The rows that a team takes one after another.
  int elements = 0;    // For each thread.
  int threads = 128;   // In a block, where the row does not decide that.
  int rows_ahead = 0;  // On their way to shared memory while one is worked on.
  int cluster = 1;     // The blocks that share a row.

  static RowConfig of(const Config& config, const Target& target);
  Config config(const Target& target) const;
};

/// Eight lanes with a Vector each move a whole 128-byte line.
inline constexpr int lanes_in_line = 8;

struct Team {
  TeamKind kind;
  int elements;     // For each thread.
  int threads;      // The most in a block.
  int thread_step;  // A block has a multiple of this many.
  int cluster;
  int slices = 1;  // Of a matrix's outputs. Each takes a warp.
  int least_threads = 0;
};

/// A segment is `lanes` lanes, each of which has its elements in runs of `run` neighbouring columns.
struct Arrangement {
  int run;
  int lanes;
};

struct SharedLayout {
  int reduction_bytes = 0;  // Where the warps of a team meet.
  int scratch = 0;          // Floats for each thread, for the strides that cross warps and for staging factors.
  int rows_ahead = 0;       //
  int window_bytes = 0;     // For each thread, if an unaligned row goes through windows. It then has neither of those.
  int thread_bytes = 0;     // What they all come to.
  bool finishes_in_columns = false;  // A wide rotation goes from the scratch straight to memory.
  bool keeps_factors = false;        // They are read once for all of a team's rows, and stay in registers.
  bool stages_factors = false;       // They go through the scratch on their way there.

  int bytes(int threads) const { return reduction_bytes + threads * thread_bytes; }
};

struct Schedule {
  Team team;
  Arrangement arrangement;
  SharedLayout shared;
  int mixed_together;  // The neighbouring columns that a thread mixes at a time.
  bool walks;          // A team may take several rows in turn.
};

/// Lowers whatever does not fit.
Schedule fit(const RowKind& kind, const RowConfig& asked, const Target& target);

/// What was granted, with zeros for what makes no difference. Fitting it again gives the same schedule.
Config granted(const RowKind& kind, const RowConfig& asked, const Schedule& schedule, const Target& target);

}  // namespace rtk::rows

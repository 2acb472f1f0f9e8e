// From a schedule to the constants of a kernel's Spec, and to each launch's grid.
#pragma once

#include "core/kernel.h"
#include "ops/rows/schedule/fit.h"

namespace rtk::rows {

/// All that a launch needs to know of its kernel's schedule. It is worked out once, and kept in the Kernel's notes.
struct Grid {
  i64 period;  // A span is a multiple of this.
  bool needs_whole_row;
  int output_bytes;

  // On the CPU, `elements` is that of a task.
  Team team;
  int lanes = 0;
  int reduction_bytes = 0;
  int thread_bytes = 0;  // Of shared memory.
  int most_steps = 1;
  bool takes_tile_rows = false;
  bool is_heaviest = false;  // It rotates and rounds to 4 bits.
  bool is_counted = false;   // Its blocks all stay, and share out the live rows.

  static Grid on_cpu(const Cost& cost, int task_elements);
  static Grid on_gpu(const RowKind& kind, const Schedule& schedule, int most_steps);

  /// These fill in the rest of `walk`, whose sizes are set, and the plan's grid.
  void share_among_tasks(bool in_place, rt::device::RowWalk& walk, Plan& plan) const;
  rt::device::RowTeams share_among_teams(const Function& function, const Target& target, int max_sms,
                                         rt::device::RowWalk& walk, Plan& plan) const;
};

void add_cpu_schedule(Spec& spec, const Cost& cost);

/// A kernel with `n` other than 0 has that length of row compiled in.
void add_gpu_schedule(Spec& spec, const RowKind& kind, const Schedule& schedule, int n, const Target& target);

}  // namespace rtk::rows

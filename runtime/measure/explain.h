// Which kernel a warmed problem would get, why, and what the compiler makes of it. Nothing is run.
#pragma once

#include "engine/warm_up.h"

namespace rtk {

struct Explanation {
  std::string_view origin;             // Of the config: "explicit", "exact", "nearest" or "default".
  std::optional<TuningRecord> record;  // That the config came from.
  Request request;
  Instance instance;
};

/// The problem is closed and not empty. This works without the compile_target's compiler.
Explanation explain(Engine& engine, const Problem& problem, const CompileTarget& compile_target);

struct Grid {
  std::optional<i64> blocks;  // Unknown if it depends on how many blocks a GPU holds, and the target is no device.
  BlockShape block;
};

/// The launch. On a device this loads the kernel, to learn its occupancy.
Grid grid_of(Engine& engine, const Problem& problem, const Explanation& explanation,
             const CompileTarget& compile_target);

Inspection inspect(const Instance& instance, const CompileTarget& compile_target);

}  // namespace rtk

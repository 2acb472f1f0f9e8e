// Which kernel a warmed problem would get, why, and what the compiler makes of it. Nothing is loaded or run.
#pragma once

#include "engine/warm_up.h"

namespace rtk {

struct Explanation {
  std::string_view origin;             // Of the config: "explicit", "exact", "nearest" or "default".
  std::optional<TuningRecord> record;  // That the config came from.
  Instance instance;
};

/// The problem is closed and not empty. This works without the compile_target's compiler.
Explanation explain(Engine& engine, const Problem& problem, const CompileTarget& compile_target);

Inspection inspect(const Instance& instance, const CompileTarget& compile_target);

}  // namespace rtk

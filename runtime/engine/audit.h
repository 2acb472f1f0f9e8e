// Whether a bundle can serve a manifest. It needs no GPU, and compiles nothing.
#pragma once

#include <optional>

#include "cache/upkeep.h"
#include "engine/engine.h"

namespace rtk {

struct Audit {
  struct Gap {
    Problem line;
    std::string kernel;
  };

  Inventory inventory;
  std::vector<std::string> targets;
  std::vector<Problem> lines;
  std::vector<std::string> unchecked;  // Lines of templates that this process has not registered.
  std::size_t tuning_records = 0;
  std::vector<Gap> missing;  // What `precompile` would add.
};

/// With no `lines` it takes the bundle's manifest, and with no `targets` those that it has kernels for.
Audit audit_bundle(Engine& engine, const std::string& folder, const std::optional<std::vector<Problem>>& lines,
                   const std::vector<std::string>& targets);

}  // namespace rtk

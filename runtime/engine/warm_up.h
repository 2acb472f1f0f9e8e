// Finishing all compiling before a server takes traffic: into a running process, or into a bundle for other machines.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace rtk {

/// Called on the caller's thread, after each step.
using Progress = std::function<void(int done, int total, const std::string& what)>;

struct WarmUpCounts {
  int kernels = 0;
  int compiled = 0;  // The rest were in memory or on disk.
};

WarmUpCounts warm_up(Engine& engine, const std::vector<Problem>& problems, Device device,
                     const Progress& progress = {});

/// A device ("cuda:0") or an architecture ("sm_90a"), which needs no device.
struct CompileTarget {
  CompileTarget(Engine& engine, std::string_view name);

  Target target;
  Compiler* compiler = nullptr;
  Executor* executor = nullptr;  // If it is a device.
};

/// Writes a bundle, or adds to one. Nothing is written unless everything compiles and fits, or after a freeze.
WarmUpCounts precompile(Engine& engine, const std::vector<Problem>& problems, const std::vector<std::string>& targets,
                        const std::string& folder, const Progress& progress = {});

}  // namespace rtk

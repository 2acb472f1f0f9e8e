// Searching for a problem's fastest config. It runs only when asked, and only on buffers of its own.
#pragma once

#include "engine/engine.h"
#include "engine/warm_up.h"

namespace rtk {

struct TuneRequest {
  double seconds = 0;
  Progress progress{};  // Is given the milliseconds spent and the budget's. If it throws, nothing is recorded.
};

struct TuneOutcome {
  Config config;  // What the winner runs with.
  bool is_default = true;
  double default_us = 0;  // 0 if the default was skipped.
  double best_us = 0;
  int tried = 0;
  std::vector<std::string> skipped{};  // A line for each config that could not be used: "<config>: <why>".
};

/// By more than the noise of the two sets of times, and by more than is worth a record.
bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than);

/// Searches within the budget, records the winner in the tuning file, and loads it. The problem's own config fields
/// are held fixed, and then the winner is not recorded. A collective has nothing to try.
TuneOutcome autotune(Engine& engine, const Problem& problem, Device device, const TuneRequest& request);

}  // namespace rtk

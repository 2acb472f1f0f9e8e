// Searching for a problem's fastest config. It runs only when asked, and only on buffers of its own.
#pragma once

#include "engine/engine.h"

namespace rtk {

struct TuneOutcome {
  Config config;  // What the winner runs with.
  bool is_default = true;
  double default_us = 0;
  double best_us = 0;
  int tried = 0;
};

/// By more than the noise of the two sets of times, and by more than is worth a record.
bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than);

/// Searches for about `seconds`, records the winner in the tuning file, and loads it. The problem's own config fields
/// are held fixed, and then the winner is not recorded. A collective has nothing to try.
TuneOutcome autotune(Engine& engine, const Problem& problem, Device device, double seconds);

}  // namespace rtk

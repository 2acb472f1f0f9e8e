// Searching for a problem's fastest config. It runs only when asked, and only on buffers of its own.
#pragma once

#include "engine/engine.h"
#include "engine/warm_up.h"

namespace rtk {

struct TuneOutcome {
  Config config;  // What the winner runs with.
  bool is_default = true;
  double default_us = 0;  // 0 if the default was skipped.
  double best_us = 0;
  int tried = 0;
  std::vector<std::string> skipped{};  // A line for each config that could not be used: "<config>: <why>".
};

struct TuneRequest {
  double seconds = 0;         // For each line.
  Progress progress{};        // Is given the milliseconds spent and the whole job's. If it throws, the job ends there.
  std::vector<i64> tokens{};  // For lines that leave theirs open. Empty for the ladder.

  /// Is told of each problem once its result is recorded.
  std::function<void(const Problem&, const TuneOutcome&)> finished{};
};

/// By more than the noise of the two sets of times, and by more than is worth a record.
bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than);

/// Searches each line's problems within its budget, records each winner in the tuning file, and in the end loads them
/// all. A problem's own config fields are held fixed, and then the winner is not recorded. A collective has nothing to
/// try. Nor has a line that is empty or leaves out a size other than the token count, and its outcome says so.
void autotune_all(Engine& engine, const std::vector<Problem>& lines, Device device, const TuneRequest& request);

/// The same for one line, which is refused if it cannot be timed. Returns the outcome of its last problem.
TuneOutcome autotune(Engine& engine, const Problem& line, Device device, TuneRequest request);

}  // namespace rtk

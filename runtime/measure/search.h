// Timing one problem's configs against each other, within a budget.
#pragma once

#include <optional>
#include <set>

#include "base/stopwatch.h"
#include "measure/autotune.h"
#include "measure/timer.h"
#include "measure/trial.h"

namespace rtk {

/// A smaller problem of the same variant. Sizes keep their low bits, and so their edges. One that is compiled into the
/// kernel stays whole.
Problem shrink(const Problem& closed, const Target& target);

/// One that is smaller yet, if the same kernels can take it, so that the reference and each check are quick.
Problem shrink_for_reference(const Problem& closed, const Target& target);

/// A number of seconds after a stopwatch began.
struct Deadline {
  Stopwatch stopwatch;
  double seconds;

  double seconds_left() const { return seconds - stopwatch.seconds(); }
};

class Search {
 public:
  /// Is given a kernel's name between the steps, and may throw.
  using Report = std::function<void(const std::string&)>;

  Search(Engine& engine, Executor& executor, const Problem& closed, Deadline deadline, Report report);

  /// Tries the default and the config that calls get at present, however short the budget. Then, while there is time,
  /// the op's other candidates, and the neighbours of the best so far that has untried ones.
  void explore(const Config& present);

  /// Times the best few again for as long as the budget lasts, and picks one.
  TuneOutcome decide();

 private:
  struct Result {
    const Kernel* kernel;
    i64 calls;                  // In one timed pass.
    std::vector<double> times;  // Microseconds for a call.
    double cost = 0;            // The seconds that timing it again would take.
    bool is_default = false;
    bool is_present = false;
    bool expanded = false;
  };

  bool has_time_to_explore() const;
  std::vector<Instance> untried(const std::vector<Config>& configs);
  void try_all(const std::vector<Instance>& fresh, bool whatever_the_time);
  void try_one(const Instance& instance);
  Result measure(const Kernel& kernel);
  void skip(const Config& config, const Error& error, LogLevel level = LogLevel::warn);
  void retime(std::span<Result> finalists);
  bool agrees_with_first(const Result& result);

  Engine& engine_;
  Executor& executor_;
  Deadline deadline_;
  double budget_ = deadline_.seconds_left();
  Report report_;
  ContextScope context_;
  Problem problem_;
  Variant variant_;
  Timer timer_;
  Trial trial_;
  std::set<std::string> seen_;
  std::vector<Result> results_;
  std::vector<std::string> skipped_;
  std::optional<Error> first_error_;
};

}  // namespace rtk

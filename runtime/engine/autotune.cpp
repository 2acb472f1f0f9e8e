#include "engine/autotune.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/files.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/shared_library.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "engine/timer.h"
#include "engine/trial.h"

namespace rtk {
namespace {

constexpr int quick_repeats = 3;
constexpr int final_rounds = 5;
constexpr std::size_t finalists = 3;
constexpr double least_gain = 0.01;
constexpr i64 checked_elements = 1 << 20;

/// Twice the median distance from the median.
double spread(std::vector<double> times) {
  const double middle = median(times);
  for (double& time : times) time = std::abs(time - middle);
  return 2 * median(times);
}

/// A problem of the same variant, small enough for the reference. Sizes keep their low bits, and so their edges.
Problem shrink(Problem problem, const Target& target) {
  const Op& op = *problem.op;
  const Variant variant = op.classify(problem, target);
  for (bool changed = true; changed;) {
    changed = false;
    double elements = 1;
    for (int at = 0; at < std::ssize(op.fields); ++at) {
      if (op.fields[at].kind == Field::Kind::size) elements *= static_cast<double>(problem[at]);
    }
    for (int at = 0; at < std::ssize(op.fields) && elements > checked_elements; ++at) {
      if (op.fields[at].kind != Field::Kind::size) continue;
      Problem smaller = problem;
      smaller[at] -= problem[at] / 1024 * 512;
      smaller = op.round_up_sizes(smaller);
      if (smaller[at] >= problem[at] || op.classify(smaller, target) != variant) continue;
      problem = smaller;
      changed = true;
    }
  }
  return problem;
}

class Search {
 public:
  Search(Engine& engine, Executor& executor, const Problem& problem)
      : engine_(engine),
        executor_(executor),
        context_(executor),
        problem_(problem),
        variant_(problem.op->classify(problem, executor.target())),
        timer_(engine, executor, problem),
        trial_(executor, Placement(shrink(problem, executor.target())), 1, Fill::ordinary) {}

  /// Tries the op's candidates, and then the neighbours of the best so far that has untried ones.
  void explore(double seconds) {
    const Stopwatch stopwatch;
    const auto in_time = [&] { return stopwatch.seconds() < seconds; };
    try_all(problem_.op->candidates(variant_, executor_.target()), in_time);
    while (in_time()) {
      const auto next =
          std::ranges::min_element(results_, {}, [](const Result& r) { return std::pair(r.expanded, r.us); });
      if (next->expanded) break;
      next->expanded = true;
      try_all(problem_.op->neighbours(next->kernel->config), in_time);
    }
  }

  /// Times the default and the best few again, turn by turn, so that a drifting clock favours none of them.
  TuneOutcome decide() {
    std::sort(results_.begin() + 1, results_.end(), [](const Result& a, const Result& b) { return a.us < b.us; });
    const std::size_t count = std::min(results_.size(), 1 + finalists);
    std::vector<std::vector<double>> times(count);
    for (int round = 0; round < final_rounds; ++round) {
      for (std::size_t at = 0; at < count; ++at)
        times[at].push_back(median(timer_.time(*results_[at].kernel, quick_repeats)));
    }
    const auto best = std::ranges::min_element(times, {}, median) - times.begin();
    const auto winner = is_clearly_faster(times[best], times[0]) ? best : 0;
    return {results_[winner].kernel->config, winner == 0, median(times[0]), median(times[winner]),
            static_cast<int>(results_.size())};
  }

 private:
  struct Result {
    const Kernel* kernel;
    double us;
    bool expanded = false;
  };

  template <typename InTime>
  void try_all(const std::vector<Config>& configs, const InTime& in_time) {
    const Target& target = executor_.target();
    std::vector<Instance> fresh;
    for (const Config& config : configs) {
      Problem configured = problem_;
      configured.config = overlay(problem_.config, config);
      try {
        problem_.op->check(configured);
        Instance instance = instantiate({problem_.op, variant_, configured.config}, target);
        if (seen_.insert(to_text(instance.config)).second) fresh.push_back(std::move(instance));
      } catch (const Error& error) {
        if (seen_.empty() || error.kind() != ErrorKind::invalid_argument) throw;
      }
    }
    // Compiling ends before timing begins, since on the CPU it would slow what is timed.
    const auto compile = [&](std::size_t at) {
      if (in_time()) engine_.binary(fresh[at], target, executor_.compiler());
    };
    run_ahead(fresh.size(), compile, compile);
    for (const Instance& instance : fresh) {
      if (!results_.empty() && !in_time()) return;
      const Config& config = instance.config;
      const Kernel& kernel = engine_.load({problem_.op, variant_, config}, executor_, context_.id());
      trial_.reset();
      engine_.launch(trial_.call(), kernel, executor_, {.stream = trial_.stream()});
      if (results_.empty() && !problem_.op->has_reference) trial_.expect_present_outputs();
      if (const auto mismatch = trial_.mismatch()) {
        const std::string message = cat(problem_, " with ", to_text(config), " is wrong: ", *mismatch);
        if (results_.empty()) fail(ErrorKind::internal, message);
        log(LogLevel::error, message);
        continue;
      }
      results_.push_back({&kernel, median(timer_.time(kernel, quick_repeats))});
      log(LogLevel::debug, to_text(config), ": ", static_cast<float>(results_.back().us), " us");
    }
  }

  Engine& engine_;
  Executor& executor_;
  ContextScope context_;
  Problem problem_;
  Variant variant_;
  Timer timer_;
  Trial trial_;
  std::set<std::string> seen_;
  std::vector<Result> results_;  // The first is the default.
};

}  // namespace

bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than) {
  return median(than) - median(times) > std::max(spread(than) + spread(times), least_gain * median(than));
}

TuneOutcome autotune(Engine& engine, const Problem& problem, Device device, double seconds) {
  Engine::require(Gate::Pass(engine.gate()), "tune");
  const Op& op = *problem.op;
  Problem closed = problem.closed();
  if (op.is_collective) return {};  // It has one config, so that ranks cannot disagree.
  if (closed.is_empty()) op.refuse("an empty problem launches nothing, so there is nothing to tune");
  if (!std::isfinite(seconds) || seconds <= 0) op.refuse("the time budget should be a positive number of seconds");

  // Whatever would keep the result from being saved is found before the search.
  const Settings now = settings();
  const std::string path = tuning_path(now);
  if (path.empty())
    fail(ErrorKind::io,
         "there is nowhere to keep the result: set RTK_TUNING_FILE, or RTK_CACHE_DIR to a private folder");
  engine.refresh_tunings();
  make_folders(folder_of(path), now.tuning_file.empty() && !now.cache_trust ? Readers::owner : Readers::shared);
  std::ignore = FileLock(resolve_links(path));

  const TraceRange range(cat("tune ", closed));
  Executor& executor = engine.executor(device);
  Search search(engine, executor, closed);
  search.explore(seconds);
  const TuneOutcome outcome = search.decide();

  log(LogLevel::info, "tuned ", closed, ": ", to_text(outcome.config));
  // A record serves calls that name no config, and the best of a narrowed search may be worse than what they have.
  if (closed.config != Config{}) return outcome;

  // An empty config stands for the default, whatever a later version of the library makes that.
  const Config config = outcome.is_default ? Config{} : outcome.config;
  const Target& target = executor.target();
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "tune");
  merge_tuning(path,
               {{cat(closed), closed, op.revision, target.model, target.arch, to_text(config), config,
                 outcome.default_us, outcome.best_us, RTK_VERSION}},
               engine.ops());
  engine.refresh_tunings();
  const ContextScope context(executor);
  for (const Config& wanted : {Config{}, config})
    engine.load({&op, op.classify(closed, target), wanted}, executor, context.id());
  return outcome;
}

}  // namespace rtk

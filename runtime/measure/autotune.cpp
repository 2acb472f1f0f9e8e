#include "measure/autotune.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "base/log.h"
#include "base/shared_library.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "measure/search.h"

namespace rtk {
namespace {

constexpr double least_gain = 0.01;

/// Twice the median distance from the median.
double spread(std::vector<double> times) {
  const double middle = median(times);
  for (double& time : times) time = std::abs(time - middle);
  return 2 * median(times);
}

/// The config of the record that serves the problem at present. It is empty if there is none.
Config present_config(const std::vector<TuningRecord>& records, const Problem& problem, const Target& target) {
  const Op& op = *problem.op;
  const std::vector<TuningRecord> own = tunings_for(records, op, op.classify(problem, target), target);
  const TuningRecord* const record = problem.config == Config{} ? nearest(own, problem) : nullptr;
  return record != nullptr ? record->config : Config{};
}

}  // namespace

bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than) {
  return median(than) - median(times) > std::max(spread(than) + spread(times), least_gain * median(than));
}

TuneOutcome autotune(Engine& engine, const Problem& problem, Device device, const TuneRequest& request) {
  const Stopwatch stopwatch;
  std::optional<Gate::Pass> early_pass(engine.gate());
  Engine::require(*early_pass, "tune");
  const Op& op = *problem.op;
  Problem closed = problem.closed();
  if (op.is_collective) return {};  // It has one config, so that ranks cannot disagree.
  if (closed.is_empty()) op.refuse("an empty problem launches nothing, so there is nothing to tune");
  if (!std::isfinite(request.seconds) || request.seconds <= 0)
    op.refuse("the time budget should be a positive number of seconds");

  // Whatever would keep the result from being saved is found before the search.
  const Settings now = settings();
  const std::string path = tuning_path(now);
  if (path.empty())
    fail(ErrorKind::io,
         "there is nowhere to keep the result: set RTK_TUNING_FILE, or RTK_CACHE_DIR to a private folder");
  const std::vector<TuningRecord> records = engine.refresh_tunings();
  make_folders(folder_of(path), now.tuning_file.empty() && !now.cache_trust ? Readers::owner : Readers::shared);
  std::ignore = FileLock(resolve_links(path));
  early_pass.reset();  // The search waits for threads that need their own.

  const TraceRange range(cat("tune ", closed));
  Executor& executor = engine.executor(device);
  Search search(engine, executor, closed, request, stopwatch);
  search.explore(present_config(records, closed, executor.target()));
  TuneOutcome outcome = search.decide();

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
  for (const Variant& variant : {op.classify(closed, target), best_variant(closed, target)}) {
    if (outcome.default_us > 0) engine.load({&op, variant, {}}, executor, context.id());
    engine.load({&op, variant, config}, executor, context.id());
  }
  return outcome;
}

}  // namespace rtk

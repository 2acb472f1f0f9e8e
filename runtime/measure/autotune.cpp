#include "measure/autotune.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/files.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/shared_library.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "core/manifest.h"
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

std::vector<Problem> problems_to_time(const Problem& line, std::span<const i64> tokens) {
  std::vector<Problem> problems = at_token_counts(line, tokens);
  if (problems.front().is_empty()) line.op->refuse("an empty problem launches nothing, so there is nothing to tune");
  return problems;
}

/// The tuning of a manifest.
class Job {
 public:
  Job(Engine& engine, Device device, const TuneRequest& request, std::size_t lines)
      : engine_(engine), device_(device), request_(request), lines_(lines) {}

  void tune(const Problem& line);
  void load_winners();

 private:
  void open_tuning_file();
  void compile_ahead(const std::vector<Problem>& problems);
  void search(const Problem& closed, double until);
  void record(const Problem& closed, const TuneOutcome& outcome);
  void report(const std::string& what) const;

  Engine& engine_;
  Device device_;
  const TuneRequest& request_;
  std::size_t lines_;
  int lines_done_ = 0;
  Stopwatch line_began_;
  std::string path_;
  std::vector<TuningRecord> records_;
  std::vector<Request> winners_;
};

void Job::tune(const Problem& line) {
  line_began_ = {};
  std::vector<Problem> problems;
  TuneOutcome untried;
  try {
    // A collective has one config, so that ranks cannot disagree.
    if (!line.op->is_collective) problems = problems_to_time(line, request_.tokens);
  } catch (const Error& error) {
    untried.skipped.emplace_back(error.what());
  }
  if (problems.empty() && request_.finished) request_.finished(line, untried);
  if (!problems.empty() && path_.empty()) open_tuning_file();
  if (problems.size() > 1) compile_ahead(problems);
  for (auto left = static_cast<double>(problems.size()); const Problem& problem : problems) {
    const double now = line_began_.seconds();
    search(problem, now + (request_.seconds - now) / left--);
  }
  ++lines_done_;
  line_began_ = {};
}

/// Whatever would keep a result from being saved is found before the first search.
void Job::open_tuning_file() {
  const Gate::Pass pass(engine_.gate());
  Engine::require(pass, "tune");
  const Settings now = settings();
  path_ = tuning_path(now);
  if (path_.empty())
    fail(ErrorKind::io,
         "there is nowhere to keep the result: set RTK_TUNING_FILE, or RTK_CACHE_DIR to a private folder");
  records_ = engine_.refresh_tunings();
  make_folders(folder_of(path_), now.tuning_file.empty() && !now.cache_trust ? Readers::owner : Readers::shared);
  std::ignore = FileLock(resolve_links(path_));
}

/// One search has too few configs at a time to keep many cores busy. So the first ones of all a line's searches are
/// compiled together: the defaults, and for up to half of the budget their neighbours.
void Job::compile_ahead(const std::vector<Problem>& problems) {
  Executor& executor = engine_.executor(device_);
  const Target& target = executor.target();
  std::vector<Instance> instances;
  std::set<std::string> seen;
  const auto add = [&](const Problem& problem, const Config& config) {
    Problem configured = problem;
    configured.config = overlay(problem.config, config);
    try {
      problem.op->check(configured);
      Instance instance = instantiate({problem.op, best_variant(problem, target), configured.config}, target);
      if (seen.insert(instance.source).second) instances.push_back(std::move(instance));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the search meets it again, and reports it.
    }
  };
  for (const Problem& problem : problems) add(problem, {});
  const std::size_t defaults = instances.size();
  for (const Problem& problem : problems) {
    const std::vector<Config> candidates = problem.op->candidates(best_variant(problem, target), target);
    for (const Config& config : candidates) add(problem, config);
    for (const Config& config : problem.op->neighbours(candidates.front())) add(problem, config);
  }
  run_ahead(
      instances.size(),
      [&](std::size_t at) {
        if (at < defaults || line_began_.seconds() < request_.seconds / 2)
          engine_.binary(instances[at], target, executor.compiler());
      },
      [&](std::size_t at) { report(instances[at].name); });
}

void Job::search(const Problem& closed, double until) {
  const TraceRange range(cat("tune ", closed));
  Executor& executor = engine_.executor(device_);
  Search search(engine_, executor, closed, {line_began_, until}, [this](const std::string& kernel) { report(kernel); });
  search.explore(present_config(records_, closed, executor.target()));
  const TuneOutcome outcome = search.decide();
  log(LogLevel::info, "tuned ", closed, ": ", to_text(outcome.config));
  // A record serves calls that name no config, and the best of a narrowed search may be worse than what they have.
  if (closed.config == Config{}) record(closed, outcome);
  if (request_.finished) request_.finished(closed, outcome);
}

void Job::record(const Problem& closed, const TuneOutcome& outcome) {
  const Op& op = *closed.op;
  // An empty config stands for the default, whatever a later version of the library makes that.
  const Config config = outcome.is_default ? Config{} : outcome.config;
  const Target& target = engine_.executor(device_).target();
  const Gate::Pass pass(engine_.gate());
  Engine::require(pass, "tune");
  merge_tuning(path_,
               {{cat(closed), closed, op.revision, target.model, target.arch, to_text(config), config,
                 outcome.default_us, outcome.best_us, RTK_VERSION}},
               engine_.ops());
  records_ = engine_.refresh_tunings();
  for (const Variant& variant : {op.classify(closed, target), best_variant(closed, target)}) {
    if (outcome.default_us > 0) winners_.push_back({&op, variant, {}});
    winners_.push_back({&op, variant, config});
  }
}

void Job::load_winners() {
  if (winners_.empty()) return;
  Executor& executor = engine_.executor(device_);
  const Target& target = executor.target();
  const ContextScope context(executor);
  run_ahead(
      winners_.size(),
      [&](std::size_t at) { engine_.binary(instantiate(winners_[at], target), target, executor.compiler()); },
      [&](std::size_t at) {
        engine_.load(winners_[at], executor, context.id());
        report(instantiate(winners_[at], target).name);
      });
}

void Job::report(const std::string& what) const {
  if (!request_.progress) return;
  const double total = std::clamp<double>(1e3 * request_.seconds * static_cast<double>(lines_), 1, INT32_MAX);
  const double done = 1e3 * (lines_done_ * request_.seconds + std::min(line_began_.seconds(), request_.seconds));
  request_.progress(static_cast<int>(std::min(done, total)), static_cast<int>(total), what);
}

}  // namespace

bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& than) {
  return median(than) - median(times) > std::max(spread(than) + spread(times), least_gain * median(than));
}

void autotune_all(Engine& engine, const std::vector<Problem>& lines, Device device, const TuneRequest& request) {
  Engine::require(Gate::Pass(engine.gate()), "tune");
  if (!std::isfinite(request.seconds) || request.seconds <= 0)
    refuse("the time budget should be a positive number of seconds");
  check_token_counts(request.tokens);
  Job job(engine, device, request, lines.size());
  for (const Problem& line : lines) job.tune(line);
  job.load_winners();
}

TuneOutcome autotune(Engine& engine, const Problem& line, Device device, TuneRequest request) {
  if (!line.op->is_collective) problems_to_time(line, request.tokens);
  TuneOutcome last;
  request.finished = [&, tell = request.finished](const Problem& problem, const TuneOutcome& outcome) {
    last = outcome;
    if (tell) tell(problem, outcome);
  };
  autotune_all(engine, {line}, device, request);
  return last;
}

}  // namespace rtk

#include "measure/search.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/parallel.h"

namespace rtk {
namespace {

constexpr int quick_repeats = 3;
constexpr int final_rounds = 5;
constexpr std::size_t challengers = 3;
constexpr i64 compared_elements = 1 << 20;
constexpr i64 referenced_elements = 1 << 16;  // A reference takes up to 0.2 us for each.

/// A timed pass has only as many calls as take this long. That is far above a clock's noise, and short enough to look
/// at the budget and report progress ten times a second. A GPU goes round all of its buffers in much less.
constexpr double pass_us = 20'000;

/// The most of the budget that is kept for timing the finalists again.
constexpr double final_share = 1.0 / 3;

/// Roughly halves each size by a multiple of `grain`, while the problem is too large and the half still `fits`.
template <typename Fits>
Problem halve_sizes(Problem problem, i64 grain, double most_elements, const Fits& fits) {
  const Op& op = *problem.op;
  for (bool changed = true; changed;) {
    changed = false;
    double elements = 1;
    for (int at = 0; at < std::ssize(op.fields); ++at) {
      if (op.fields[at].kind == Field::Kind::size) elements *= static_cast<double>(problem[at]);
    }
    for (int at = 0; at < std::ssize(op.fields) && elements > most_elements; ++at) {
      if (op.fields[at].kind != Field::Kind::size) continue;
      Problem smaller = problem;
      smaller[at] -= problem[at] / (2 * grain) * grain;
      smaller = op.round_up_sizes(smaller);
      if (smaller[at] >= problem[at] || !fits(smaller)) continue;
      problem = smaller;
      changed = true;
    }
  }
  return problem;
}

/// Whether the error may be that of one config, which does not fit or does not compile.
bool spares_other_configs(const Error& error) {
  constexpr ErrorKind kinds[] = {ErrorKind::invalid_argument, ErrorKind::unavailable, ErrorKind::compile,
                                 ErrorKind::device};
  return std::ranges::count(kinds, error.kind()) > 0;
}

/// The line of a compiler's log that names the first error, or else the message's first line.
std::string_view gist(std::string_view message) {
  const std::vector<std::string_view> lines = split(message, '\n');
  const auto error =
      std::ranges::find_if(lines, [](std::string_view line) { return line.find("error:") != std::string_view::npos; });
  return trim(error != lines.end() ? *error : lines.front());
}

}  // namespace

Problem shrink(const Problem& closed, const Target& target) {
  // A sized kernel keeps its long rows, so their count may have to fall below what the coarse grain allows.
  const Variant variant = best_variant(closed, target);
  const auto fits = [&](const Problem& smaller) {
    return smaller.op->classify(smaller, target) == variant || best_variant(smaller, target) == variant;
  };
  return halve_sizes(halve_sizes(closed, 512, compared_elements, fits), 64, compared_elements, fits);
}

Problem shrink_for_reference(const Problem& closed, const Target& target) {
  const Problem same_variant = shrink(closed, target);
  const int tokens = closed.op->token_field();
  const Variant variant = best_variant(closed, target);
  return halve_sizes(same_variant, 2, referenced_elements, [&](Problem smaller) {
    if (tokens < 0 || !smaller.op->serves(variant, smaller, target)) return false;
    smaller[tokens] = same_variant[tokens];
    return smaller == same_variant;
  });
}

Search::Search(Engine& engine, Executor& executor, const Problem& closed, Deadline deadline, Report report)
    : engine_(engine),
      executor_(executor),
      deadline_(deadline),
      report_(std::move(report)),
      context_(executor),
      problem_(closed),
      variant_(best_variant(closed, executor.target())),
      timer_(engine, executor, closed),
      trial_(executor, Placement(shrink_for_reference(closed, executor.target())), 1, Fill::ordinary) {}

void Search::explore(const Config& present) {
  const std::vector<Config> candidates = problem_.op->candidates(variant_, executor_.target());
  try_all(untried({candidates.front()}), true);
  if (!results_.empty()) results_.front().is_default = true;
  const std::size_t before = results_.size();
  try_all(untried({present}), true);
  if (results_.size() > before) results_.back().is_present = true;

  if (has_time_to_explore()) try_all(untried(candidates), false);
  if (results_.empty()) throw Error(first_error_.value());
  while (has_time_to_explore()) {
    // With cores to spare, the neighbours of the runners-up compile in the same time.
    std::vector<Instance> fresh;
    do {
      const auto next = std::ranges::min_element(
          results_, {}, [](const Result& r) { return std::pair(r.expanded, median(r.times)); });
      if (std::exchange(next->expanded, true)) break;
      std::ranges::move(untried(problem_.op->neighbours(next->kernel->config)), std::back_inserter(fresh));
    } while (std::ssize(fresh) < (num_threads() + 1) / 2);
    if (fresh.empty()) break;
    try_all(fresh, false);
  }
}

bool Search::has_time_to_explore() const {
  if (results_.empty()) return true;
  const double finals = results_.front().cost * (1 + challengers) * final_rounds;
  return std::max(std::min(finals, final_share * budget_), 0.0) < deadline_.seconds_left();
}

/// The kernels of those configs that have not been seen yet. Several configs may be lowered to the same one.
std::vector<Instance> Search::untried(const std::vector<Config>& configs) {
  std::vector<Instance> fresh;
  for (const Config& config : configs) {
    Problem configured = problem_;
    configured.config = overlay(problem_.config, config);
    try {
      problem_.op->check(configured);
    } catch (const Error&) {
      if (seen_.empty()) throw;
      continue;  // A neighbour that is beyond the limits of any config.
    }
    try {
      Instance instance = instantiate({problem_.op, variant_, configured.config}, executor_.target());
      if (seen_.insert(to_text(instance.config)).second) fresh.push_back(std::move(instance));
    } catch (const Error& error) {
      if (!spares_other_configs(error)) throw;
      if (seen_.insert(to_text(configured.config)).second) skip(configured.config, error);
    }
  }
  return fresh;
}

void Search::try_all(const std::vector<Instance>& fresh, bool whatever_the_time) {
  const auto in_time = [&] { return whatever_the_time || has_time_to_explore(); };
  // Compiling ends before timing begins, since on the CPU it would slow what is timed.
  run_ahead(
      fresh.size(),
      [&](std::size_t at) {
        if (fresh.size() > 1 && in_time()) engine_.binary(fresh[at], executor_.target(), executor_.compiler());
      },
      [&](std::size_t at) { report_(fresh[at].name); });
  for (const Instance& instance : fresh) {
    if (in_time()) try_one(instance);
  }
}

/// A trial: the kernel is loaded, checked against the reference, and timed.
void Search::try_one(const Instance& instance) {
  const Config& config = instance.config;
  const Kernel* kernel = nullptr;
  const auto attempt = [&](const auto& step) {
    report_(instance.name);
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (!spares_other_configs(error)) throw;
      trial_.reset();  // A kernel that has crashed the device makes this throw, which ends the search.
      skip(config, error);
      return false;
    }
  };

  if (!attempt([&] { kernel = &engine_.load({problem_.op, variant_, config}, executor_, context_.id()); })) return;
  trial_.reset();
  if (!attempt([&] { engine_.launch(trial_.call(), *kernel, executor_, {.stream = trial_.stream()}); })) return;
  if (results_.empty() && !problem_.op->has_reference) trial_.expect_present_outputs();
  if (const auto mismatch = trial_.mismatch()) {
    if (results_.empty()) fail(ErrorKind::internal, problem_, " with ", to_text(config), " is wrong: ", *mismatch);
    return skip(config, Error(ErrorKind::internal, "its result is wrong: " + *mismatch), LogLevel::error);
  }
  if (!attempt([&] { results_.push_back(measure(*kernel)); })) return;
  log(LogLevel::debug, to_text(config), ": ", static_cast<float>(median(results_.back().times)), " us");
}

Search::Result Search::measure(const Kernel& kernel) {
  Stopwatch stopwatch;
  Result result{&kernel, 1, timer_.time_briefly(kernel, 1, 1)};
  // A call that takes longer than a pass has been timed well enough by that.
  if (const double call_us = result.times.front(); call_us < pass_us) {
    stopwatch = {};
    result.calls = static_cast<i64>(pass_us / std::max(call_us, 1.0));
    result.times = timer_.time_briefly(kernel, quick_repeats, result.calls);
  }
  result.cost = stopwatch.seconds();
  return result;
}

void Search::skip(const Config& config, const Error& error, LogLevel level) {
  if (!first_error_) first_error_ = error;
  skipped_.push_back(cat(to_text(config), ": ", gist(error.what())));
  log(level, problem_, " with ", to_text(config), " is skipped: ", error.what());
}

/// Turn by turn, so that a drifting clock favours none of them. Only whole rounds count.
void Search::retime(std::span<Result> finalists) {
  std::vector<std::vector<double>> rounds(finalists.size());
  for (std::size_t turn = 0; turn < final_rounds * finalists.size(); ++turn) {
    const Result& result = finalists[turn % finalists.size()];
    if (result.cost > deadline_.seconds_left()) break;
    report_(instantiate({problem_.op, variant_, result.kernel->config}, executor_.target()).name);
    const std::vector<double> times =
        timer_.time_briefly(*result.kernel, static_cast<int>(result.times.size()), result.calls);
    rounds[turn % finalists.size()].push_back(median(times));
  }
  // Fewer than three rounds show nothing of the noise, so they only add to the first times.
  const std::size_t whole = rounds.back().size();
  for (std::size_t at = 0; at < finalists.size(); ++at) {
    rounds[at].resize(whole);
    if (whole >= 3) finalists[at].times.clear();
    finalists[at].times.insert(finalists[at].times.end(), rounds[at].begin(), rounds[at].end());
  }
}

/// The reference's problem may have too few rows for a team to take several. So the winner also has to give the first
/// kernel's bytes on a larger one.
bool Search::agrees_with_first(const Result& result) {
  const Problem larger = shrink(problem_, executor_.target());
  if (&result == &results_.front() || larger == shrink_for_reference(problem_, executor_.target())) return true;
  Trial trial(executor_, Placement(larger), 1, Fill::ordinary, {}, Trial::Expect::nothing_yet);
  engine_.launch(trial.call(), *results_.front().kernel, executor_, {.stream = trial.stream()});
  trial.expect_present_outputs();
  trial.reset();
  engine_.launch(trial.call(), *result.kernel, executor_, {.stream = trial.stream()});
  const std::optional<std::string> mismatch = trial.mismatch();
  if (mismatch)
    skip(result.kernel->config, Error(ErrorKind::internal, "its result is wrong: " + *mismatch), LogLevel::error);
  return !mismatch;
}

TuneOutcome Search::decide() {
  const auto us = [](const Result& result) { return median(result.times); };
  const auto others = std::ranges::find_if(results_, [](const Result& r) { return !r.is_default && !r.is_present; });
  std::ranges::sort(others, results_.end(), {}, us);
  const std::span holders(results_.begin(), others);
  const std::span finalists = std::span(results_).first(std::min(results_.size(), holders.size() + challengers));
  if (finalists.size() > 1) retime(finalists);

  // The default or the present config stays, whichever is faster, unless another beats it by more than the noise.
  const Result* winner = &*std::ranges::min_element(finalists, {}, us);
  if (!holders.empty()) {
    const Result& holder = *std::ranges::min_element(holders, {}, us);
    if (!is_clearly_faster(winner->times, holder.times)) winner = &holder;
  }
  if (!agrees_with_first(*winner)) winner = &results_.front();
  return {.config = winner->kernel->config,
          .is_default = winner->is_default,
          .default_us = results_.front().is_default ? us(results_.front()) : 0,
          .best_us = us(*winner),
          .tried = static_cast<int>(results_.size()),
          .skipped = skipped_};
}

}  // namespace rtk

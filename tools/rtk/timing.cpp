// The commands that time a manifest. They take long, so Ctrl-C ends them with what they have found.
#include <algorithm>
#include <csignal>
#include <cstdio>

#include "commands.h"
#include "output.h"

namespace cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

struct Interrupted {};

void check_interrupt() {
  if (is_interrupted != 0) throw Interrupted{};
}

/// Returns the exit status. A second Ctrl-C ends the process at once.
template <typename Work>
int until_interrupted(const Work& work) {
  struct sigaction action{};
  action.sa_handler = [](int) { is_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  try {
    const ProgressBar bar;
    work();
    return 0;
  } catch (const Interrupted&) {
    std::fputs("rtk: interrupted; the results so far are kept\n", stderr);
    return exit_interrupted;
  }
}

struct Timeable {
  std::vector<rt::Problem> lines;
  std::vector<rt::Problem> problems;
  std::vector<rt::Problem> rungs;  // Those of the problems that come from an open token count.
};

/// A recorded manifest may have lines that leave every size open. They are passed over, unless there are no others.
Timeable read_timeable(const Arguments& arguments) {
  Timeable found;
  std::vector<std::string> reasons;
  for (const rt::Problem& line : rt::read_manifest(arguments.manifest)) {
    try {
      const std::vector<rt::Problem> problems = rt::at_token_counts(line, arguments.tokens);
      found.lines.push_back(line);
      std::ranges::copy(problems, std::back_inserter(found.problems));
      if (problems.size() > 1) std::ranges::copy(problems, std::back_inserter(found.rungs));
    } catch (const rt::Error& error) {
      reasons.push_back(arguments.manifest + ": cannot time '" + line.text() + "': " + error.what());
    }
  }
  if (found.lines.empty() && !reasons.empty()) throw rt::Error(rt::ErrorKind::invalid_argument, reasons.front());
  for (const std::string& reason : reasons) std::fprintf(stderr, "rtk: %s\n", reason.c_str());
  return found;
}

Timeable every_sample() {
  Timeable found;
  const Json about = Json::parse(rt::report::info());
  for (const Json& samples : about["ops"]) {
    for (const Json& sample : samples) found.problems.push_back(rt::Problem::parse(sample));
  }
  return found;
}

void print_gains(const std::vector<rt::TuneResult>& results) {
  std::printf("%10s %10s %6s %6s  %s\n", "default us", "best us", "gain", "tried", "problem");
  for (const rt::TuneResult& result : results) {
    if (result.tried == 0) {
      std::printf("%10s %10s %6s %6d  %s\n", "-", "-", "-", 0, result.problem.c_str());
    } else {
      const double gain = result.default_us > 0 ? result.default_us / result.best_us : 1;
      std::printf("%10.2f %10.2f %5.2fx %6d  %s\n", result.default_us, result.best_us, gain, result.tried,
                  result.problem.c_str());
      if (result.best_us != result.default_us) std::printf("%37s%s\n", "", result.config.c_str());
    }
    for (const std::string& reason : rt::detail::lines_of(result.skip_reasons))
      std::printf("%37sskipped: %s\n", "", reason.c_str());
  }
}

}  // namespace

int bench(const Arguments& arguments) {
  const Timeable timeable = arguments.manifest.empty() ? every_sample() : read_timeable(arguments);
  const rt::Device device = device_of(arguments);
  Json results = Json::array();
  const int status = until_interrupted([&] {
    const auto compiling = [](const rt::Progress& progress) {
      check_interrupt();
      ProgressBar::count(progress);
    };
    if (!timeable.rungs.empty()) rt::warm_up(timeable.rungs, device, {compiling});
    for (const rt::Problem& problem : timeable.problems) {
      check_interrupt();
      ProgressBar::count(
          {static_cast<int>(results.size()), static_cast<int>(timeable.problems.size()), problem.text().c_str()});
      const Json& result = results.emplace_back(Json::parse(rt::report::bench(problem, device)));
      if (arguments.json) continue;
      ProgressBar::wipe();
      if (results.size() == 1)
        std::printf("%10s %10s %8s %8s  on %s\n", "us", "copy us", "of copy", "GB/s", text(result["model"]).c_str());
      const auto number = [&](const char* key) { return result.contains("copy_us") ? result[key].get<double>() : 0; };
      std::printf("%10.2f %10.2f %8.2f %8.1f  %s\n", number("us"), number("copy_us"), number("fraction_of_copy"),
                  number("gb_per_s"), problem.text().c_str());
      std::fflush(stdout);
    }
  });
  if (arguments.json) print({{"device", device.text()}, {"problems", results}});
  return status;
}

int tune(const Arguments& arguments) {
  const std::vector<rt::Problem> lines = read_timeable(arguments).lines;
  const rt::Device device = device_of(arguments);
  std::vector<rt::TuneResult> results;
  const auto show = [](const rt::Progress& progress) {
    check_interrupt();
    ProgressBar::draw(
        1.0 * progress.done / progress.total,
        std::to_string(progress.done / 1000) + '/' + std::to_string(progress.total / 1000) + " s " + progress.kernel);
  };
  const auto keep = [&](const rt::TuneResult& result) { results.push_back(result); };
  const int status = until_interrupted([&] {
    rt::autotune(lines, device,
                 {.seconds = arguments.seconds, .progress = show, .tokens = arguments.tokens, .finished = keep});
  });
  if (!arguments.json) return print_gains(results), status;
  Json list = Json::array();
  for (const rt::TuneResult& result : results) {
    list.push_back({{"problem", result.problem},
                    {"config", result.config},
                    {"default_us", result.default_us},
                    {"best_us", result.best_us},
                    {"tried", result.tried},
                    {"skipped", result.skipped},
                    {"skip_reasons", result.skip_reasons}});
  }
  print({{"device", device.text()}, {"problems", list}});
  return status;
}

}  // namespace cli

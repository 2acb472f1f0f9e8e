// The entry point of the tuner.
#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "measure/autotune.h"

namespace rtk {
namespace {

constexpr double default_tuning_seconds = 5;

rt_tune_result to_c(const TuneOutcome& outcome) {
  rt_tune_result c{0, outcome.tried, outcome.default_us, outcome.best_us, {}, static_cast<int>(outcome.skipped.size()),
                   {}};
  to_text(outcome.config).copy(static_cast<char*>(c.config), sizeof(c.config) - 1);
  std::string lines;
  for (const std::string& line : outcome.skipped) {
    if (lines.size() + line.size() + 1 < sizeof(c.skip_reasons)) lines += line + '\n';
  }
  lines.copy(static_cast<char*>(c.skip_reasons), lines.size());
  return c;
}

TuneRequest read_request(const rt_tune_options* options) {
  const rt_tune_options c = read_struct(options, "options");
  TuneRequest request{c.seconds == 0 ? default_tuning_seconds : c.seconds, read_progress(c.progress, c.user),
                      read_token_counts(c.tokens, c.token_count)};
  if (c.finished == nullptr) return request;
  request.finished = [c](const Problem& problem, const TuneOutcome& outcome) {
    rt_tune_result result = to_c(outcome);
    result.struct_size = sizeof(result);
    if (c.finished(c.user, cat(problem).c_str(), &result) != 0)
      fail(ErrorKind::cancelled, "the callback for a result asked to stop");
  };
  return request;
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_autotune(const char* problem, rt_device device, const rt_tune_options* options, rt_tune_result* result) {
  return guarded([&] {
    const TuneOutcome outcome = autotune(engine(), read_problem(problem), to_device(device), read_request(options));
    write_struct(result, to_c(outcome), "result");
  });
}

rt_status rt_autotune_all(const char* problems, rt_device device, const rt_tune_options* options) {
  return guarded([&] { autotune_all(engine(), read_problems(problems), to_device(device), read_request(options)); });
}

// The entry point of the tuner.
#include "api/boundary.h"
#include "engine/autotune.h"

namespace rtk {
namespace {

constexpr double default_tuning_seconds = 5;

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_autotune(const char* problem, rt_device device, const rt_tune_options* options, rt_tune_result* result) {
  return guarded([&] {
    const double seconds = read_struct(options, "options").seconds;
    const TuneOutcome outcome =
        autotune(engine(), read_problem(problem), to_device(device), seconds == 0 ? default_tuning_seconds : seconds);
    rt_tune_result c{0, outcome.tried, outcome.default_us, outcome.best_us, {}};
    to_text(outcome.config).copy(static_cast<char*>(c.config), sizeof(c.config) - 1);
    write_struct(result, c, "result");
  });
}

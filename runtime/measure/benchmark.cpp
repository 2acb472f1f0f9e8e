#include "measure/benchmark.h"

#include "base/stopwatch.h"
#include "core/extent.h"
#include "measure/local_ranks.h"
#include "measure/timer.h"
#include "measure/trial.h"

namespace rtk {
namespace {

constexpr int gpu_repeats = 15;
constexpr int cpu_repeats = 7;
constexpr int collective_repeats = 7;

Benchmark benchmark_collective(Engine& engine, const Problem& problem, Executor& executor, const Op& baseline,
                               bool check) {
  using rt::device::max_ranks;
  const i64 bytes = span_bytes(Placement(problem).call.tensors[0]);
  const Exchange exchange = exchange_of(problem);
  if (exchange.world > max_ranks)
    problem.op->refuse("world is ", exchange.world, "; one device can stand in for at most ", max_ranks, " ranks");
  const u64 compiles = engine.stats().compiles;
  const Stopwatch set_up;
  LocalRanks ranks(engine, {.world = static_cast<int>(exchange.world),
                            .capacity = std::max(bytes, exchange.vectors * vector_bytes),
                            .device = executor.device(),
                            .nccl = NcclUse::never});
  const bool one_shot = ranks[0].path(bytes, exchange.algorithm) == Path::one_shot;
  Benchmark result{set_up.milliseconds(), engine.stats().compiles - compiles,
                   one_shot ? "algorithm=one_shot" : "algorithm=two_shot", check};
  if (check) result.mismatch = ranks.mismatch(problem, 1);
  result.us = ranks.time(problem, collective_repeats);

  const ContextScope context(executor);
  Timer timer(engine, executor, problem);
  result.copy_us = timer.ceiling(baseline, context.id(), collective_repeats);
  result.bytes = timer.bytes();
  return result;
}

}  // namespace

Benchmark benchmark(Engine& engine, const Problem& problem, Executor& executor, const Op& baseline, bool check) {
  if (problem.op->is_collective) return benchmark_collective(engine, problem, executor, baseline, check);
  const ContextScope context(executor);
  Timer timer(engine, executor, problem);
  const u64 compiles = engine.stats().compiles;
  const Stopwatch first_call;
  engine.kernel_for(problem, executor, context.id());
  Benchmark result{first_call.milliseconds(), engine.stats().compiles - compiles, "",
                   check && problem.op->has_reference};
  const Kernel& kernel = engine.load_sized(problem, executor, context.id());
  result.config = to_text(kernel.config);
  if (result.checked) {
    Trial trial(executor, Placement(problem), 1, Fill::ordinary);
    engine.run(trial.call(), {.stream = trial.stream()});
    result.mismatch = trial.mismatch();
  }

  const int repeats = executor.target().is_gpu() ? gpu_repeats : cpu_repeats;
  result.us = median(timer.time(kernel, repeats));
  result.copy_us = timer.ceiling(baseline, context.id(), repeats);
  result.bytes = timer.bytes();
  return result;
}

}  // namespace rtk

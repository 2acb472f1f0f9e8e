#include "measure/explain.h"

#include "base/exit_gate.h"
#include "measure/placement.h"

namespace rtk {

Explanation explain(Engine& engine, const Problem& problem, const CompileTarget& compile_target) {
  const Target& target = compile_target.target;
  Request request{problem.op, problem.op->classify(problem, target), problem.config};
  const std::vector<TuningRecord> records = within_reach(
      tunings_for(engine.refresh_tunings(), *request.op, request.variant, target), *compile_target.compiler);
  request.variant = best_variant(problem, target);
  if (request.config != Config{}) return {"explicit", {}, request, instantiate(request, target)};
  const TuningRecord* const record = nearest(records, problem);
  if (record == nullptr) return {"default", {}, request, instantiate(request, target)};
  request.config = record->config;
  return {same_buckets(record->problem, problem) ? "exact" : "nearest", *record, request, instantiate(request, target)};
}

Grid grid_of(Engine& engine, const Problem& problem, const Explanation& explanation,
             const CompileTarget& compile_target) {
  const Instance& instance = explanation.instance;
  if (problem.op->is_collective) return {{}, instance.block};  // Its communicator decides.
  const Call call = unbacked_call(problem, {compile_target.target.kind, 0});
  const auto launch_of = [&](const Kernel& kernel, const Target& target) -> Grid {
    Plan plan(kernel.block);
    problem.op->plan(call, kernel, target, 0, plan);
    return {plan.blocks, plan.block};
  };
  if (Executor* const executor = compile_target.executor; executor != nullptr && is_present(executor->compiler())) {
    const ContextScope context(*executor);
    return launch_of(engine.load(explanation.request, *executor, context.id()), executor->target());
  }
  const auto launch_on = [&](int multiprocessors, int blocks_on_each) {
    Target target = compile_target.target;
    target.multiprocessors = multiprocessors;
    const Function function{.blocks_per_multiprocessor = blocks_on_each};
    return launch_of({explanation.request.variant, instance.config, instance.block, function, nullptr, instance.notes},
                     target);
  };
  const Grid on_small_gpu = launch_on(13, 1), on_large_gpu = launch_on(304, 16);
  return {on_small_gpu.blocks == on_large_gpu.blocks ? on_small_gpu.blocks : std::nullopt, on_small_gpu.block};
}

Inspection inspect(const Instance& instance, const CompileTarget& compile_target) {
  Compiler& compiler = *compile_target.compiler;
  compiler.version();  // This opens it.
  before_compiling();
  return compiler.inspect(TranslationUnit(instance, compile_target.target, compiler).source, compile_target.target);
}

}  // namespace rtk

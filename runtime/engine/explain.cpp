#include "engine/explain.h"

#include "base/exit_gate.h"

namespace rtk {

Explanation explain(Engine& engine, const Problem& problem, const CompileTarget& compile_target) {
  const Target& target = compile_target.target;
  Request request{problem.op, problem.op->classify(problem, target), problem.config};
  const std::vector<TuningRecord> records = within_reach(
      tunings_for(engine.refresh_tunings(), *request.op, request.variant, target), *compile_target.compiler);
  request.variant = best_variant(problem, target);
  if (request.config != Config{}) return {"explicit", {}, instantiate(request, target)};
  const TuningRecord* const record = nearest(records, problem);
  if (record == nullptr) return {"default", {}, instantiate(request, target)};
  request.config = record->config;
  return {same_buckets(record->problem, problem) ? "exact" : "nearest", *record, instantiate(request, target)};
}

Inspection inspect(const Instance& instance, const CompileTarget& compile_target) {
  Compiler& compiler = *compile_target.compiler;
  compiler.version();  // This opens it.
  before_compiling();
  return compiler.inspect(TranslationUnit(instance, compile_target.target, compiler).source, compile_target.target);
}

}  // namespace rtk

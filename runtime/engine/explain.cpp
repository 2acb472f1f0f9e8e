#include "engine/explain.h"

#include "base/exit_gate.h"

namespace rtk {

Explanation explain(Engine& engine, const Problem& problem, const Destination& destination) {
  const Target& target = destination.target;
  Request request{problem.op, problem.op->classify(problem, target), problem.config};
  const std::vector<TuningRecord> records =
      within_reach(tunings_for(engine.refresh_tunings(), *request.op, request.variant, target), *destination.compiler);
  request.variant = best_variant(problem, target);
  if (request.config != Config{}) return {"explicit", {}, instantiate(request, target)};
  const TuningRecord* const record = nearest(records, problem);
  if (record == nullptr) return {"default", {}, instantiate(request, target)};
  request.config = record->config;
  return {same_buckets(record->problem, problem) ? "exact" : "nearest", *record, instantiate(request, target)};
}

Inspection inspect(const Instance& instance, const Destination& destination) {
  Compiler& compiler = *destination.compiler;
  compiler.version();  // This opens it.
  before_compiling();
  return compiler.inspect(TranslationUnit(instance, destination.target, compiler).source, destination.target);
}

}  // namespace rtk

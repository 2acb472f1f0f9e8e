#include "engine/warm_up.h"

#include <algorithm>
#include <list>

#include "base/files.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/trace.h"
#include "engine/coverage.h"

namespace rtk {
namespace {

/// Counts the compiles since it was made.
class Tally {
 public:
  Tally(Engine& engine, std::size_t kernels)
      : engine_(engine), kernels_(static_cast<int>(kernels)), before_(engine.stats()) {}

  WarmUpCounts counts() const {
    return {kernels_, static_cast<int>(std::min<u64>(engine_.stats().compiles - before_.compiles, kernels_))};
  }

 private:
  Engine& engine_;
  int kernels_;
  rt::Stats before_;
};

// These hold a pass for as long as they touch the disk or open a compiler. Their callers cannot keep one, because they
// wait for other threads and for a callback that may freeze.

std::vector<TuningRecord> tunings_to_warm(Engine& engine, Compiler& compiler) {
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "warm up");
  if (const std::string file = settings().tuning_file; !file.empty() && !exists(file))
    log(LogLevel::warn, "the tuning file ", file, " does not exist");
  return within_reach(engine.refresh_tunings(), compiler);
}

/// Where there is no compiler, a bundle that was made without a size still serves that size, with its unsized kernel.
bool is_obtainable(Engine& engine, const Request& request, Executor& executor) {
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "warm up");
  if (is_present(executor.compiler())) return true;
  try {
    engine.binary(instantiate(request, executor.target()), executor.target(), executor.compiler());
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return false;
  }
}

/// Finds what would keep a bundle from being written before anything compiles. Returns its records and the process's.
std::vector<TuningRecord> open_bundle(Engine& engine, const std::string& folder, const std::vector<Problem>& problems) {
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "precompile");
  Bundle::check_intact(folder);
  Bundle::check_room(folder, problems, engine.ops());
  std::vector<TuningRecord> tunings = read_tuning(Bundle::tuning_path(folder), engine.ops());
  for (TuningRecord& record : engine.refresh_tunings()) tunings.push_back(std::move(record));
  return tunings;
}

void write_bundle(Engine& engine, const std::string& folder, const Bundle::Additions& additions) {
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "write a bundle");
  Bundle::add(folder, additions, engine.ops());
}

}  // namespace

WarmUpCounts warm_up(Engine& engine, const std::vector<Problem>& problems, Device device, const Progress& progress) {
  Engine::require(Gate::Pass(engine.gate()), "warm up");
  const TraceRange range("warm up");
  Executor& executor = engine.executor(device);
  const Target& target = executor.target();
  const std::vector<TuningRecord> tunings = tunings_to_warm(engine, executor.compiler());
  std::vector<Request> requests = requests_of(problems, target, tunings);
  const std::size_t needed = requests.size();
  for (const Request& sized : sized_requests_of(problems, target, tunings)) {
    if (is_obtainable(engine, sized, executor)) requests.push_back(sized);
  }
  const Tally tally(engine, requests.size());
  const ContextScope context(executor);
  run_ahead(
      requests.size(),
      [&](std::size_t at) { engine.binary(instantiate(requests[at], target), target, executor.compiler()); },
      [&](std::size_t at) {
        engine.warm(requests[at], executor, context.id());
        if (at < needed) engine.check_bundled(requests[at], executor);
        if (progress)
          progress(static_cast<int>(at + 1), static_cast<int>(requests.size()), instantiate(requests[at], target).name);
      });
  return tally.counts();
}

CompileTarget::CompileTarget(Engine& engine, std::string_view name) {
  const Gate::Pass pass(engine.gate());
  Engine::require(pass, "compile");
  const std::string lower = lowercase(trim(name));
  for (const auto& backend : engine.backends()) {
    const bool is_device = split(lower, ':')[0] == backend->name();
    if (!is_device && !backend->owns(lower)) continue;
    if (is_device) executor = &engine.executor(parse_device(lower));
    target = is_device ? executor->target() : backend->target(lower);
    compiler = &backend->compiler();
    return;
  }
  refuse("unknown target ", quote(name),
         "; it should be an architecture such as sm_90a or gfx942, or a device such as cpu or cuda:0");
}

WarmUpCounts precompile(Engine& engine, const std::vector<Problem>& problems, const std::vector<std::string>& targets,
                        const std::string& folder, const Progress& progress) {
  if (targets.empty()) refuse("precompile: no target is given");
  if (folder.empty()) refuse("precompile: no folder is given");
  std::vector<TuningRecord> tunings = open_bundle(engine, folder, problems);

  struct Job {
    Instance instance;
    const CompileTarget* compile_target;
  };
  std::list<CompileTarget> compile_targets;
  std::vector<Job> jobs;
  for (const std::string& name : targets) {
    CompileTarget& compile_target = compile_targets.emplace_back(engine, name);
    compile_target.target.model.clear();  // A bundle serves every GPU of the architecture.
    for (const auto list : {requests_of, sized_requests_of}) {
      for (const Request& request : list(problems, compile_target.target, tunings))
        jobs.push_back({instantiate(request, compile_target.target), &compile_target});
    }
  }

  const Tally tally(engine, jobs.size());
  const auto compile = [&](std::size_t at) -> const std::string& {
    // RTK_BUNDLE may name the very bundle that is being made.
    return engine.binary(jobs[at].instance, jobs[at].compile_target->target, *jobs[at].compile_target->compiler,
                         OnDamage::warn);
  };
  std::vector<CacheEntry> entries;
  run_ahead(jobs.size(), compile, [&](std::size_t at) {
    const TranslationUnit unit(jobs[at].instance, jobs[at].compile_target->target, *jobs[at].compile_target->compiler);
    entries.push_back({unit.key, unit.description, compile(at)});
    if (progress) progress(static_cast<int>(at + 1), static_cast<int>(jobs.size()), unit.description);
  });

  // Only records whose kernels are in the bundle go with it.
  std::erase_if(tunings, [&](const TuningRecord& record) {
    const auto compile_target =
        std::ranges::find(compile_targets, record.arch, [](const auto& one) { return one.target.arch; });
    if (record.problem.op == nullptr || compile_target == compile_targets.end()) return true;
    const Op& op = *record.problem.op;
    const Instance tuned =
        instantiate({&op, op.classify(record.problem, compile_target->target), record.config}, compile_target->target);
    return std::ranges::none_of(jobs, [&](const Job& job) {
      return job.compile_target == &*compile_target && job.instance.source == tuned.source;
    });
  });
  write_bundle(engine, folder, {problems, std::move(entries), std::move(tunings)});
  return tally.counts();
}

}  // namespace rtk

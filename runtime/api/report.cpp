// The entry points behind `rtk`, which answer in JSON.
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "base/exit_gate.h"
#include "base/files.h"
#include "base/stopwatch.h"
#include "cache/disk_cache.h"
#include "comm/local_ranks.h"
#include "core/extent.h"
#include "engine/warm_up.h"
#include "measure/timer.h"
#include "measure/trial.h"
#include "ops/ops.h"

namespace rtk {
namespace {

using Json = nlohmann::ordered_json;

constexpr int gpu_repeats = 15;
constexpr int cpu_repeats = 7;

double rounded(double value) { return std::round(value * 1000) / 1000; }

void give_json(char** text, const Json& json) {
  give_text(text, json.dump(2, ' ', false, Json::error_handler_t::replace));
}

template <typename Make>
rt_status report(char** json, std::string_view action, const Make& make) {
  return guarded([&] {
    const Gate::Pass pass(engine().gate());
    Engine::require(pass, action);
    give_json(json, make());
  });
}

/// Sets `json[key]` to what `find` returns, or says in `json[key + "_missing"]` why it could not.
template <typename Find>
void look_for(Json& json, const std::string& key, const Find& find) {
  json[key] = nullptr;
  try {
    json[key] = find();
  } catch (const Error& error) {
    json[key + "_missing"] = error.what();
  }
}

Json devices_of(Backend& backend) {
  Json devices = Json::array();
  for (int index = 0; index < backend.device_count(); ++index) {
    const Executor& executor = backend.executor(index);
    const Target& target = executor.target();
    devices.push_back({{"device", cat(executor.device())},
                       {"model", target.model},
                       {"arch", target.arch},
                       {"multiprocessors", target.is_gpu() ? target.multiprocessors : num_threads()}});
  }
  return devices;
}

Json info() {
  const Settings now = settings();
  Json json{{"version", RTK_VERSION}, {"backends", Json::array()}};
  for (const auto& backend : engine().backends()) {
    Json& about = json["backends"].emplace_back(Json{{"name", backend->name()}});
    look_for(about, "devices", [&] { return devices_of(*backend); });
    look_for(about, "compiler", [&] { return backend->compiler().version(); });
  }
  look_for(json, "cache_dir", [&] { return display_path(DiskCache(now).folder()); });
  json["tuning_file"] = display_path(tuning_path(now));
  json["bundle"] = now.bundle;
  for (const Op* op : engine().ops()) {
    Json& samples = json["ops"][std::string(op->name)] = Json::array();
    for (const std::string& sample : op->samples()) samples.push_back(cat(op->name, ' ', sample));
  }
  return json;
}

void note_verdict(Json& json, const std::optional<std::string>& mismatch) {
  json["ok"] = !mismatch;
  if (mismatch) json["mismatch"] = *mismatch;
}

void note_speed(Json& json, double us, Timer& timer, u64 context, int repeats) {
  const double copy_us = timer.ceiling(baseline_op(), context, repeats);
  json.update({{"us", rounded(us)},
               {"gb_per_s", rounded(static_cast<double>(timer.bytes()) / us / 1e3)},
               {"copy_us", rounded(copy_us)},
               {"fraction_of_copy", rounded(copy_us / us)}});
}

/// The ranks are threads, and streams of the one device.
Json run_collective(const Problem& problem, Device device, bool check) {
  const i64 world = problem[collective_world];
  if (world > rt::device::max_ranks)
    problem.op->refuse("world is ", world, "; one device can stand in for at most ", rt::device::max_ranks, " ranks");
  const i64 bytes = span_bytes(Placement(problem).call.tensors[0]);
  const rt::Stats before = engine().stats();
  const Stopwatch set_up;
  LocalRanks ranks(engine(), {.world = static_cast<int>(world),
                              .capacity = std::max(bytes, payload_vectors(problem) * vector_bytes),
                              .device = device,
                              .nccl = NcclUse::never});
  const bool one_shot = ranks[0].path(bytes, static_cast<Algorithm>(problem[collective_algorithm])) == Path::one_shot;
  Json json{{"ready_ms", rounded(set_up.milliseconds())},
            {"compiled", engine().stats().compiles - before.compiles},
            {"config", one_shot ? "algorithm=one_shot" : "algorithm=two_shot"}};
  if (check) note_verdict(json, ranks.mismatch(problem, 1));
  const double us = ranks.time(problem, cpu_repeats);
  Executor& executor = engine().executor(device);
  const ContextScope context(executor);
  Timer timer(engine(), executor, problem);
  note_speed(json, us, timer, context.id(), cpu_repeats);
  return json;
}

Json run(const Problem& problem, Device device, bool check) {
  Executor& executor = engine().executor(device);
  Json json{{"problem", cat(problem)}, {"device", cat(device)}, {"model", executor.target().model}, {"ok", nullptr}};
  if (problem.is_empty()) {
    json.update({{"ok", true}, {"compiled", 0}, {"config", ""}, {"us", 0}, {"fraction_of_copy", nullptr}});
    return json;
  }
  if (problem.op->is_collective) {
    json.update(run_collective(problem, device, check));
    return json;
  }
  const ContextScope context(executor);
  Timer timer(engine(), executor, problem);
  const rt::Stats before = engine().stats();
  const Stopwatch first_call;
  const Kernel& kernel = engine().kernel_for(problem, executor, context.id());
  json["ready_ms"] = rounded(first_call.milliseconds());
  json["compiled"] = engine().stats().compiles - before.compiles;
  json["config"] = to_text(kernel.config);
  if (check && problem.op->has_reference) {
    Trial trial(executor, Placement(problem), 1, Fill::ordinary);
    engine().run(trial.call(), {.stream = trial.stream()});
    note_verdict(json, trial.mismatch());
  }

  const int repeats = executor.target().is_gpu() ? gpu_repeats : cpu_repeats;
  const double us = median(timer.time(kernel, repeats));
  note_speed(json, us, timer, context.id(), repeats);
  return json;
}

Json explain(const Problem& problem, std::string_view where) {
  if (problem.is_empty()) problem.op->refuse("an empty problem launches nothing");
  const Destination destination(engine(), where);
  const Target& target = destination.target;
  Request request{problem.op, problem.op->classify(problem, target), problem.config};
  Json json{{"problem", cat(problem)},
            {"target", target.arch},
            {"origin", request.config == Config{} ? "default" : "explicit"}};
  const std::vector<TuningRecord> records = within_reach(
      tunings_for(engine().refresh_tunings(), *request.op, request.variant, target), *destination.compiler);
  if (const TuningRecord* record = request.config == Config{} ? nearest(records, problem) : nullptr) {
    request.config = record->config;
    json["origin"] = same_buckets(record->problem, problem) ? "exact" : "nearest";
    json["tuned_problem"] = record->problem_text;
    json["tuned_on"] = record->model;
  }

  const Instance instance = instantiate(request, target);
  json.update({{"config", to_text(instance.config)}, {"kernel", instance.name}});
  if (target.is_gpu())
    json.update({{"threads", instance.block.threads}, {"shared_bytes", instance.block.shared_bytes}});
  look_for(json, "compiler", [&] { return destination.compiler->version(); });
  if (json["compiler"].is_null()) return json;
  const CompilerRun run(target.kind);
  const Inspection inspection =
      destination.compiler->inspect(TranslationUnit(instance, target, *destination.compiler).source, target);
  if (target.is_gpu()) json.update({{"registers", inspection.registers}, {"scratch_bytes", inspection.scratch_bytes}});
  json.update({{"source", instance.source}, {"assembly", inspection.assembly}});
  return json;
}

Json tend_cache(std::string_view action) {
  constexpr std::string_view actions[] = {"list", "verify", "prune", "clear"};
  index_of("cache action", action, actions);
  const DiskCache cache(settings());
  int removed = action == "prune" ? cache.prune() : 0;
  i64 bytes = 0;
  Json entries = Json::array();
  Json damaged = Json::array();
  for (const DiskCache::Item& item : cache.list()) {
    const std::optional<CacheEntry> entry =
        item.is_entry ? CacheEntry::read(cache.folder(), item.key_digits()) : std::nullopt;
    if (action == "clear" || (action == "prune" && item.is_entry && !entry)) {
      removed += cache.remove(item) ? 1 : 0;
    } else if (entry) {
      bytes += item.bytes;
      entries.push_back({{"file", item.file}, {"kernel", entry->description}, {"bytes", item.bytes}});
    } else if (item.is_entry) {
      damaged.push_back(item.file);
    }
  }
  return {{"folder", display_path(cache.folder())},
          {"entries", entries},
          {"bytes", bytes},
          {"damaged", damaged},
          {"removed", removed}};
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_report_info(char** json) { return report(json, "look for devices", info); }

rt_status rt_report_run(const char* problem, rt_device device, int32_t check, char** json) {
  return guarded([&] {
    // The pass is not kept. It would hold up a fork, which would hold up the threads that this one waits for.
    Engine::require(Gate::Pass(engine().gate()), "measure");
    give_json(json, run(read_problem(problem).closed(), to_device(device), check != 0));
  });
}

rt_status rt_report_explain(const char* problem, const char* target, char** json) {
  return report(json, "explain", [&] { return explain(read_problem(problem).closed(), non_null(target, "target")); });
}

rt_status rt_report_cache(const char* action, char** json) {
  return report(json, "read the cache", [&] { return tend_cache(non_null(action, "action")); });
}

// The entry points behind `rtk`, which answer in JSON. They only put into words what other parts find out.
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/process.h"
#include "api/status.h"
#include "api/structs.h"
#include "base/files.h"
#include "cache/upkeep.h"
#include "engine/audit.h"
#include "measure/benchmark.h"
#include "measure/explain.h"
#include "ops/ops.h"

namespace rtk {
namespace {

using Json = nlohmann::ordered_json;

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

Json info_report() {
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

Json run_report(const Problem& problem, Device device, bool check) {
  Executor& executor = engine().executor(device);
  Json json{{"problem", cat(problem)}, {"device", cat(device)}, {"model", executor.target().model}, {"ok", nullptr}};
  if (problem.is_empty()) {
    json.update({{"ok", true}, {"compiled", 0}, {"config", ""}, {"us", 0}, {"fraction_of_copy", nullptr}});
    return json;
  }
  const Benchmark result = benchmark(engine(), problem, executor, baseline_op(), check);
  json.update({{"ready_ms", rounded(result.ready_ms)}, {"compiled", result.compiled}, {"config", result.config}});
  if (result.checked) json["ok"] = !result.mismatch;
  if (result.mismatch) json["mismatch"] = *result.mismatch;
  json.update({{"us", rounded(result.us)},
               {"gb_per_s", rounded(static_cast<double>(result.bytes) / result.us / 1e3)},
               {"copy_us", rounded(result.copy_us)},
               {"fraction_of_copy", rounded(result.copy_us / result.us)}});
  return json;
}

Json explain_report(const Problem& problem, std::string_view where) {
  if (problem.is_empty()) problem.op->refuse("an empty problem launches nothing");
  const CompileTarget compile_target(engine(), where);
  const Target& target = compile_target.target;
  const Explanation explanation = explain(engine(), problem, compile_target);
  const auto& [origin, record, request, instance] = explanation;
  Json json{{"problem", cat(problem)}, {"target", target.arch}, {"origin", origin}};
  if (record) json.update({{"tuned_problem", record->problem_text}, {"tuned_on", record->model}});
  json.update({{"config", to_text(instance.config)}, {"kernel", instance.name}});
  if (target.is_gpu()) {
    const Grid grid = grid_of(engine(), problem, explanation, compile_target);
    json.update({{"grid", grid.blocks ? Json(*grid.blocks) : Json()},
                 {"block", grid.block.threads},
                 {"cluster", grid.block.cluster},
                 {"threads", instance.block.threads},
                 {"shared_bytes", instance.block.shared_bytes}});
  }
  look_for(json, "compiler", [&] { return compile_target.compiler->version(); });
  if (json["compiler"].is_null()) return json;
  const Inspection inspection = inspect(instance, compile_target);
  if (target.is_gpu()) json.update({{"registers", inspection.registers}, {"scratch_bytes", inspection.scratch_bytes}});
  json.update({{"source", instance.source}, {"assembly", inspection.assembly}});
  return json;
}

Json inventory_report(const std::string& folder, const Inventory& inventory) {
  Json entries = Json::array();
  i64 bytes = 0;
  for (const Inventory::Sound& entry : inventory.entries) {
    entries.push_back({{"file", entry.file}, {"kernel", entry.kernel}, {"bytes", entry.bytes}});
    bytes += entry.bytes;
  }
  return {{"folder", folder}, {"entries", entries}, {"bytes", bytes}, {"damaged", inventory.damaged}};
}

Json cache_report(std::string_view action) {
  const DiskCache cache(settings());
  const Inventory inventory = tend(cache, action);
  Json json = inventory_report(display_path(cache.folder()), inventory);
  json["removed"] = inventory.removed;
  return json;
}

Json bundle_report(const std::string& folder, const char* problems, const char* targets) {
  const Audit audit =
      audit_bundle(engine(), folder, problems != nullptr ? std::optional(read_problems(problems)) : std::nullopt,
                   read_targets(targets != nullptr ? targets : ""));
  Json json = inventory_report(folder, audit.inventory);
  json.update({{"targets", audit.targets},
               {"tuning_records", audit.tuning_records},
               {"problems", Json::array()},
               {"unchecked", audit.unchecked},
               {"missing", Json::array()}});
  for (const Problem& line : audit.lines) json["problems"].push_back(cat(line));
  for (const auto& [line, kernel] : audit.missing)
    json["missing"].push_back({{"problem", cat(line)}, {"kernel", kernel}});
  return json;
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_report_info(char** json) { return report(json, "look for devices", info_report); }

rt_status rt_report_run(const char* problem, rt_device device, int32_t check, char** json) {
  return guarded([&] {
    // The pass is not kept. It would hold up a fork, which would hold up the threads that this one waits for.
    Engine::require(Gate::Pass(engine().gate()), "measure");
    give_json(json, run_report(read_problem(problem).closed(), to_device(device), check != 0));
  });
}

rt_status rt_report_explain(const char* problem, const char* target, char** json) {
  return report(json, "explain",
                [&] { return explain_report(read_problem(problem).closed(), non_null(target, "target")); });
}

rt_status rt_report_cache(const char* action, char** json) {
  return report(json, "read the cache", [&] { return cache_report(non_null(action, "action")); });
}

rt_status rt_report_bundle(const char* folder, const char* problems, const char* targets, char** json) {
  return report(json, "read a bundle", [&] { return bundle_report(non_null(folder, "folder"), problems, targets); });
}

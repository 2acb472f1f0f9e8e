#include "commands.h"

#include <rt/rtkernels.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "upgrade.h"

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

rt::Device device_of(const Arguments& arguments) {
  return arguments.device.empty() ? rt::Device::best() : rt::Device::parse(arguments.device);
}

std::string text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

void print(const Json& json) { std::puts(json.dump(2, ' ', false, Json::error_handler_t::replace).c_str()); }

void print_field(const char* name, const std::string& value) { std::printf("%-14s %s\n", name, value.c_str()); }

/// Redraws one line of a terminal. Anywhere else it is silent.
rt::WarmUpOptions progress_bar() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return {[](const rt::Progress& progress) {
    constexpr int width = 24;
    const std::string bar(static_cast<std::size_t>(width * progress.done / progress.total), '#');
    std::fprintf(stderr, "\r\033[K");
    if (progress.done == progress.total) return;
    std::fprintf(stderr, "[%-*s] %d/%d %.40s", width, bar.c_str(), progress.done, progress.total, progress.kernel);
  }};
}

/// `templates` are the problems of a bundle that only the user's own program can rebuild.
int print_counts(const Arguments& arguments, const rt::WarmUpResult& result,
                 const std::vector<std::string>& templates = {}) {
  if (arguments.json) {
    Json json{{"problems", result.problems}, {"compiled", result.compiled}, {"cached", result.cached}};
    if (!result.cache_problem.empty()) json["cache_problem"] = result.cache_problem;
    if (!templates.empty()) json.update({{"not_rebuilt", templates}, {"to_rebuild", how_to_rebuild(arguments)}});
    return print(json), 0;
  }
  std::printf("%d problems: %d kernels compiled, %d already cached\n", result.problems, result.compiled, result.cached);
  if (!result.cache_problem.empty()) std::printf("not kept in the cache: %s\n", result.cache_problem.c_str());
  for (const std::string& problem : templates) std::printf("not rebuilt: %s\n", problem.c_str());
  if (!templates.empty()) std::puts(how_to_rebuild(arguments).c_str());
  return 0;
}

}  // namespace

int info(const Arguments& arguments) {
  const Json about = Json::parse(rt::report::info());
  if (arguments.json) return print(about), 0;
  const auto or_why_not = [](const Json& object, const std::string& key) {
    return object[key].is_null() ? "none: " + text(object[key + "_missing"]) : text(object[key]);
  };
  print_field("rtkernels", text(about["version"]));
  for (const Json& backend : about["backends"]) {
    const std::string name = backend["name"];
    if (backend["devices"].is_null()) print_field(name.c_str(), or_why_not(backend, "devices"));
    for (const Json& device : backend["devices"]) {
      print_field(text(device["device"]).c_str(), text(device["model"]) + " (" + text(device["arch"]) + ", " +
                                                      text(device["multiprocessors"]) +
                                                      (name == "cpu" ? " threads)" : " multiprocessors)"));
    }
    print_field("  compiler", or_why_not(backend, "compiler"));
  }
  print_field("cache", or_why_not(about, "cache_dir"));
  print_field("tuning file", text(about["tuning_file"]));
  if (!text(about["bundle"]).empty()) print_field("bundle", text(about["bundle"]));
  std::string ops;
  for (const auto& op : about["ops"].items()) ops += op.key() + ' ';
  print_field("ops", ops);
  return 0;
}

int run(const Arguments& arguments) {
  const rt::Problem problem = rt::Problem::parse(arguments.problem, arguments.config);
  const Json result = Json::parse(rt::report::run(problem, device_of(arguments)));
  const int status = result["ok"] == true ? 0 : exit_failed;
  if (arguments.json) return print(result), status;
  std::printf("%s on %s (%s)\n", problem.text().c_str(), text(result["device"]).c_str(), text(result["model"]).c_str());
  print_field("  result", status == 0 ? "equals the reference" : "WRONG: " + text(result["mismatch"]));
  if (result["fraction_of_copy"].is_null()) return status;
  print_field("  config", text(result["config"]));
  std::printf("  %-12s %s in %.1f ms\n", "kernel", result["compiled"] > 0 ? "compiled" : "loaded from the cache",
              result["ready_ms"].get<double>());
  std::printf("  %-12s %.2f us, %.1f GB/s, %.2f of copy\n", "speed", result["us"].get<double>(),
              result["gb_per_s"].get<double>(), result["fraction_of_copy"].get<double>());
  return status;
}

int bench(const Arguments& arguments) {
  std::vector<rt::Problem> problems;
  if (arguments.manifest.empty()) {
    const Json about = Json::parse(rt::report::info());
    for (const Json& samples : about["ops"]) {
      for (const Json& sample : samples) problems.push_back(rt::Problem::parse(sample));
    }
  } else {
    problems = rt::read_manifest(arguments.manifest, {.sized = true});
  }
  const rt::Device device = device_of(arguments);
  Json results = Json::array();
  for (const rt::Problem& problem : problems) {
    const Json& result = results.emplace_back(Json::parse(rt::report::bench(problem, device)));
    if (arguments.json) continue;
    if (results.size() == 1) {
      std::printf("%10s %10s %8s %8s  on %s\n", "us", "copy us", "of copy", "GB/s", text(result["model"]).c_str());
    }
    const auto number = [&](const char* key) { return result[key].get<double>(); };
    std::printf("%10.2f %10.2f %8.2f %8.1f  %s\n", number("us"), number("copy_us"), number("fraction_of_copy"),
                number("gb_per_s"), problem.text().c_str());
    std::fflush(stdout);
  }
  if (arguments.json) print({{"device", device.text()}, {"problems", results}});
  return 0;
}

int explain(const Arguments& arguments) {
  const rt::Problem problem = rt::Problem::parse(arguments.problem, arguments.config);
  const std::string target = arguments.targets.empty() ? device_of(arguments).text() : arguments.targets.front();
  const Json about = Json::parse(rt::report::explain(problem, target));
  if (arguments.json) return print(about), 0;
  for (const auto& field : about.items()) {
    if (field.key() == "source" || field.key() == "assembly") {
      std::printf("\n---- %s\n%s", field.key().c_str(), text(field.value()).c_str());
    } else {
      print_field(field.key().c_str(), text(field.value()));
    }
  }
  return 0;
}

int warm(const Arguments& arguments) {
  const std::vector<rt::Problem> problems = rt::read_manifest(arguments.manifest);
  return print_counts(arguments, rt::warm_up(problems, device_of(arguments), progress_bar()));
}

int precompile(const Arguments& arguments) {
  const auto [problems, templates] = read_to_precompile(arguments);
  return print_counts(arguments, rt::precompile(problems, arguments.targets, arguments.out, progress_bar()), templates);
}

int tune(const Arguments& arguments) {
  const std::vector<rt::Problem> problems = rt::read_manifest(arguments.manifest, {.sized = true});
  const rt::Device device = device_of(arguments);
  Json results = Json::array();
  for (const rt::Problem& problem : problems) {
    const rt::TuneResult result = rt::autotune(problem, device, {.seconds = arguments.seconds});
    results.push_back({{"problem", problem.text()},
                       {"config", result.config},
                       {"default_us", result.default_us},
                       {"best_us", result.best_us},
                       {"tried", result.tried},
                       {"skipped", result.skipped},
                       {"skip_reasons", result.skip_reasons}});
    if (arguments.json) continue;
    if (result.tried == 0) {
      std::printf("%s\n  has only one config\n", problem.text().c_str());
      continue;
    }
    std::printf("%s\n  %s: %.2f us (default %.2f us; %d configs tried)\n", problem.text().c_str(),
                result.config.c_str(), result.best_us, result.default_us, result.tried);
    if (result.skipped > 0) std::printf("  %d skipped:\n%s", result.skipped, result.skip_reasons.c_str());
    std::fflush(stdout);
  }
  if (arguments.json) print({{"device", device.text()}, {"problems", results}});
  return 0;
}

int cache(const Arguments& arguments) {
  const Json state = Json::parse(rt::report::cache(arguments.action));
  const int status = arguments.action == "verify" && !state["damaged"].empty() ? exit_failed : 0;
  if (arguments.json) return print(state), status;
  for (const Json& entry : arguments.action == "list" ? state["entries"] : Json::array()) {
    std::printf("%s %8s  %s\n", text(entry["file"]).c_str(), text(entry["bytes"]).c_str(),
                text(entry["kernel"]).c_str());
  }
  for (const Json& file : state["damaged"]) std::printf("%s is damaged\n", text(file).c_str());
  std::printf("%s: %zu kernels in %s bytes, %zu damaged, %s removed\n", text(state["folder"]).c_str(),
              state["entries"].size(), text(state["bytes"]).c_str(), state["damaged"].size(),
              text(state["removed"]).c_str());
  return status;
}

}  // namespace cli

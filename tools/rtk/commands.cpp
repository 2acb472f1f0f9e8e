#include "commands.h"

#include <cstdio>

#include "output.h"
#include "upgrade.h"

namespace cli {
namespace {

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

void print_inventory(const Json& state, bool lists) {
  for (const Json& entry : lists ? state["entries"] : Json::array()) {
    std::printf("%s %8s  %s\n", text(entry["file"]).c_str(), text(entry["bytes"]).c_str(),
                text(entry["kernel"]).c_str());
  }
  for (const Json& file : state["damaged"]) std::printf("%s is damaged\n", text(file).c_str());
  std::printf("%s: %zu kernels in %s bytes, %zu damaged", text(state["folder"]).c_str(), state["entries"].size(),
              text(state["bytes"]).c_str(), state["damaged"].size());
}

/// The bar is wiped before the result is printed.
template <typename Work>
rt::WarmUpResult with_bar(const Work& work) {
  const ProgressBar bar;
  return work(rt::WarmUpOptions{ProgressBar::count});
}

}  // namespace

rt::Device device_of(const Arguments& arguments) {
  return arguments.device.empty() ? rt::Device::best() : rt::Device::parse(arguments.device);
}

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

int explain(const Arguments& arguments) {
  const rt::Problem problem = rt::Problem::parse(arguments.problem, arguments.config);
  const std::string target = arguments.targets.empty() ? device_of(arguments).text() : arguments.targets.front();
  Json about = Json::parse(rt::report::explain(problem, target));
  if (arguments.brief) about.erase("source"), about.erase("assembly");
  if (arguments.json) return print(about), 0;
  for (const auto& field : about.items()) {
    if (field.key() == "source" || field.key() == "assembly") {
      std::printf("\n---- %s\n%s", field.key().c_str(), text(field.value()).c_str());
    } else if (field.key() == "grid" && field.value().is_null()) {
      print_field("grid", "depends on the GPU");
    } else {
      print_field(field.key().c_str(), text(field.value()));
    }
  }
  return 0;
}

int warm(const Arguments& arguments) {
  const std::vector<rt::Problem> problems = rt::read_manifest(arguments.manifest);
  return print_counts(arguments,
                      with_bar([&](const auto& bar) { return rt::warm_up(problems, device_of(arguments), bar); }));
}

int precompile(const Arguments& arguments) {
  const PrecompileInput input = read_to_precompile(arguments);
  const auto work = [&](const auto& bar) {
    return rt::precompile(input.problems, arguments.targets, arguments.out, bar);
  };
  return print_counts(arguments, with_bar(work), input.templates);
}

int cache(const Arguments& arguments) {
  const Json state = Json::parse(rt::report::cache(arguments.action));
  const int status = arguments.action == "verify" && !state["damaged"].empty() ? exit_failed : 0;
  if (arguments.json) return print(state), status;
  print_inventory(state, arguments.action == "list");
  std::printf(", %s removed\n", text(state["removed"]).c_str());
  return status;
}

int bundle(const Arguments& arguments) {
  const auto lines = arguments.manifest.empty() ? std::nullopt : std::optional(rt::read_manifest(arguments.manifest));
  const Json state = Json::parse(rt::report::bundle(arguments.out, lines, arguments.targets));
  const bool lists = arguments.action == "list";
  const int status = !lists && !(state["damaged"].empty() && state["missing"].empty()) ? exit_failed : 0;
  if (arguments.json) return print(state), status;
  for (const Json& line : lists ? state["problems"] : Json::array()) std::puts(text(line).c_str());
  for (const Json& line : state["unchecked"])
    std::printf("not checked, for lack of its template: %s\n", text(line).c_str());
  for (const Json& gap : state["missing"])
    std::printf("%s is missing, for: %s\n", text(gap["kernel"]).c_str(), text(gap["problem"]).c_str());
  print_inventory(state, lists);
  std::printf(", %zu missing for %s; %s tuning records\n", state["missing"].size(),
              rt::detail::with_commas(state["targets"]).c_str(), text(state["tuning_records"]).c_str());
  return status;
}

}  // namespace cli

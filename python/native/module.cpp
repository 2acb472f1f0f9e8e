// The module itself: errors, options, a server's life cycle and reports.
#include "module.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "geometry.h"
#include "interpreter.h"
#include "rt/rtkernels.h"

namespace rtpy {
namespace {

using std::string;
using Texts = std::vector<string>;
using Counts = std::vector<std::int64_t>;

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const rt::Error& error) {
    const nb::object types = nb::module_::import_("rtkernels._types");
    const nb::object message = to_message(error.what());
    const nb::object kind = call_python(types.attr("ErrorKind"), nb::int_(static_cast<int>(error.kind())));
    const nb::object raised = call_python(types.attr("Error"), kind, message);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

std::vector<rt::Problem> parse(const Texts& texts) {
  std::vector<rt::Problem> problems;
  for (const string& text : texts) problems.push_back(rt::Problem::parse(text));
  return problems;
}

Texts spell(const std::vector<rt::Problem>& problems) {
  Texts texts;
  for (const rt::Problem& problem : problems) texts.push_back(problem.text());
  return texts;
}

auto relay(nb::handle progress) {
  return [progress](const rt::Progress& step) {
    const WithGil held;
    check_signals();
    GeometryErrors::check_stop();
    call_python(progress, nb::int_(step.done), nb::int_(step.total), nb::str(step.kernel));
  };
}

nb::tuple fields(const rt::WarmUpResult& result) {
  return nb::make_tuple(result.problems, result.compiled, result.cached, to_message(result.cache_problem));
}

nb::tuple fields(const rt::TuneResult& result) {
  return nb::make_tuple(result.config, result.default_us, result.best_us, result.tried, result.skipped,
                        to_message(result.skip_reasons), result.problem);
}

/// Runs work that may launch a template, without the GIL.
template <typename Work>
auto result_of(const Work& work) {
  decltype(work()) result{};
  GeometryErrors::raise_from([&] {
    const WithoutGil released;
    result = work();
  });
  return result;
}

template <typename Work>
nb::tuple fields_from(const Work& work) {
  return fields(result_of(work));
}

rt::Device device_of(const string& text) { return text.empty() ? rt::Device::best() : rt::Device::parse(text); }

void configure(const string& cache_dir, std::int64_t cache_max_mb, std::optional<bool> cache_trust, int log_level,
               int num_threads, std::optional<bool> background_compile, const string& cuda_driver, const string& nvrtc,
               const string& hip_runtime, const string& hiprtc, const string& llvm_plugin, const string& tuning_file,
               const string& bundle, const string& nccl) {
  rt::configure({cache_dir, cache_max_mb, cache_trust, static_cast<rt::LogLevel>(log_level), num_threads, cuda_driver,
                 nvrtc, hip_runtime, hiprtc, llvm_plugin, tuning_file, bundle, nccl, background_compile});
}

}  // namespace

void bind_runtime(nb::module_& module) {
  const nb::call_guard<WithoutGil> released;
  const nb::arg any;
  nb::register_exception_translator(translate);

  module.def("version", rt::version);
  module.def("configure", configure, any, any, nb::arg().none(), any, any, nb::arg().none(), any, any, any, any, any,
             any, any, any, released);
  module.def("stats", [] {
    const rt::Stats now = rt::stats();
    return std::tuple(now.compiles, now.disk_hits, now.loads, now.launches, now.fallbacks, now.bad_indices,
                      now.refusals, now.stalls, now.stall_seconds, now.stand_ins, now.fell_back);
  });

  module.def("warm_up", [](const Texts& problems, const string& device, nb::handle progress) {
    return fields_from([&] { return rt::warm_up(parse(problems), device_of(device), {relay(progress)}); });
  });
  module.def("precompile", [](const Texts& problems, const Texts& targets, const string& folder, nb::handle progress) {
    return fields_from([&] { return rt::precompile(parse(problems), targets, folder, {relay(progress)}); });
  });
  module.def("autotune", [](const string& problem, const string& device, double seconds, const Counts& tokens,
                            nb::handle progress) {
    return fields_from([&] {
      return rt::autotune(rt::Problem::parse(problem), device_of(device), {seconds, relay(progress), tokens});
    });
  });
  module.def("autotune_all", [](const Texts& lines, const string& device, double seconds, const Counts& tokens,
                                nb::handle progress) {
    const auto work = [&] { return rt::autotune(parse(lines), device_of(device), {seconds, relay(progress), tokens}); };
    nb::list results;
    for (const rt::TuneResult& result : result_of(work)) results.append(fields(result));
    return results;
  });
  module.def("at_token_counts", [](const string& line, const Counts& tokens) {
    return spell(rt::at_token_counts(rt::Problem::parse(line), tokens));
  });
  module.def("freeze", rt::freeze, released);
  module.def("unfreeze", rt::unfreeze, released);
  module.def("is_frozen", [] { return rt::is_frozen(); });
  module.def("used_problems", [] { return spell(rt::used_problems()); }, released);
  module.def(
      "read_manifest", [](const string& path, bool sized) { return spell(rt::read_manifest(path, {sized})); },
      released);
  module.def(
      "write_manifest", [](const string& path, const Texts& problems) { rt::write_manifest(path, parse(problems)); },
      released);

  module.def("report_info", rt::report::info, released);
  module.def("report_cache", rt::report::cache, released);
  module.def(
      "report_bundle",
      [](const string& folder, const std::optional<Texts>& lines, const Texts& targets) {
        return rt::report::bundle(folder, lines ? std::optional(parse(*lines)) : std::nullopt, targets);
      },
      any, nb::arg().none(), any, released);
  module.def("report_run", [](const string& problem, const string& device, bool check) {
    return result_of(
        [&] { return (check ? rt::report::run : rt::report::bench)(rt::Problem::parse(problem), device_of(device)); });
  });
  module.def("report_explain", [](const string& problem, const string& target) {
    return result_of([&] {
      return rt::report::explain(rt::Problem::parse(problem), target.empty() ? rt::Device::best().text() : target);
    });
  });
}

}  // namespace rtpy

NB_MODULE(_native, module) {
  // A communicator that a global still holds at exit is no leak worth a warning.
  nanobind::set_leak_warnings(false);
  rtpy::Log::start();
  rtpy::bind_runtime(module);
  rtpy::bind_descriptions(module);
  rtpy::bind_matrices(module);
  rtpy::bind_rank(module);
  rtpy::bind_call(module);
  rtpy::bind_eager(module);
  rtpy::bind_templates(module);
}

// A server's life cycle: warm up, tune, freeze. docs/serving.md and docs/tuning.md describe it.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "rt/abi.h"
#include "rt/problem.h"

namespace rt {

struct Progress {
  int done = 0;
  int total = 0;
  const char* kernel = "";
};

struct WarmUpOptions {
  /// Called on the caller's thread after each kernel. If it throws, the work stops and the exception comes through.
  std::function<void(const Progress&)> progress{};
};

struct WarmUpResult {
  int problems = 0;
  int compiled = 0;             ///< Kernels that a compiler had to make.
  int cached = 0;               ///< Kernels that were in memory or on disk.
  std::string cache_problem{};  ///< Why the disk cache could not keep them for the next start; empty if it could.
};

namespace detail {

/// Carries a progress callback through the C ABI, and what it throws back out.
struct ProgressRelay {
  const std::function<void(const Progress&)>& progress;
  std::exception_ptr thrown{};

  static std::int32_t forward(void* user, const rt_progress* step) {
    auto& to = *static_cast<ProgressRelay*>(user);
    try {
      to.progress({step->done, step->total, step->kernel});
    } catch (...) {
      to.thrown = std::current_exception();
    }
    return to.thrown ? 1 : 0;
  }

  auto callback() const { return progress ? &forward : nullptr; }

  void finish(rt_status status) const {
    if (thrown) std::rethrow_exception(thrown);
    check(status);
  }
};

/// Calls `function(problems, arguments..., options, result)`.
template <typename Function, typename... Arguments>
WarmUpResult prepare(Function function, const std::vector<Problem>& problems, const WarmUpOptions& options,
                     Arguments... arguments) {
  ProgressRelay relay{options.progress};
  const rt_warm_up_options c_options{sizeof(c_options), relay.callback(), &relay};
  rt_warm_up_result c{};
  c.struct_size = sizeof(c);
  relay.finish(function(to_lines(problems).c_str(), arguments..., &c_options, &c));
  return {static_cast<int>(problems.size()), static_cast<int>(c.compiled), static_cast<int>(c.kernels - c.compiled),
          static_cast<const char*>(c.cache_problem)};
}

}  // namespace detail

/// Compiles in parallel and loads every kernel that these problems can ask for. A size that is left out means any.
inline WarmUpResult warm_up(const std::vector<Problem>& problems, Device device, const WarmUpOptions& options = {}) {
  return detail::prepare(rt_warm_up, problems, options, detail::to_c(device));
}

/// Writes a bundle for architectures such as "sm_90a" into `folder`, or adds to the one there. It needs no GPU.
inline WarmUpResult precompile(const std::vector<Problem>& problems, const std::vector<std::string>& targets,
                               const std::string& folder, const WarmUpOptions& options = {}) {
  std::string list;
  for (const std::string& target : targets) list += (list.empty() ? "" : ",") + target;
  return detail::prepare(rt_precompile, problems, options, list.c_str(), folder.c_str());
}

struct TuneOptions {
  double seconds = 0;  ///< The search's budget; 0 for the default.

  /// Called on the caller's thread between the search's steps, with `done` and `total` in milliseconds of the budget.
  /// If it throws, the search stops, nothing is recorded, and the exception comes through.
  std::function<void(const Progress&)> progress{};
};

struct TuneResult {
  std::string config;     ///< The winner, as text.
  double default_us = 0;  ///< 0 if the default was skipped.
  double best_us = 0;
  int tried = 0;
  int skipped = 0;             ///< Configs that did not fit, did not compile or gave a wrong result.
  std::string skip_reasons{};  ///< A line for each of those, "<config>: <why>", up to 2 KiB. The log has them in full.
};

/// Finds the problem's fastest config on buffers of its own, and loads it. It is recorded for later processes unless
/// the problem has config fields.
inline TuneResult autotune(const Problem& problem, Device device, const TuneOptions& options = {}) {
  detail::ProgressRelay relay{options.progress};
  const rt_tune_options c_options{sizeof(c_options), options.seconds, relay.callback(), &relay};
  rt_tune_result c{};
  c.struct_size = sizeof(c);
  relay.finish(rt_autotune(problem.text().c_str(), detail::to_c(device), &c_options, &c));
  return {static_cast<const char*>(c.config),      c.default_us, c.best_us, c.tried, c.skipped,
          static_cast<const char*>(c.skip_reasons)};
}

/// Once this returns, nothing compiles, loads or touches the disk until `unfreeze`.
inline void freeze() { detail::check(rt_freeze()); }
inline void unfreeze() { detail::check(rt_unfreeze()); }
inline bool is_frozen() noexcept { return rt_is_frozen() != 0; }

/// A problem for each kernel that this process's calls have asked for: the manifest that would have warmed it up.
inline std::vector<Problem> used_problems() { return detail::from_lines(detail::text_from(rt_used_problems)); }

}  // namespace rt

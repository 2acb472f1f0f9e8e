// A server's life cycle: warm up, tune, freeze. docs/serving.md and docs/serving.md describe it.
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

  template <typename Body>
  std::int32_t attempt(const Body& body) {
    try {
      body();
    } catch (...) {
      thrown = std::current_exception();
    }
    return thrown ? 1 : 0;
  }

  static std::int32_t forward(void* user, const rt_progress* step) {
    auto& to = *static_cast<ProgressRelay*>(user);
    return to.attempt([&] { to.progress({step->done, step->total, step->kernel}); });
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
  return detail::prepare(rt_precompile, problems, options, detail::with_commas(targets).c_str(), folder.c_str());
}

struct TuneResult {
  std::string config;     ///< The winner, as text.
  double default_us = 0;  ///< 0 if the default was skipped.
  double best_us = 0;
  int tried = 0;
  int skipped = 0;             ///< Configs that did not fit, did not compile or gave a wrong result.
  std::string skip_reasons{};  ///< A line for each of those, "<config>: <why>", up to 2 KiB. The log has them in full.
  std::string problem{};       ///< With its token count.
};

struct TuneOptions {
  double seconds = 0;  ///< The budget for each line; 0 for the default.

  /// Called on the caller's thread between the search's steps, with `done` and `total` in milliseconds of the whole
  /// budget. If it throws, the work stops and the exception comes through. The problems that were finished keep their
  /// records.
  std::function<void(const Progress&)> progress{};

  std::vector<std::int64_t> tokens{};  ///< As for `at_token_counts`.

  /// Called likewise for each problem, once its result is recorded.
  std::function<void(const TuneResult&)> finished{};
};

namespace detail {

/// Calls `function(options)`, and returns every problem's result.
template <typename Function>
std::vector<TuneResult> tune(const TuneOptions& options, const Function& function) {
  struct Relay : ProgressRelay {
    const TuneOptions& options;
    std::vector<TuneResult> results{};
  } relay{{options.progress}, options};
  const auto finished = [](void* user, const char* problem, const rt_tune_result* c) -> std::int32_t {
    auto& to = static_cast<Relay&>(*static_cast<ProgressRelay*>(user));
    return to.attempt([&] {
      to.results.push_back({static_cast<const char*>(c->config), c->default_us, c->best_us, c->tried, c->skipped,
                            static_cast<const char*>(c->skip_reasons), problem});
      if (to.options.finished) to.options.finished(to.results.back());
    });
  };
  const rt_tune_options c{sizeof(c),
                          options.seconds,
                          relay.callback(),
                          static_cast<ProgressRelay*>(&relay),
                          finished,
                          options.tokens.data(),
                          static_cast<std::int32_t>(options.tokens.size())};
  relay.finish(function(&c));
  return std::move(relay.results);
}

}  // namespace detail

/// Finds the problem's fastest config on buffers of its own, and loads it. It is recorded for later processes unless
/// the problem has config fields. An open token count is tuned at each of `tokens`, and the result is the last one's.
inline TuneResult autotune(const Problem& problem, Device device, const TuneOptions& options = {}) {
  const auto call = [&](const rt_tune_options* c) {
    return rt_autotune(problem.text().c_str(), detail::to_c(device), c, nullptr);
  };
  return detail::tune(options, call).back();
}

/// The same for a manifest, with a result for each line and token count. A line that cannot be timed is no error: its
/// result has tried nothing, and says why in `skip_reasons`.
inline std::vector<TuneResult> autotune(const std::vector<Problem>& lines, Device device,
                                        const TuneOptions& options = {}) {
  return detail::tune(options, [&](const rt_tune_options* c) {
    return rt_autotune_all(detail::to_lines(lines).c_str(), detail::to_c(device), c);
  });
}

/// Loads the kernels that calls have asked for. Once this returns, nothing compiles, loads or touches the disk until
/// `unfreeze`.
inline void freeze() { detail::check(rt_freeze()); }
inline void unfreeze() { detail::check(rt_unfreeze()); }
inline bool is_frozen() noexcept { return rt_is_frozen() != 0; }

/// The manifest that would have warmed up this process's calls, with their token counts left open.
inline std::vector<Problem> used_problems() { return detail::from_lines(detail::text_from(rt_used_problems)); }

}  // namespace rt

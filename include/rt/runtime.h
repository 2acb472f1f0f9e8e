// The process-wide runtime: its options, log and counters. docs/runtime.md describes each option.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rt/abi.h"

namespace rt {

enum class LogLevel : std::int32_t {
  debug = RT_LOG_DEBUG,
  info = RT_LOG_INFO,
  warn = RT_LOG_WARN,
  error = RT_LOG_ERROR,
  off = RT_LOG_OFF,
};

/// A field that is left alone keeps its present value, which at first comes from the environment variable beside it.
struct Options {
  std::string cache_dir{};                   ///< RTK_CACHE_DIR
  std::int64_t cache_max_mb = 0;             ///< RTK_CACHE_MAX_MB
  std::optional<bool> cache_trust{};         ///< RTK_CACHE_TRUST
  std::optional<LogLevel> log_level{};       ///< RTK_LOG
  int num_threads = 0;                       ///< RTK_NUM_THREADS
  std::string cuda_driver_path{};            ///< RTK_CUDA_DRIVER_PATH
  std::string nvrtc_path{};                  ///< RTK_NVRTC_PATH
  std::string hip_runtime_path{};            ///< RTK_HIP_RUNTIME_PATH
  std::string hiprtc_path{};                 ///< RTK_HIPRTC_PATH
  std::string llvm_plugin_path{};            ///< RTK_LLVM_PLUGIN_PATH
  std::string tuning_file{};                 ///< RTK_TUNING_FILE
  std::string bundle{};                      ///< RTK_BUNDLE
  std::string nccl_path{};                   ///< RTK_NCCL_PATH
  std::optional<bool> background_compile{};  ///< RTK_BACKGROUND_COMPILE
};

inline void configure(const Options& options) {
  rt_options c{};
  c.struct_size = sizeof(c);
  c.log_level = options.log_level ? static_cast<std::int32_t>(*options.log_level) : 0;
  c.cache_dir = detail::or_null(options.cache_dir);
  c.cache_max_mb = options.cache_max_mb;
  if (options.cache_trust) c.cache_trust = *options.cache_trust ? 1 : -1;
  c.num_threads = options.num_threads;
  c.cuda_driver_path = detail::or_null(options.cuda_driver_path);
  c.nvrtc_path = detail::or_null(options.nvrtc_path);
  c.hip_runtime_path = detail::or_null(options.hip_runtime_path);
  c.hiprtc_path = detail::or_null(options.hiprtc_path);
  c.llvm_plugin_path = detail::or_null(options.llvm_plugin_path);
  c.tuning_file = detail::or_null(options.tuning_file);
  c.bundle = detail::or_null(options.bundle);
  c.nccl_path = detail::or_null(options.nccl_path);
  if (options.background_compile) c.background_compile = *options.background_compile ? 1 : -1;
  detail::check(rt_configure(&c));
}

/// Sends log lines to the host's own logger: `logger(level, message)`. The object must live until `reset_logger()` or
/// the next `set_logger`. Calls to it never overlap. It must not throw, nor call back into the library.
template <typename Logger>
void set_logger(Logger& logger) {
  const rt_logger forward = [](void* user, std::int32_t level, const char* message) {
    (*static_cast<Logger*>(user))(static_cast<LogLevel>(level), message);
  };
  detail::check(rt_set_logger(forward, const_cast<void*>(static_cast<const void*>(&logger))));
}

inline void reset_logger() { detail::check(rt_set_logger(nullptr, nullptr)); }

/// Counts since the process began.
struct Stats {
  std::uint64_t compiles = 0;   ///< Runs of a compiler.
  std::uint64_t disk_hits = 0;  ///< Binaries read from disk instead.
  std::uint64_t loads = 0;      ///< Binaries loaded into a device context.
  std::uint64_t launches = 0;
  std::uint64_t fallbacks = 0;    ///< Calls that a frozen runtime served with another kernel than their own.
  std::uint64_t bad_indices = 0;  ///< Entries of a table on a GPU that kernels have skipped, since they made no sense.
  std::uint64_t refusals = 0;     ///< Calls that a frozen runtime had no kernel for.
  std::uint64_t stalls = 0;       ///< Calls that waited for a compiler, the disk cache or a bundle.
  double stall_seconds = 0;       ///< How long they waited in all.
  std::uint64_t stand_ins = 0;    ///< Calls that another kernel served while their own was compiled in the background.
  std::vector<std::string> fell_back{};  ///< The manifest lines of the calls that `fallbacks` counts.
};

inline Stats stats() {
  rt_stats c{};
  c.struct_size = sizeof(c);
  detail::check(rt_get_stats(&c));
  Stats now{c.compiles,    c.disk_hits, c.loads,  c.launches,      c.fallbacks,
            c.bad_indices, c.refusals,  c.stalls, c.stall_seconds, c.stand_ins};
  if (now.fallbacks > 0) now.fell_back = detail::lines_of(detail::text_from(rt_get_fallbacks));
  return now;
}

inline std::string version() { return rt_version(); }

}  // namespace rt

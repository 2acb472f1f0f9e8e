// The process-wide options: defaults, then the environment (read once, on first use), then rt::configure.
#pragma once

#include <functional>
#include <string>

#include "base/types.h"
#include "rt/runtime.h"

namespace rtk {

using rt::LogLevel;

struct Settings {
  std::string cache_dir;  // Empty when the process has no home.
  i64 cache_max_mb = 1024;
  bool cache_trust = false;
  std::string tuning_file;  // Empty: tuning.json in the cache folder.
  std::string bundle;
  LogLevel log_level = LogLevel::warn;
  int num_threads = 1;
  bool background_compile = true;
  std::string cuda_driver_path;
  std::string nvrtc_path;
  std::string hip_runtime_path;
  std::string hiprtc_path;
  std::string llvm_plugin_path;
  std::string nccl_path;
};

/// Defaults, overridden by the environment. A variable with a bad value is an error that names it.
Settings settings_from_environment();

/// A copy, taken under a lock: not for the warm path.
Settings settings();

/// Applies an edit whole, or not at all if it leaves a value out of range.
void edit_settings(const std::function<void(Settings&)>& edit);

/// settings().num_threads, without the lock.
int num_threads();

/// Also without the lock. A bundle turns it off, since its maker has said which kernels the process is to have.
bool compiles_in_background();

inline constexpr int max_threads = 1024;

}  // namespace rtk

#include "base/settings.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/cores.h"
#include "base/fork_gate.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr i64 max_cache_mb = i64{1} << 30;

/// Empty if unset, and in a set-user-ID process, where these variables would choose the code that it runs.
std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

i64 integer_variable(const char* name, i64 otherwise, i64 least, i64 most) {
  const std::string text = variable(name);
  if (text.empty()) return otherwise;
  const std::optional<i64> value = parse_integer(trim(text));
  if (!value || *value < least || *value > most) {
    refuse(name, " is ", quote(text), "; it should be a whole number from ", least, " to ", most);
  }
  return *value;
}

/// A later chdir must not move the folder.
std::string absolute(const std::string& path) {
  std::error_code error;
  const std::filesystem::path full = std::filesystem::absolute(path, error);
  return error || path.empty() ? path : full.string();
}

std::string default_cache_dir() {
  if (const std::string base = variable("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/rtkernels";
  if (const std::string home = variable("HOME"); !home.empty()) return home + "/.cache/rtkernels";
  return {};
}

struct State {
  std::mutex mutex;
  Settings values = settings_from_environment();
  std::atomic<int> num_threads;
  std::atomic<bool> compiles_in_background;

  State() { publish(); }

  void publish() {
    num_threads = values.num_threads;
    compiles_in_background = values.background_compile && values.bundle.empty();
  }
};

State& state() {
  static auto* const instance = new State;  // Never destroyed: the host may call in while it exits.
  return *instance;
}

}  // namespace

Settings settings_from_environment() {
  Settings values;
  values.cache_dir = variable("RTK_CACHE_DIR");
  values.cache_dir = absolute(values.cache_dir.empty() ? default_cache_dir() : values.cache_dir);
  values.cache_max_mb = integer_variable("RTK_CACHE_MAX_MB", values.cache_max_mb, 1, max_cache_mb);
  values.cache_trust = integer_variable("RTK_CACHE_TRUST", 0, 0, 1) == 1;
  values.tuning_file = absolute(variable("RTK_TUNING_FILE"));
  values.bundle = absolute(variable("RTK_BUNDLE"));
  values.num_threads = static_cast<int>(integer_variable("RTK_NUM_THREADS", usable_cores(), 1, max_threads));
  values.background_compile = integer_variable("RTK_BACKGROUND_COMPILE", 1, 0, 1) == 1;
  if (const std::string level = lowercase(variable("RTK_LOG")); !level.empty()) {
    constexpr std::string_view levels[] = {"debug", "info", "warn", "error", "off"};
    values.log_level = static_cast<LogLevel>(RT_LOG_DEBUG + index_of("RTK_LOG level", level, levels));
  }
  values.cuda_driver_path = variable("RTK_CUDA_DRIVER_PATH");
  values.nvrtc_path = variable("RTK_NVRTC_PATH");
  values.hip_runtime_path = variable("RTK_HIP_RUNTIME_PATH");
  values.hiprtc_path = variable("RTK_HIPRTC_PATH");
  values.nccl_path = variable("RTK_NCCL_PATH");
  values.llvm_plugin_path = variable("RTK_LLVM_PLUGIN_PATH");
  return values;
}

Settings settings() {
  const NoFork no_fork;
  const std::scoped_lock lock(state().mutex);
  return state().values;
}

void edit_settings(const std::function<void(Settings&)>& edit) {
  const NoFork no_fork;
  const std::scoped_lock lock(state().mutex);
  Settings next = state().values;
  edit(next);
  if (next.cache_max_mb < 1 || next.cache_max_mb > max_cache_mb) {
    refuse("configure: cache_max_mb is ", next.cache_max_mb, "; it should be from 1 to ", max_cache_mb);
  }
  if (next.num_threads < 1 || next.num_threads > max_threads) {
    refuse("configure: num_threads is ", next.num_threads, "; it should be from 1 to ", max_threads);
  }
  if (next.log_level < LogLevel::debug || next.log_level > LogLevel::off) {
    refuse("configure: log_level is ", static_cast<int>(next.log_level), "; it should be one of RT_LOG_*");
  }
  for (std::string* path : {&next.cache_dir, &next.tuning_file, &next.bundle}) *path = absolute(*path);
  state().values = std::move(next);
  state().publish();
}

int num_threads() { return state().num_threads.load(std::memory_order_relaxed); }

bool compiles_in_background() { return state().compiles_in_background.load(std::memory_order_relaxed); }

}  // namespace rtk

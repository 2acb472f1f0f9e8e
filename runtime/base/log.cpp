#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>

#include "base/fork_gate.h"

namespace rtk {
namespace {

static_assert(RT_LOG_DEBUG == SPDLOG_LEVEL_DEBUG && RT_LOG_ERROR == SPDLOG_LEVEL_ERROR);

struct LogOutput {
  LogOutput() {
    standard_error.set_level(spdlog::level::trace);
    standard_error.set_pattern("[%H:%M:%S.%e] [%n] [%l] %v");
  }

  std::mutex mutex;
  rt_logger host = nullptr;
  void* user = nullptr;
  // Kept out of spdlog's registry, so that it shares nothing with a copy of spdlog in the host.
  spdlog::logger standard_error{"rtkernels", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

LogOutput& log_output() {
  static auto* const instance = new LogOutput;
  return *instance;
}

}  // namespace

void write_log(LogLevel level, const std::string& message) {
  const NoFork no_fork;
  if (level < settings().log_level) return;
  LogOutput& to = log_output();
  const std::scoped_lock lock(to.mutex);
  if (to.host != nullptr) {
    to.host(to.user, static_cast<int>(level), message.c_str());
  } else {
    to.standard_error.log(static_cast<spdlog::level::level_enum>(level), spdlog::string_view_t(message));
  }
}

void set_logger(rt_logger logger, void* user) {
  const NoFork no_fork;
  LogOutput& to = log_output();
  const std::scoped_lock lock(to.mutex);
  to.host = logger;
  to.user = user;
}

}  // namespace rtk

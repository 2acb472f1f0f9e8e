// Logging, through spdlog or the host's own logger. By default it passes on warnings and errors.
#pragma once

#include <string>

#include "base/settings.h"
#include "base/text.h"

namespace rtk {

void write_log(LogLevel level, const std::string& message);

template <typename... Parts>
void log(LogLevel level, const Parts&... parts) {
  write_log(level, cat(parts...));
}

/// Null goes back to stderr.
void set_logger(rt_logger logger, void* user);

}  // namespace rtk

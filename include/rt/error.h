// The library's one exception type.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "rt/rtkernels_c.h"

namespace rt {

enum class ErrorKind : std::int32_t {
  invalid_argument = RT_INVALID_ARGUMENT,
  unavailable = RT_UNAVAILABLE,
  compile = RT_COMPILE_ERROR,
  device = RT_DEVICE_ERROR,
  io = RT_IO_ERROR,
  out_of_memory = RT_OUT_OF_MEMORY,
  internal = RT_INTERNAL_ERROR,
  frozen = RT_FROZEN,
  cancelled = RT_CANCELLED,
  timeout = RT_TIMEOUT,
};

/// Its message names the op, the argument, the value, and what would be accepted.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

namespace detail {

inline void check(rt_status status) {
  if (status != RT_OK) throw Error(static_cast<ErrorKind>(status), rt_last_error());
}

}  // namespace detail
}  // namespace rt

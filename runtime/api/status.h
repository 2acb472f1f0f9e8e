// The wall against exceptions that every C entry point stands behind.
#pragma once

#include "rt/c/base.h"

namespace rtk {

/// Keeps the message of the exception in flight for rt_last_error, and returns its status.
rt_status report_exception() noexcept;

template <typename Body>
rt_status guarded(const Body& body) noexcept {
  try {
    body();
    return RT_OK;
  } catch (...) {
    return report_exception();
  }
}

}  // namespace rtk

// A GPU backend's executors, each made on first use.
#pragma once

#include <array>

#include "base/once.h"
#include "base/text.h"
#include "core/backend.h"

namespace rtk {

class Executors {
 public:
  /// `make` returns a std::unique_ptr to the executor.
  template <typename Make>
  Executor& get(Backend& backend, int index, const Make& make) {
    const bool in_range = index >= 0 && index < max_devices;
    if (Executor* const ready = in_range ? executors_[index].peek() : nullptr) return *ready;
    if (const int count = backend.device_count(); !in_range || index >= count) {
      fail(ErrorKind::unavailable, "there is no device ", backend.name(), ':', index, "; the last is ", backend.name(),
           ':', count - 1);
    }
    return executors_[index].get(make);
  }

 private:
  std::array<Once<Executor>, max_devices> executors_;
};

}  // namespace rtk

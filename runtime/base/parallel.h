// Slow start-up work, such as compiling, spread over threads that live only as long as it does.
#pragma once

#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

#include "base/settings.h"

namespace rtk {

/// Calls `finish(i)` for each i in order on this thread, while other threads run ahead calling `prepare(i)`.
/// `prepare` only saves time: `finish` must do what it has not, and so meets any error that it met.
template <typename Prepare, typename Finish>
void run_ahead(std::size_t count, const Prepare& prepare, const Finish& finish) {
  std::atomic<std::size_t> next = 0;
  const auto prepare_one = [&] {
    const std::size_t index = next++;
    try {
      if (index < count) prepare(index);
    } catch (const std::exception&) {
      next = count;
    }
    return index < count;
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min<std::size_t>(num_threads(), count)) {
      helpers.emplace_back([&](const std::stop_token& stop) {
        while (!stop.stop_requested() && prepare_one()) {
        }
      });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  for (std::size_t index = 0; index < count; ++index) {
    prepare_one();
    finish(index);
  }
}

}  // namespace rtk

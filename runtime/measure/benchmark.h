// Running one problem on random data, to check it and to time it beside a plain copy.
#pragma once

#include "engine/engine.h"

namespace rtk {

struct Benchmark {
  double ready_ms = 0;  // Until its kernel was loaded, or its communicator made.
  u64 compiled = 0;     // Kernels, in that time.
  std::string config{};
  bool checked = false;
  std::optional<std::string> mismatch{};  // The first difference from the reference.
  double us = 0;
  double copy_us = 0;  // See Timer::ceiling.
  i64 bytes = 0;
};

/// The problem is closed and not empty. A collective's ranks are threads, and streams of the one device.
Benchmark benchmark(Engine& engine, const Problem& problem, Executor& executor, const Op& baseline, bool check);

}  // namespace rtk

// NVTX ranges, so that a compile or a search shows on a profiler's timeline.
#pragma once

#include <string>

namespace rtk {

/// Does nothing unless the process runs under a profiler, and the build had NVTX's header.
class TraceRange {
 public:
  explicit TraceRange(const std::string& name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace rtk

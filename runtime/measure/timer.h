// Timing kernels on random data in buffers of our own, with a cold cache.
#pragma once

#include <vector>

#include "engine/engine.h"

namespace rtk {

double median(std::vector<double> values);

/// Holds enough copies of a problem's tensors that going round them empties the last-level cache. It needs the
/// executor's context entered for as long as it lives.
class Timer {
 public:
  Timer(Engine& engine, Executor& executor, const Problem& closed);

  /// Microseconds for one call, `repeats` times over.
  std::vector<double> time(const Kernel& kernel, int repeats, const Launch& options = {});

  /// The same, where a repeat has at most `most_calls` calls. Each repeat goes on round the copies from the last.
  std::vector<double> time_briefly(const Kernel& kernel, int repeats, i64 most_calls);

  /// What a call must read and write, at the least.
  i64 bytes() const { return bytes_; }

  /// The time of the platform's memcpy or of the plain kernel `baseline`, whichever is faster, moving as many bytes.
  /// For an op that updates its output it is that of a contiguous add. This overwrites the inputs.
  double ceiling(const Op& baseline, u64 context, int repeats);

 private:
  i64 allocate_sets(i64 wanted);

  std::vector<double> time_each(const std::function<void(std::size_t set)>& call, int repeats,
                                i64 most_calls = INT64_MAX);

  Engine& engine_;
  Executor& executor_;
  std::unique_ptr<Harness> harness_;
  std::vector<Call> sets_;
  std::size_t next_set_ = 0;
  u8* memory_ = nullptr;
  i64 set_bytes_ = 0;
  i64 bytes_ = 0;
  bool updates_ = false;
};

}  // namespace rtk

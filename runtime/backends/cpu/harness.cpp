#include "backends/cpu/harness.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/thread_pool.h"
#include "base/settings.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr i64 alignment = 256;
constexpr i64 least_share = 256 << 10;

class CpuHarness final : public Harness {
 public:
  void* stream() override { return nullptr; }

  void* allocate(i64 bytes) override {
    void* const memory = std::aligned_alloc(alignment, round_up(bytes + 1, alignment));
    if (memory == nullptr) fail(ErrorKind::out_of_memory, "cannot allocate ", bytes, " bytes");
    return allocations_.emplace_back(memory, &std::free).get();
  }

  void upload(void* to, const void* from, i64 bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void download(void* to, const void* from, i64 bytes) override { upload(to, from, bytes); }

  /// One long memcpy on each thread, so that the C library can choose its fastest way.
  void copy(void* to, const void* from, i64 bytes) override {
    struct Copy {
      char* to;
      const char* from;
      i64 bytes;
      i64 share;
    };
    const i64 share = std::max(round_up(ceil_div(bytes, num_threads()), alignment), least_share);
    const Copy whole{static_cast<char*>(to), static_cast<const char*>(from), bytes, share};
    const Task task = [](const void* params, i64 index, void* /*buffers*/) {
      const auto& copy = *static_cast<const Copy*>(params);
      const i64 at = index * copy.share;
      std::memcpy(copy.to + at, copy.from + at, std::min(copy.share, copy.bytes - at));
    };
    run_tasks(task, &whole, ceil_div(bytes, share), num_threads());
  }

  std::vector<double> time(const Action& enqueue, int repeats, const Action& /*meet*/) override {
    enqueue();
    std::vector<double> times(repeats);
    for (double& time : times) {
      const Stopwatch stopwatch;
      enqueue();
      time = stopwatch.microseconds();
    }
    return times;
  }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> allocations_;
};

}  // namespace

std::unique_ptr<Harness> make_cpu_harness() { return std::make_unique<CpuHarness>(); }

}  // namespace rtk

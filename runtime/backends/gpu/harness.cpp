#include "backends/gpu/harness.h"

#include <algorithm>

namespace rtk {
namespace {

struct Release {
  const GpuDriver* driver;
  const Entry<Handle>* destroy;

  void operator()(Handle handle) const { driver->attempt(*destroy, handle); }
};

using Owned = std::unique_ptr<void, Release>;

class GpuHarness final : public Harness {
 public:
  explicit GpuHarness(const GpuDriver& driver)
      : driver_(driver),
        relaxed_(driver),
        stream_(own(driver.destroy_stream, driver.create_stream, GpuDriver::stream_non_blocking)) {}
  GpuHarness(const GpuHarness&) = delete;
  GpuHarness& operator=(const GpuHarness&) = delete;
  ~GpuHarness() override { driver_.attempt(driver_.wait_for_stream, stream_.get()); }

  void* stream() override { return stream_.get(); }

  void* allocate(i64 bytes) override {
    return allocations_.emplace_back(own(driver_.free, driver_.allocate, std::max<i64>(bytes, 1))).get();
  }

  void upload(void* to, const void* from, i64 bytes) override {
    if (bytes > 0) driver_.upload(to, from, bytes, stream());
    driver_.wait_for_stream(stream());
  }

  void download(void* to, const void* from, i64 bytes) override {
    // Waiting inside a copy to pageable memory would hold a lock that other ranks need for their launches.
    driver_.wait_for_stream(stream());
    if (bytes > 0) driver_.download(to, from, bytes, stream());
    driver_.wait_for_stream(stream());
  }

  void copy(void* to, const void* from, i64 bytes) override { driver_.copy(to, from, bytes, stream()); }

  std::vector<double> time(const Action& enqueue, int repeats, const Action& meet) override {
    const Owned graph = capture(enqueue);
    const Owned instance = own(driver_.destroy_graph_instance, driver_.instantiate_graph, graph.get(), 0);
    std::vector<Owned> events;
    events.reserve(repeats + 1);
    for (int i = 0; i <= repeats; ++i) events.push_back(own(driver_.destroy_event, driver_.create_event, 0));
    driver_.upload_graph(instance.get(), stream());
    driver_.wait_for_stream(stream());
    meet();
    // The first replay is not timed. It keeps the device busy while the rest are queued.
    for (const Owned& event : events) {
      driver_.launch_graph(instance.get(), stream());
      driver_.record_event(event.get(), stream());
    }
    driver_.wait_for_stream(stream());
    meet();

    std::vector<double> times;
    for (int i = 0; i < repeats; ++i) {
      float milliseconds = 0;
      driver_.elapsed_ms(&milliseconds, events[i].get(), events[i + 1].get());
      times.push_back(1e3 * milliseconds);
    }
    return times;
  }

 private:
  /// Calls `create(&handle, arguments...)`, and hands the result to `destroy` in the end.
  template <typename Create, typename... Arguments>
  Owned own(const Entry<Handle>& destroy, const Create& create, Arguments... arguments) const {
    Handle handle = nullptr;
    create(&handle, arguments...);
    return {handle, {&driver_, &destroy}};
  }

  Owned capture(const std::function<void()>& enqueue) {
    Handle graph = nullptr;
    driver_.begin_capture(stream(), GpuDriver::capture_relaxed);
    try {
      enqueue();
    } catch (...) {
      if (driver_.attempt(driver_.end_capture, stream(), &graph) == 0) driver_.attempt(driver_.destroy_graph, graph);
      throw;
    }
    driver_.end_capture(stream(), &graph);
    return {graph, {&driver_, &driver_.destroy_graph}};
  }

  const GpuDriver& driver_;
  RelaxedCapture relaxed_;
  Owned stream_;
  std::vector<Owned> allocations_;
};

}  // namespace

std::unique_ptr<Harness> make_gpu_harness(const GpuDriver& driver) { return std::make_unique<GpuHarness>(driver); }

}  // namespace rtk

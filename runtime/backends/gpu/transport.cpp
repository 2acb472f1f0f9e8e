#include "backends/gpu/transport.h"

#include <chrono>

namespace rtk {
namespace {

constexpr unsigned lazy_peer_access = 1;
constexpr unsigned portable_and_mapped = 3;
constexpr unsigned event_without_timing = 2;
constexpr unsigned destructor_is_not_waited_for = 1;
constexpr unsigned graph_takes_the_reference = 1;

/// When threads make the first launches on their streams at the same moment, NVIDIA's driver can queue one kernel
/// behind another, and two ranks of one GPU would then wait for each other. So they take turns; but not for ever,
/// since a launch blocks while its stream's queue is full.
std::array<std::timed_mutex, max_devices> first_launches;
constexpr std::chrono::milliseconds first_launch_patience{20};

/// Makes a destructor's call, which may come on any thread, during a capture, or at exit.
void in_the_end(Executor& executor, const GpuDriver& driver, const Entry<Handle>& call, Handle handle) noexcept {
  try {
    const ContextScope context(executor);
    const RelaxedCapture relaxed(driver);
    call(handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down, and taken the handle along.
  }
}

class GpuTransport final : public Transport {
 public:
  GpuTransport(const GpuDriver& driver, Executor& executor, PeerAccess access)
      : driver_(driver), executor_(executor), access_(std::move(access)) {
    for (Latest& latest : latest_) {
      Handle event = nullptr;
      driver.create_event(&event, event_without_timing);
      latest.event = own(event, driver.destroy_event);
    }
  }

  GpuId gpu() override {
    GpuId address{};
    driver_.bus_address(address.data(), address.size() - 1, executor_.device().index);
    return address;
  }

  /// The protocol's stores and polls are atomics at system scope, which two GPUs honour only with native atomics.
  bool check_link(const GpuId& peer) override {
    int device = 0;
    if (driver_.attempt(driver_.device_at, &device, peer.data()) != 0) return false;
    if (!driver_.has_native_atomics(executor_.device().index, device)) {
      fail(ErrorKind::unavailable, executor_.device(), " has no native atomics to ",
           Device{executor_.device().kind, device});
    }
    if (access_.check_link) access_.check_link(device);
    return true;
  }

  SharedMemory allocate(i64 bytes) override { return own(access_.allocate(bytes), driver_.free); }

  Ticket share(void* memory) override {
    Ticket ticket{};
    driver_.share_memory(&ticket, memory);
    return ticket;
  }

  SharedMemory open(const Ticket& ticket, i64 /*bytes*/) override {
    void* memory = nullptr;
    driver_.open_memory(&memory, ticket, lazy_peer_access);
    return own(memory, driver_.close_memory);
  }

  u64 context() override { return access_.context; }

  void reach(u64 peer_context) override {
    if (peer_context != access_.context) access_.enable(peer_context);
  }

  SharedMemory allocate_on_host(i64 bytes) override {
    void* memory = nullptr;
    driver_.allocate_host(&memory, bytes, portable_and_mapped);
    return own(memory, driver_.free_host);
  }

  void fill(void* memory, u32 word, i64 bytes) override {
    const std::unique_ptr<Harness> harness = executor_.harness();
    driver_.fill_words(memory, word, bytes / sizeof(word), harness->stream());
    driver_.wait_for_stream(harness->stream());
  }

  void raise_flag(u32* flag, void* stream) override { driver_.fill_words(flag, 1, 1, stream); }

  void wait_until_idle() override { driver_.wait_for_device(); }

  /// The stream of the previous launch may be gone by now, so each launch leaves an event behind.
  Turn begin(void* stream) override {
    int status = 0;
    unsigned long long capture = 0;
    driver_.capture_info(stream, &status, &capture, nullptr, nullptr, nullptr);
    capturing_ = status == GpuDriver::capture_active;
    stream_id_ = capturing_ ? address_of(stream) : access_.stream_id(stream);
    Latest& latest = latest_[capturing_ ? 1 : 0];
    if (!capturing_) capture = 0;
    latest.recorded &= latest.capture == capture;
    latest.capture = capture;
    const bool same_stream =
        latest.recorded && latest.stream_id == stream_id_ && address_of(stream) != per_thread_stream;
    if (latest.recorded && !same_stream) driver_.wait_for_event(stream, latest.event.get(), 0);
    if (capturing_ || same_stream) return {capturing_, {}};
    return {false, {first_launches.at(executor_.device().index), first_launch_patience}};
  }

  void end(void* stream) override {
    Latest& latest = latest_[capturing_ ? 1 : 0];
    driver_.record_event(latest.event.get(), stream);
    latest.stream_id = stream_id_;
    latest.recorded = true;
  }

  void share_with_graph(void* stream, const std::shared_ptr<void>& owner) override {
    if (latest_[1].recorded) return;  // One copy is enough for a capture, and each would slow its replays.
    int status = 0;
    Handle graph = nullptr, object = nullptr;
    driver_.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr);
    auto copy = std::make_unique<std::shared_ptr<void>>(owner);
    const auto drop = [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
    driver_.create_user_object(&object, copy.get(), drop, 1, destructor_is_not_waited_for);
    std::ignore = copy.release();
    driver_.retain_user_object(graph, object, 1, graph_takes_the_reference);
  }

  void finish() noexcept override {
    if (latest_[0].recorded) in_the_end(executor_, driver_, driver_.wait_on_host, latest_[0].event.get());
  }

 private:
  static constexpr std::uintptr_t per_thread_stream = 2;  // One handle for a different stream on each thread.

  struct Latest {
    SharedMemory event;
    u64 stream_id = 0;
    u64 capture = 0;
    bool recorded = false;
  };

  SharedMemory own(void* handle, const Entry<void*>& release) {
    return {handle, [&executor = executor_, &driver = driver_, &release](void* owned) {
              in_the_end(executor, driver, release, owned);
            }};
  }

  const GpuDriver& driver_;
  Executor& executor_;
  PeerAccess access_;
  std::array<Latest, 2> latest_;  // Outside captures, and within one.
  bool capturing_ = false;        // These two are of the launch that has begun.
  u64 stream_id_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_gpu_transport(const GpuDriver& driver, Executor& executor, PeerAccess access) {
  return std::make_unique<GpuTransport>(driver, executor, std::move(access));
}

}  // namespace rtk

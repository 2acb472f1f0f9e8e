// AMD devices, through the HIP runtime. HIP has one context for each device, so a device's index stands for it.
#include "backends/backends.h"
#include "backends/gpu/executors.h"
#include "backends/gpu/harness.h"
#include "backends/gpu/transport.h"
#include "backends/hip/compiler.h"

namespace rtk {
namespace {

Target target_of(const HipRuntime& runtime, int index) {
  HipDeviceProperties properties{};
  runtime.properties(&properties, index);
  Target target = hip_target(properties.arch.data());
  target.model = runtime.model(index);
  target.multiprocessors = runtime.attribute(HipRuntime::attribute_multiprocessors, index);
  target.shared_bytes = std::min(target.shared_bytes, runtime.attribute(HipRuntime::attribute_shared_bytes, index));
  return target;
}

class HipExecutor final : public Executor {
 public:
  HipExecutor(const HipRuntime& runtime, Compiler& compiler, int index)
      : runtime_(runtime), compiler_(compiler), index_(index), target_(target_of(runtime, index)) {}

  Device device() const override { return Device::hip(index_); }
  const Target& target() const override { return target_; }
  Compiler& compiler() override { return compiler_; }

  Context enter() override {
    int current = -1;
    runtime_.get_device(&current);
    if (current == index_) return {};
    runtime_.set_device(index_);
    return {.to_restore = current};
  }

  void leave(const Context& context) noexcept override {
    if (context.to_restore >= 0) runtime_.attempt(runtime_.set_device, context.to_restore);
  }

  Function load(const std::string& binary, const Instance& instance) override {
    const RelaxedCapture relaxed(runtime_);
    Function function{runtime_.load_function(binary, instance.name)};
    function.static_shared_bytes = std::max(code_object_number(binary, ".group_segment_fixed_size"), 0);
    runtime_.find_occupancy(function, instance.block.threads, target_.wave_size,
                            std::min(instance.block.shared_bytes, target_.shared_bytes - function.static_shared_bytes));
    return function;
  }

  void* map_page(void* page, std::size_t bytes) override { return runtime_.map_page(page, bytes); }
  bool is_capturing(void* stream) override { return runtime_.is_capturing(stream); }

  void launch(const Function& function, const Plan& plan, const Launch& options) override {
    std::size_t size = plan.params_size();
    std::array extra{HipRuntime::launch_buffer, address_of(plan.params()), HipRuntime::launch_buffer_size,
                     address_of(&size), HipRuntime::launch_end};
    runtime_.launch(function.handle, plan.blocks, 1, 1, plan.block.threads, 1, 1, plan.block.shared_bytes,
                    options.stream, nullptr, reinterpret_cast<void**>(extra.data()));
  }

  std::unique_ptr<Harness> harness() override { return make_gpu_harness(runtime_); }

  std::unique_ptr<Transport> transport() override {
    const auto enable = [this](u64 peer) {
      const int status = runtime_.attempt(runtime_.enable_peer, static_cast<int>(peer), 0);
      if (status != 0 && status != GpuDriver::status_peer_already_enabled)
        runtime_.fail_in("hipDeviceEnablePeerAccess", status);
    };
    // With ordinary memory, a peer's writes are seen only between kernels.
    const auto allocate = [this](i64 bytes) {
      void* memory = nullptr;
      runtime_.allocate_with_flags(&memory, bytes, HipRuntime::memory_uncached);
      return memory;
    };
    // On gfx12 a request for uncached memory can succeed and give cached memory, where a poll would never see what a
    // peer wrote over PCIe.
    const auto check_link = [this](int peer) {
      if (!target_.arch.starts_with("gfx12")) return;
      u32 type = 0;
      u32 hops = 0;
      runtime_.link_type(index_, peer, &type, &hops);
      if (type != HipRuntime::link_xgmi)
        fail(ErrorKind::unavailable, device(), " is a ", target_.arch, ", whose memory is not uncached over PCIe");
    };
    return make_gpu_transport(runtime_, *this, {static_cast<u64>(index_), enable, allocate, address_of, check_link});
  }

 private:
  const HipRuntime& runtime_;
  Compiler& compiler_;
  int index_;
  Target target_;
};

class HipBackend final : public Backend {
 public:
  std::string_view name() const override { return "hip"; }
  Compiler& compiler() override { return compiler_; }
  bool owns(std::string_view arch) const override { return arch.starts_with("gfx"); }
  Target target(std::string_view arch) override { return hip_target(arch); }
  int device_count() override { return runtime_.get().count_devices(); }

  Executor& executor(int index) override {
    return executors_.get(*this, index,
                          [&] { return std::make_unique<HipExecutor>(runtime_.get(), compiler_, index); });
  }

 private:
  Once<HipRuntime> runtime_;
  HipCompiler compiler_;
  Executors executors_;
};

}  // namespace

std::unique_ptr<Backend> make_hip_backend() { return std::make_unique<HipBackend>(); }

}  // namespace rtk

// NVIDIA devices, through the driver API, in whichever context the caller works in.
#include <atomic>

#include "backends/backends.h"
#include "backends/cuda/compiler.h"
#include "backends/cuda/driver.h"
#include "backends/gpu/executors.h"
#include "backends/gpu/harness.h"
#include "backends/gpu/transport.h"

namespace rtk {
namespace {

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const CudaDriver& driver, Compiler& compiler, int index)
      : driver_(driver),
        compiler_(compiler),
        index_(index),
        target_(cuda_target(cat("sm_", driver.attribute(CudaDriver::attribute_major, index),
                                driver.attribute(CudaDriver::attribute_minor, index)))) {
    target_.model = driver.model(index);
    target_.multiprocessors = driver.attribute(CudaDriver::attribute_multiprocessors, index);
    target_.shared_bytes = std::min(target_.shared_bytes, driver.attribute(CudaDriver::attribute_shared_bytes, index));
  }

  Device device() const override { return Device::cuda(index_); }
  const Target& target() const override { return target_; }
  Compiler& compiler() override { return compiler_; }

  Context enter() override {
    unsigned long long id = 0;
    // Asking for the id of no context would do, but compute-sanitizer reports every call that fails.
    Handle current = nullptr;
    if (driver_.current_context.unchecked(&current) == 0 && current != nullptr &&
        driver_.context_id.unchecked(current, &id) == 0) {
      if (id == last_context_.load(std::memory_order_relaxed)) return {id};
      if (int device = -1; driver_.context_device.unchecked(&device) == 0 && device == index_) {
        last_context_.store(id, std::memory_order_relaxed);
        return {id};
      }
    }
    // Retaining the primary context is also what brings it back after a device reset.
    Handle primary = primary_.load(std::memory_order_acquire);
    if (primary == nullptr || driver_.context_id.unchecked(primary, &id) != 0) {
      const RelaxedCapture relaxed(driver_);
      driver_.retain_primary_context(&primary, index_);
      driver_.context_id(primary, &id);
      primary_.store(primary, std::memory_order_release);
    }
    driver_.push_context(primary);
    return {id, 0};
  }

  void leave(const Context& context) noexcept override {
    if (Handle popped = nullptr; context.to_restore >= 0) driver_.pop_context.unchecked(&popped);
  }

  Function load(const std::string& binary, const Instance& instance) override {
    const RelaxedCapture relaxed(driver_);
    const BlockShape& block = instance.block;
    Function function{driver_.load_function(binary, instance.name)};
    driver_.function_attribute(&function.static_shared_bytes, CudaDriver::function_static_shared_bytes,
                               function.handle);
    const int dynamic_bytes = std::min(block.shared_bytes, target_.shared_bytes - function.static_shared_bytes);
    driver_.set_function_attribute(function.handle, CudaDriver::function_shared_bytes, dynamic_bytes);
    // This also makes a driver that loads lazily finish now, rather than in the first launch.
    driver_.find_occupancy(function, block.threads, target_.wave_size, dynamic_bytes);
    if (block.cluster > 1) {
      const CudaLaunchConfig one_cluster{{static_cast<unsigned>(block.cluster), 1, 1},
                                         {static_cast<unsigned>(block.threads), 1, 1},
                                         static_cast<unsigned>(dynamic_bytes)};
      driver_.largest_cluster(&function.max_cluster, function.handle, &one_cluster);
    }
    return function;
  }

  void* map_page(void* page, std::size_t bytes) override { return driver_.map_page(page, bytes); }
  bool is_capturing(void* stream) override { return driver_.is_capturing(stream); }

  void launch(const Function& function, const Plan& plan, const Launch& options) override {
    for (const auto& [place, fields] : plan.descriptors()) {
      if (const int status = driver_.try_encode(fields, place); status != 0)
        driver_.fail_in("cuTensorMapEncodeTiled", status);
    }
    const BlockShape& block = plan.block;
    std::array<CudaLaunchAttribute, 2> attributes;  // NOLINT(*-member-init): only the first `count` are read.
    unsigned count = 0;
    if (plan.starts_early() && target_.has_pdl)
      attributes[count++] = {CudaLaunchAttribute::programmatic_serialization, {1}};
    if (block.cluster > 1) {
      attributes[count++] = {CudaLaunchAttribute::cluster_dimension, {static_cast<unsigned>(block.cluster), 1, 1}};
    }
    const CudaLaunchConfig config{{static_cast<unsigned>(plan.blocks), 1, 1},
                                  {static_cast<unsigned>(block.threads), 1, 1},
                                  static_cast<unsigned>(block.shared_bytes),
                                  options.stream,
                                  attributes.data(),
                                  count};
    bool starts_next_early = plan.starts_next_early() && target_.has_pdl;
    std::array<void*, 2> arguments{const_cast<void*>(plan.params()), &starts_next_early};
    driver_.launch(&config, function.handle, arguments.data(), nullptr);
  }

  std::unique_ptr<Harness> harness() override { return make_gpu_harness(driver_); }

  std::unique_ptr<Transport> transport() override {
    Handle context = nullptr;
    driver_.current_context(&context);
    const auto enable = [this](u64 peer) {
      const int status = driver_.enable_peer.unchecked(std::bit_cast<Handle>(peer), 0);
      if (status != 0 && status != GpuDriver::status_peer_already_enabled)
        driver_.fail_in("cuCtxEnablePeerAccess", status);
    };
    const auto allocate = [this](i64 bytes) {
      void* memory = nullptr;
      driver_.allocate(&memory, bytes);
      return memory;
    };
    const auto stream_id = [this](void* stream) {
      unsigned long long id = 0;
      driver_.stream_id(stream, &id);
      return id;
    };
    return make_gpu_transport(driver_, *this, {address_of(context), enable, allocate, stream_id});
  }

 private:
  const CudaDriver& driver_;
  Compiler& compiler_;
  int index_;
  Target target_;
  std::atomic<u64> last_context_ = UINT64_MAX;  // One that is known to be on this device.
  std::atomic<Handle> primary_ = nullptr;
};

class CudaBackend final : public Backend {
 public:
  std::string_view name() const override { return "cuda"; }
  Compiler& compiler() override { return compiler_; }
  bool owns(std::string_view arch) const override { return arch.starts_with("sm_"); }
  Target target(std::string_view arch) override { return cuda_target(arch); }

  int device_count() override {
    const CudaDriver& driver = driver_.get();
    const int count = driver.count_devices();
    int version = 0;
    driver.driver_version(&version);
    compiler_.expect_driver(version / 1000);
    return count;
  }

  Executor& executor(int index) override {
    return executors_.get(*this, index,
                          [&] { return std::make_unique<CudaExecutor>(driver_.get(), compiler_, index); });
  }

 private:
  Once<CudaDriver> driver_;
  CudaCompiler compiler_;
  Executors executors_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend() { return std::make_unique<CudaBackend>(); }

}  // namespace rtk

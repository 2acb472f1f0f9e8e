// What the examples need from a host program: memory and streams. A real one has its own, from the CUDA runtime or a
// framework. Here the driver is opened at run time, so that the examples build with no toolkit and also run on the CPU.
#pragma once

#include <dlfcn.h>
#include <rt/rtkernels.h>

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace example {

template <typename... Arguments>
void cuda(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) != 0)
    throw std::runtime_error(std::string(name) + " failed");
}

/// The first NVIDIA GPU, made current on this thread, or else the CPU.
inline rt::Device open_device() {
  if (rt::Device::best().kind != rt::DeviceKind::cuda) return rt::Device::cpu();
  void* context = nullptr;
  cuda("cuDevicePrimaryCtxRetain", &context, 0);
  cuda("cuCtxSetCurrent", context);
  return rt::Device::cuda();
}

inline bool is_gpu(rt::Device device) { return device.kind != rt::DeviceKind::cpu; }

inline void* make_stream(rt::Device device) {
  void* stream = nullptr;
  if (is_gpu(device)) cuda("cuStreamCreate", &stream, 1U);
  return stream;
}

inline void wait(rt::Device device, void* stream = nullptr) {
  if (is_gpu(device)) cuda("cuStreamSynchronize", stream);
}

/// Elements that both the host and the device can reach.
template <typename T>
class Array {
 public:
  Array(rt::Device device, std::int64_t count) : device_(device) {
    const auto bytes = static_cast<std::size_t>(count) * sizeof(T);
    constexpr unsigned reachable_everywhere = 3;
    if (is_gpu(device)) cuda("cuMemHostAlloc", &data_, bytes, reachable_everywhere);
    if (!is_gpu(device)) data_ = static_cast<T*>(std::calloc(1, bytes));
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    if (!is_gpu(device_)) std::free(data_);  // A GPU's goes with the process.
  }

  T& operator[](std::int64_t at) const { return data_[at]; }
  T* data() const { return data_; }
  rt::Tensor as(rt::DType dtype, const rt::Dims& shape) const { return {data_, dtype, shape, device_}; }

 private:
  rt::Device device_;
  T* data_ = nullptr;
};

/// Rounds towards zero, which will do for making inputs.
inline std::uint16_t to_bf16(float value) {
  return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16);
}
inline float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

/// Runs an example's body, and turns what it throws or returns into an exit status.
template <typename Body>
int run(const Body& body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace example

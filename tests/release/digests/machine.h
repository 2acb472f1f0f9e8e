// Memory and streams on any device, from the vendor's own library and not from the one under test.
#pragma once

#include <dlfcn.h>
#include <rt/rtkernels.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>

namespace digests {

class Machine {
 public:
  explicit Machine(rt::Device where) : device(where) {}

  /// Makes the device current on the calling thread.
  void enter() const {
    if (device.kind == rt::DeviceKind::hip) call("", "hipSetDevice", device.index);
    if (device.kind != rt::DeviceKind::cuda) return;
    void* context = nullptr;
    call("cuDevicePrimaryCtxRetain", "", &context, device.index);
    call("cuCtxSetCurrent", "", context);
  }

  /// A copy of `bytes` on the device, which every stream can see on return.
  std::shared_ptr<void> upload(std::span<const std::byte> bytes) const {
    if (!is_gpu()) return {std::memcpy(std::malloc(bytes.size()), bytes.data(), bytes.size()), std::free};
    void* memory = nullptr;
    call("cuMemAlloc_v2", "hipMalloc", &memory, bytes.size());
    call("cuMemcpyHtoD_v2", "hipMemcpyHtoD", memory, bytes.data(), bytes.size());
    call("cuCtxSynchronize", "hipDeviceSynchronize");
    return {memory, find<void*>("cuMemFree_v2", "hipFree")};
  }

  void download(std::span<std::byte> bytes, const void* memory) const {
    if (!is_gpu()) std::memcpy(bytes.data(), memory, bytes.size());
    if (is_gpu()) call("cuMemcpyDtoH_v2", "hipMemcpyDtoH", bytes.data(), memory, bytes.size());
  }

  std::shared_ptr<void> make_stream() const {
    if (!is_gpu()) return nullptr;
    constexpr unsigned non_blocking = 1;
    void* stream = nullptr;
    call("cuStreamCreate", "hipStreamCreateWithFlags", &stream, non_blocking);
    return {stream, find<void*>("cuStreamDestroy_v2", "hipStreamDestroy")};
  }

  void wait(void* stream) const {
    if (is_gpu()) call("cuStreamSynchronize", "hipStreamSynchronize", stream);
  }

  rt::Device device;

 private:
  template <typename... Arguments>
  using Function = int (*)(Arguments...);

  bool is_gpu() const { return device.kind != rt::DeviceKind::cpu; }

  /// The library has loaded the vendor's by the time that it lists a device, so the SONAME finds that same one.
  template <typename... Arguments>
  Function<Arguments...> find(const char* cuda, const char* hip) const {
    const bool is_cuda = device.kind == rt::DeviceKind::cuda;
    for (const char* soname : {"libcuda.so.1", "libamdhip64.so.7", "libamdhip64.so.6"}) {
      void* const library = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);
      if (void* const function = library != nullptr ? dlsym(library, is_cuda ? cuda : hip) : nullptr)
        return reinterpret_cast<Function<Arguments...>>(function);
    }
    throw std::runtime_error(std::string("no loaded driver has ") + (is_cuda ? cuda : hip));
  }

  template <typename... Arguments>
  void call(const char* cuda, const char* hip, Arguments... arguments) const {
    if (const int status = find<Arguments...>(cuda, hip)(arguments...); status != 0)
      throw std::runtime_error(std::string(device.kind == rt::DeviceKind::cuda ? cuda : hip) + " returned " +
                               std::to_string(status));
  }
};

}  // namespace digests

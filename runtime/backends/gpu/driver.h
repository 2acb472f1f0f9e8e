// The calls that the CUDA driver and the HIP runtime have in common. They differ only in name. Every handle is a
// pointer, and every enum an int.
#pragma once

#include <cstddef>
#include <type_traits>

#include "base/entry.h"
#include "core/kernel.h"
#include "core/transport.h"

namespace rtk {

using Handle = void*;

class GpuDriver : public Vendor {
  bool is_cuda_;
  const char* either(const char* cuda, const char* hip) const { return is_cuda_ ? cuda : hip; }

 public:
  static constexpr int status_out_of_memory = 2;
  static constexpr int status_peer_already_enabled = 704;
  static constexpr unsigned stream_non_blocking = 1;
  static constexpr int capture_active = 1;
  static constexpr int capture_relaxed = 2;
  static constexpr int cuda_link_native_atomics = 3;
  static constexpr int hip_link_native_atomics = 2;

  GpuDriver(const SharedLibrary::Search& search, DeviceKind kind)
      : Vendor(search), is_cuda_(kind == DeviceKind::cuda) {}

  Entry<unsigned> init{this, either("cuInit", "hipInit")};
  Entry<int*> driver_version{this, either("cuDriverGetVersion", "hipDriverGetVersion")};
  Entry<int*> device_count{this, either("cuDeviceGetCount", "hipGetDeviceCount")};
  Entry<char*, int, int> device_name{this, either("cuDeviceGetName", "hipDeviceGetName")};
  Entry<int*, int, int> device_attribute{this, either("cuDeviceGetAttribute", "hipDeviceGetAttribute")};

  Entry<Handle*, const void*> load_module{this, either("cuModuleLoadData", "hipModuleLoadData")};
  Entry<Handle*, Handle, const char*> get_function{this, either("cuModuleGetFunction", "hipModuleGetFunction")};
  Entry<int*, Handle, int, std::size_t> occupancy{this, either("cuOccupancyMaxActiveBlocksPerMultiprocessor",
                                                               "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor")};

  Entry<void**, std::size_t> allocate{this, either("cuMemAlloc_v2", "hipMalloc")};
  Entry<void*, std::size_t, unsigned> register_host{this, either("cuMemHostRegister_v2", "hipHostRegister")};
  Entry<void**, void*, unsigned> address_on_device{this,
                                                   either("cuMemHostGetDevicePointer_v2", "hipHostGetDevicePointer")};
  Entry<void*> free{this, either("cuMemFree_v2", "hipFree")};
  Entry<void*, const void*, std::size_t, Handle> upload{this, either("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync")};
  Entry<void*, const void*, std::size_t, Handle> download{this, either("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync")};
  Entry<void*, const void*, std::size_t, Handle> copy{this, either("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync")};

  Entry<Handle*, unsigned> create_stream{this, either("cuStreamCreate", "hipStreamCreateWithFlags")};
  Entry<Handle> destroy_stream{this, either("cuStreamDestroy_v2", "hipStreamDestroy")};
  Entry<Handle> wait_for_stream{this, either("cuStreamSynchronize", "hipStreamSynchronize")};

  Entry<Handle*, unsigned> create_event{this, either("cuEventCreate", "hipEventCreateWithFlags")};
  Entry<Handle> destroy_event{this, either("cuEventDestroy_v2", "hipEventDestroy")};
  Entry<Handle, Handle> record_event{this, either("cuEventRecord", "hipEventRecord")};
  Entry<float*, Handle, Handle> elapsed_ms{this, either("cuEventElapsedTime", "hipEventElapsedTime")};

  Entry<Handle, int> begin_capture{this, either("cuStreamBeginCapture_v2", "hipStreamBeginCapture")};
  Entry<Handle, Handle*> end_capture{this, either("cuStreamEndCapture", "hipStreamEndCapture")};
  Entry<int*> exchange_capture_mode{this,
                                    either("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode")};
  Entry<Handle*, Handle, unsigned long long> instantiate_graph{
      this, either("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags")};
  Entry<Handle, Handle> launch_graph{this, either("cuGraphLaunch", "hipGraphLaunch")};
  Entry<Handle> destroy_graph{this, either("cuGraphDestroy", "hipGraphDestroy")};
  Entry<Handle> destroy_graph_instance{this, either("cuGraphExecDestroy", "hipGraphExecDestroy")};

  Entry<Handle, Handle> upload_graph{this, either("cuGraphUpload", "hipGraphUpload")};

  // For communicators.
  Entry<char*, int, int> bus_address{this, either("cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId")};
  Entry<int*, const char*> device_at{this, either("cuDeviceGetByPCIBusId", "hipDeviceGetByPCIBusId")};
  Entry<int*, int, int, int> link_attribute{this, either("cuDeviceGetP2PAttribute", "hipDeviceGetP2PAttribute")};
  Entry<Handle> wait_on_host{this, either("cuEventSynchronize", "hipEventSynchronize")};
  Entry<Transport::Ticket*, void*> share_memory{this, either("cuIpcGetMemHandle", "hipIpcGetMemHandle")};
  Entry<void**, Transport::Ticket, unsigned> open_memory{this, either("cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle")};
  Entry<void*> close_memory{this, either("cuIpcCloseMemHandle", "hipIpcCloseMemHandle")};
  Entry<void**, std::size_t, unsigned> allocate_host{this, either("cuMemHostAlloc", "hipHostMalloc")};
  Entry<void*> free_host{this, either("cuMemFreeHost", "hipHostFree")};
  Entry<void*, unsigned, std::size_t, Handle> fill_words{this, either("cuMemsetD32Async", "hipMemsetD32Async")};
  Entry<> wait_for_device{this, either("cuCtxSynchronize", "hipDeviceSynchronize")};
  Entry<Handle, Handle, unsigned> wait_for_event{this, either("cuStreamWaitEvent", "hipStreamWaitEvent")};
  Entry<Handle, int*, unsigned long long*, Handle*, Handle**, std::size_t*> capture_info{
      this, either("cuStreamGetCaptureInfo_v2", "hipStreamGetCaptureInfo_v2")};
  Entry<Handle*, void*, void (*)(void*), unsigned, unsigned> create_user_object{
      this, either("cuUserObjectCreate", "hipUserObjectCreate")};
  Entry<Handle, Handle, unsigned, unsigned> retain_user_object{
      this, either("cuGraphRetainUserObject", "hipGraphRetainUserObject")};

  /// HIP keeps a thread's last error, from ROCm 7 on even through calls that succeed, and a framework's next check
  /// would raise it as its own. So it is cleared after every call of ours that fails.
  virtual void clear_error() const noexcept {}

  /// Makes a call that may fail, and returns its status.
  template <typename... Arguments>
  int attempt(const Entry<Arguments...>& entry, std::type_identity_t<Arguments>... arguments) const noexcept {
    const int status = entry.unchecked(arguments...);
    if (status != 0) clear_error();
    return status;
  }

  /// Whether atomics of one device are atomic on the memory of another.
  bool has_native_atomics(int device, int peer) const;

  int attribute(int which, int device) const {
    int value = 0;
    device_attribute(&value, which, device);
    return value;
  }

  std::string model(int device) const;

  /// Initialises the driver. No device is ErrorKind::unavailable.
  int count_devices() const;

  /// See Executor::map_page.
  void* map_page(void* page, std::size_t bytes) const;

  bool is_capturing(Handle stream) const {
    int status = 0;
    return attempt(capture_info, stream, &status, nullptr, nullptr, nullptr, nullptr) == 0 && status == capture_active;
  }

  /// Loads a module and finds its kernel.
  Handle load_function(const std::string& binary, const std::string& name) const;

  /// Fills in how many of the function's blocks a multiprocessor holds, at that size and at each smaller one.
  void find_occupancy(Function& function, int threads, int wave_size, int shared_bytes) const;
};

/// While one is alive, this thread's calls cannot invalidate a graph capture that it or another thread has under way.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const GpuDriver& driver) : driver_(driver) { driver.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver_.attempt(driver_.exchange_capture_mode, &mode_); }

 private:
  const GpuDriver& driver_;
  int mode_ = GpuDriver::capture_relaxed;
};

}  // namespace rtk

// The CUDA driver's calls that HIP has no twin of. The declarations follow cuda.h; a test checks them against it.
#pragma once

#include <array>

#include "backends/gpu/driver.h"
#include "core/descriptor.h"

namespace rtk {

struct CudaLaunchAttribute {
  static constexpr int cluster_dimension = 4;
  static constexpr int programmatic_serialization = 6;

  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct CudaLaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const CudaLaunchAttribute* attributes;
  unsigned attribute_count;
};

class CudaDriver final : public GpuDriver {
 public:
  static constexpr int attribute_multiprocessors = 16;
  static constexpr int attribute_major = 75;
  static constexpr int attribute_minor = 76;
  static constexpr int attribute_shared_bytes = 97;
  static constexpr int function_static_shared_bytes = 1;
  static constexpr int function_shared_bytes = 8;
  static constexpr int status_invalid_image = 200;
  static constexpr int status_no_binary = 209;

  CudaDriver();

  [[noreturn]] void fail_in(const char* name, int status) const override;

  /// As "13.0".
  std::string version() const;

  /// Returns the driver's status.
  int try_encode(const DescriptorFields& fields, void* descriptor) const;

  Entry<Handle, unsigned long long*> context_id{this, "cuCtxGetId"};
  Entry<Handle, unsigned long long*> stream_id{this, "cuStreamGetId"};
  Entry<Handle*> current_context{this, "cuCtxGetCurrent"};
  Entry<Handle, unsigned> enable_peer{this, "cuCtxEnablePeerAccess"};
  Entry<int*> context_device{this, "cuCtxGetDevice"};
  Entry<Handle> push_context{this, "cuCtxPushCurrent_v2"};
  Entry<Handle*> pop_context{this, "cuCtxPopCurrent_v2"};
  Entry<Handle*, int> retain_primary_context{this, "cuDevicePrimaryCtxRetain"};
  Entry<int*, int, Handle> function_attribute{this, "cuFuncGetAttribute"};
  Entry<int*, Handle, const CudaLaunchConfig*> largest_cluster{this, "cuOccupancyMaxPotentialClusterSize"};
  Entry<Handle, int, int> set_function_attribute{this, "cuFuncSetAttribute"};
  Entry<const CudaLaunchConfig*, Handle, void**, void**> launch{this, "cuLaunchKernelEx"};

 private:
  Entry<void*, int, u32, void*, const u64*, const u64*, const u32*, const u32*, int, int, int, int> encode_{
      this, "cuTensorMapEncodeTiled"};
  Entry<int, const char**> status_name_{this, "cuGetErrorName"};
  Entry<int, const char**> status_text_{this, "cuGetErrorString"};
};

}  // namespace rtk

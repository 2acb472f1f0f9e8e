#include "backends/cuda/driver.h"

#include "base/settings.h"

namespace rtk {

CudaDriver::CudaDriver()
    : GpuDriver({"the NVIDIA driver", "RTK_CUDA_DRIVER_PATH", settings().cuda_driver_path, {"libcuda.so.1"}},
                DeviceKind::cuda) {}

void CudaDriver::fail_in(const char* name, int status) const {
  const char* code = nullptr;
  const char* text = nullptr;
  const bool known = status_name_.unchecked(status, &code) == 0 && status_text_.unchecked(status, &text) == 0;
  const bool mismatch = status == status_invalid_image || status == status_no_binary;
  fail(status == status_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device, name,
       " failed: ", known ? cat(code, " (", text, ')') : cat("status ", status),
       mismatch ? cat("; this driver is for CUDA ", version(),
                      ", and takes no code from an NVRTC of a later major version: set RTK_NVRTC_PATH to an older one")
                : "");
}

int CudaDriver::try_encode(const DescriptorFields& fields, void* descriptor) const {
  constexpr std::array<u32, DescriptorFields::max_rank> every_element{1, 1, 1, 1, 1};
  constexpr int no_interleave = 0;
  constexpr int fetch_128_bytes = 2;
  return encode_.unchecked(descriptor, static_cast<int>(fields.element), fields.rank, fields.address,
                           fields.sizes.data(), &fields.strides[1], fields.box.data(), every_element.data(),
                           no_interleave, ceil_log2(fields.swizzle_bytes / 16), fetch_128_bytes,
                           fields.fill_nan ? 1 : 0);
}

std::string CudaDriver::version() const {
  int number = 0;
  driver_version.unchecked(&number);
  return cat(number / 1000, '.', number % 1000 / 10);
}

}  // namespace rtk

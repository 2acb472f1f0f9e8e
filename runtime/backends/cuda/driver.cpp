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

std::string CudaDriver::version() const {
  int number = 0;
  driver_version.unchecked(&number);
  return cat(number / 1000, '.', number % 1000 / 10);
}

}  // namespace rtk

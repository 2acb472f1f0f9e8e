#include "backends/gpu/driver.h"

#include <array>

namespace rtk {

std::string GpuDriver::model(int device) const {
  std::array<char, 256> name{};
  device_name(name.data(), name.size() - 1, device);
  return name.data();
}

bool GpuDriver::has_native_atomics(int device, int peer) const {
  int answer = 0;
  link_attribute(&answer, is_cuda_ ? cuda_link_native_atomics : hip_link_native_atomics, device, peer);
  return answer != 0;
}

int GpuDriver::count_devices() const {
  int count = 0;
  try {
    init(0);
    device_count(&count);
  } catch (const Error& error) {
    fail(ErrorKind::unavailable, error.what());
  }
  if (count == 0) fail(ErrorKind::unavailable, library.path(), " finds no device");
  return count;
}

Handle GpuDriver::load_function(const std::string& binary, const std::string& name) const {
  Handle module = nullptr;
  Handle function = nullptr;
  load_module(&module, binary.data());
  get_function(&function, module, name.c_str());
  return function;
}

}  // namespace rtk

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

void* GpuDriver::map_page(void* page, std::size_t bytes) const {
  constexpr unsigned mapped = 2;
  const RelaxedCapture relaxed(*this);
  void* on_device = nullptr;
  register_host(page, bytes, mapped);
  address_on_device(&on_device, page, 0);
  return on_device;
}

Handle GpuDriver::load_function(const std::string& binary, const std::string& name) const {
  Handle module = nullptr;
  Handle function = nullptr;
  load_module(&module, binary.data());
  get_function(&function, module, name.c_str());
  return function;
}

void GpuDriver::find_occupancy(Function& function, int threads, int wave_size, int shared_bytes) const {
  occupancy(&function.blocks_per_multiprocessor, function.handle, threads, shared_bytes);
  for (int fewer = wave_size; fewer < threads; fewer += wave_size) {
    int blocks = 0;
    occupancy(&blocks, function.handle, fewer, ceil_div(i64{shared_bytes} * fewer, threads));
    function.smaller_blocks.at(fewer / wave_size - 1) = static_cast<u8>(blocks);
  }
}

}  // namespace rtk

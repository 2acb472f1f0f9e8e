// A HIP runtime and CUDA driver that run nothing, and record loads and launches. Its numbers come from the vendors'
// headers, and not from the library's own declarations, which are what is under test.
#include "gpu_runtime.h"

#include <elf.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <utility>

using namespace stand_in;

namespace {

constexpr int invalid_value = 1;
constexpr int invalid_context = 201;
constexpr int not_found = 500;
constexpr int not_supported = 801;

State state;
thread_local int hip_device = 0;
thread_local int capture_mode = 0;
thread_local std::vector<int*> contexts;  // A context is the address of its number.
int primary_context = 1;

template <typename Value>
int give(Value* place, const Value& value) {
  *place = value;
  return 0;
}

int load(void** module, const void* image, int place) {
  if (state.load_status != 0) return state.load_status;
  Elf64_Ehdr header{};
  std::memcpy(&header, image, sizeof(header));
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return invalid_value;
  state.loads_that_could_break_a_capture += capture_mode != 2 ? 1 : 0;
  *module = &state.modules.emplace_back(Module{place, {static_cast<const char*>(image), header.e_shoff}});
  return 0;
}

int find(void** function, Module* module, const char* name) {
  module->kernel = name;
  return module->image.find(module->kernel + '\0') != std::string::npos ? give<void*>(function, module) : not_found;
}

int note(const Launch& launch) {
  if (launch.module->place != launch.place) return invalid_context;
  if (state.launch_status == 0) state.launches.push_back(launch);
  return state.launch_status;
}

int cuda_place() { return contexts.empty() ? 0 : *contexts.back(); }

}  // namespace

#define BOTH(cuda, hip, parameters, result) \
  int cuda parameters { return result; }    \
  int hip parameters { return result; }
#define UNUSED(cuda, hip) BOTH(cuda, hip, (), not_supported)

extern "C" {

State* stand_in_state() { return &state; }

BOTH(cuInit, hipInit, (unsigned flags), flags == 0 ? 0 : invalid_value)
BOTH(cuDriverGetVersion, hipDriverGetVersion, (int* version), give(version, 12040))
BOTH(cuDeviceGetName, hipDeviceGetName, (char* name, int size, int device),
     std::snprintf(name, size, "Stand-in %d", device) < 0)
BOTH(cuModuleGetFunction, hipModuleGetFunction, (void** function, Module* module, const char* name),
     find(function, module, name))
BOTH(cuOccupancyMaxActiveBlocksPerMultiprocessor, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor,
     (int* blocks, void*, int, std::size_t), give(blocks, 2))
BOTH(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int* mode),
     give(mode, std::exchange(capture_mode, *mode)))

int hipGetDeviceCount(int* count) { return give(count, 2); }
int hipGetDevice(int* device) { return give(device, hip_device); }
int hipSetDevice(int device) { return give(&hip_device, device); }
int hipModuleLoadData(void** module, const void* image) { return load(module, image, hip_device); }
const char* hipGetErrorName(int /*status*/) { return "hipErrorStandIn"; }
const char* hipGetErrorString(int /*status*/) { return "as the test asked"; }

int hipDeviceGetAttribute(int* value, int which, int /*device*/) {
  if (which == 63) return give(value, multiprocessors);
  return which == 74 ? give(value, 65536) : invalid_value;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  std::memset(properties, 0, 1472);
  std::snprintf(properties + 1160, 256, "%s", device == 0 ? "gfx942:sramecc+:xnack-" : "gfx1100");
  return 0;
}

int hipModuleLaunchKernel(const Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                          void** extra) {
  const auto marker = [&](int at) { return reinterpret_cast<std::uintptr_t>(extra[at]); };
  if (parameters != nullptr || marker(0) != 1 || marker(2) != 2 || marker(4) != 3) return invalid_value;
  const std::string arguments(static_cast<char*>(extra[1]), *static_cast<std::size_t*>(extra[3]));
  return note(
      {hip_device, function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, arguments});
}

int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDevicePrimaryCtxRetain(int** context, int /*device*/) { return give(context, &primary_context); }
int cuCtxGetCurrent(int** context) { return give(context, contexts.empty() ? nullptr : contexts.back()); }
int cuCtxGetDevice(int* device) { return contexts.empty() ? invalid_context : give(device, 0); }
int cuModuleLoadData(void** module, const void* image) { return load(module, image, cuda_place()); }
int cuFuncSetAttribute(void* /*function*/, int which, int /*value*/) { return which == 8 ? 0 : invalid_value; }
int cuLaunchKernelEx(const void* /*config*/, const Module* function) { return note({cuda_place(), function}); }

int cuCtxGetId(const int* context, unsigned long long* id) {
  *id = context != nullptr ? *context : cuda_place();
  return *id == 0 ? invalid_context : 0;
}

int cuCtxPushCurrent_v2(int* context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(int** context) {
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  for (const auto& [known, answer] : {std::pair{16, multiprocessors}, {75, 9}, {76, 0}, {97, 227 << 10}}) {
    if (which == known) return give(value, answer);
  }
  return invalid_value;
}

UNUSED(cuMemAlloc_v2, hipMalloc)
UNUSED(cuMemFree_v2, hipFree)
UNUSED(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync)
UNUSED(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync)
UNUSED(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync)
UNUSED(cuStreamCreate, hipStreamCreateWithFlags)
UNUSED(cuStreamDestroy_v2, hipStreamDestroy)
UNUSED(cuStreamSynchronize, hipStreamSynchronize)
UNUSED(cuEventCreate, hipEventCreateWithFlags)
UNUSED(cuEventDestroy_v2, hipEventDestroy)
UNUSED(cuEventRecord, hipEventRecord)
UNUSED(cuEventElapsedTime, hipEventElapsedTime)
UNUSED(cuStreamBeginCapture_v2, hipStreamBeginCapture)
UNUSED(cuStreamEndCapture, hipStreamEndCapture)
UNUSED(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)
UNUSED(cuGraphLaunch, hipGraphLaunch)
UNUSED(cuGraphDestroy, hipGraphDestroy)
UNUSED(cuGraphExecDestroy, hipGraphExecDestroy)
UNUSED(cuGraphUpload, hipGraphUpload)
UNUSED(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId)
UNUSED(cuIpcGetMemHandle, hipIpcGetMemHandle)
UNUSED(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle)
UNUSED(cuIpcCloseMemHandle, hipIpcCloseMemHandle)
UNUSED(cuMemHostAlloc, hipHostMalloc)
UNUSED(cuMemFreeHost, hipHostFree)
UNUSED(cuMemsetD32Async, hipMemsetD32Async)
UNUSED(cuCtxSynchronize, hipDeviceSynchronize)
UNUSED(cuStreamWaitEvent, hipStreamWaitEvent)
UNUSED(cuStreamGetCaptureInfo, hipStreamGetCaptureInfo)
UNUSED(cuCtxEnablePeerAccess, hipDeviceEnablePeerAccess)
UNUSED(cuTensorMapEncodeTiled, hipExtMallocWithFlags)
UNUSED(cuGetErrorName, cuGetErrorString)

}  // extern "C"

// A HIP runtime, RCCL and CUDA driver that run nothing, and record loads and launches. Its numbers come from the
// vendors' headers, and not from the library's own declarations, which are what is under test.
#include "gpu_runtime.h"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

using namespace stand_in;

namespace {

constexpr int invalid_value = 1;
constexpr int out_of_memory = 2;
constexpr int no_device = 100;
constexpr int invalid_context = 201;
constexpr int not_found = 500;
constexpr int not_supported = 801;
constexpr int invalid_cluster_size = 912;
constexpr int hopper_shared_bytes = 227 << 10;

State state;
std::mutex mutex;
std::atomic<int> aborts = 0;
thread_local int hip_device = 0;
thread_local int hip_error = 0;
thread_local bool is_running = false;
thread_local int capture_mode = 0;
thread_local std::vector<int*> contexts;  // A context is the address of its number.
int primary_context = 1;

template <typename Value>
int give(Value* place, const Value& value) {
  *place = value;
  return 0;
}

/// As ROCm 7 does, it keeps an error until hipGetLastError takes it.
int keep(int status) { return status != 0 ? hip_error = status : 0; }

/// A test says in STAND_IN_QUEUES how many hardware queues it needs. A GPU has four unless it is told otherwise.
bool has_queues() {
  const auto number = [](const char* name, int otherwise) {
    const char* const text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : otherwise;
  };
  return number("GPU_MAX_HW_QUEUES", 4) >= number("STAND_IN_QUEUES", 0);
}

int load(void** module, const void* image, int place) {
  const std::scoped_lock lock(mutex);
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
  const std::scoped_lock lock(mutex);
  if (launch.module->place != launch.place) return invalid_context;
  if (state.launch_status == 0) state.launches.push_back(launch);
  return state.launch_status;
}

/// What lies behind the handle of a stream, an event or a graph. On this clock every launch takes one microsecond.
struct Object {
  int microseconds = 0;
};

int open(Object** handle, int microseconds = 0) {
  const std::scoped_lock lock(mutex);
  ++state.open_handles;
  return give(handle, new Object{microseconds});
}

int close(const Object* handle) {
  const std::scoped_lock lock(mutex);
  --state.open_handles;
  delete handle;
  return 0;
}

int launches() {
  const std::scoped_lock lock(mutex);
  return static_cast<int>(state.launches.size());
}

int copy(void* to, const void* from, std::size_t bytes) { return std::memmove(to, from, bytes) == nullptr; }

int cuda_place() { return contexts.empty() ? 0 : *contexts.back(); }

}  // namespace

#define BOTH(cuda, hip, parameters, result) \
  int cuda parameters { return result; }    \
  int hip parameters { return result; }
#define UNUSED(name) \
  int name() { return not_supported; }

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

int hipGetLastError() { return std::exchange(hip_error, 0); }
int hipGetDeviceCount(int* count) { return has_queues() ? give(count, 2) : no_device; }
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
  std::snprintf(properties + 1160, 256, "%s", device == 0 ? state.first_arch : state.second_arch);
  return 0;
}

int hipModuleLaunchKernel(const Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                          void** extra) {
  const auto marker = [&](int at) { return reinterpret_cast<std::uintptr_t>(extra[at]); };
  if (parameters != nullptr || marker(0) != 1 || marker(2) != 2 || marker(4) != 3) return invalid_value;
  const std::string arguments(static_cast<char*>(extra[1]), *static_cast<std::size_t*>(extra[3]));
  is_running = true;
  return keep(note(
      {hip_device, function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, arguments}));
}

// Memory, streams, events and graphs: enough for the library to time a kernel.
int hipMalloc(void** memory, std::size_t bytes) {
  return bytes <= state.largest_allocation ? give(memory, std::calloc(bytes, 1)) : keep(out_of_memory);
}
int hipHostMalloc(void** memory, std::size_t bytes, unsigned /*flags*/) { return hipMalloc(memory, bytes); }
int hipFree(void* memory) {
  const std::scoped_lock lock(mutex);
  state.uncached.erase(memory);
  return std::free(memory), 0;
}
int hipHostFree(void* memory) { return hipFree(memory); }
int hipMemcpyHtoDAsync(void* to, const void* from, std::size_t bytes, Object* /*stream*/) {
  return copy(to, from, bytes);
}
int hipMemcpyDtoHAsync(void* to, const void* from, std::size_t bytes, Object* /*stream*/) {
  return copy(to, from, bytes);
}
int hipMemcpyDtoDAsync(void* to, const void* from, std::size_t bytes, Object* /*stream*/) {
  return copy(to, from, bytes);
}
int hipStreamCreateWithFlags(Object** stream, unsigned flags) { return flags == 1 ? open(stream) : invalid_value; }
int hipStreamDestroy(Object* stream) { return close(stream); }
int hipStreamSynchronize(Object* /*stream*/) { return 0; }
int hipDeviceSynchronize() { return 0; }
int hipEventCreateWithFlags(Object** event, unsigned /*flags*/) { return open(event); }
int hipEventDestroy(Object* event) { return close(event); }
int hipEventRecord(Object* event, const Object* stream) {
  return give(&event->microseconds, stream != nullptr ? stream->microseconds : 0);
}
int hipEventElapsedTime(float* milliseconds, const Object* start, const Object* stop) {
  return give(milliseconds, static_cast<float>(stop->microseconds - start->microseconds) / 1000);
}
int hipStreamBeginCapture(Object* stream, int mode) {
  return mode == 2 ? give(&stream->microseconds, launches()) : invalid_value;
}
int hipStreamEndCapture(const Object* stream, Object** graph) { return open(graph, launches() - stream->microseconds); }
int hipStreamGetCaptureInfo_v2(Object* /*stream*/, int* status, unsigned long long* /*id*/, State** graph) {
  if (graph != nullptr) *graph = &state;
  return give(status, state.is_capturing ? 1 : 0);
}
int hipUserObjectCreate(UserObject** object, void* held, void (*drop)(void*), unsigned references, unsigned flags) {
  return references == 1 && flags == 1 ? give(object, new UserObject(held, drop)) : invalid_value;
}
int hipGraphRetainUserObject(State* graph, UserObject* object, unsigned references, unsigned flags) {
  graph->held_by_graph.emplace_back(object);
  return references == 1 && flags == 1 ? 0 : invalid_value;
}
BOTH(cuMemHostRegister_v2, hipHostRegister, (void*, std::size_t, unsigned flags), flags == 2 ? 0 : invalid_value)
BOTH(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, (void** on_device, void* memory, unsigned),
     give(on_device, memory))
int hipGraphInstantiateWithFlags(Object** instance, const Object* graph, unsigned long long /*flags*/) {
  return open(instance, graph->microseconds);
}
int hipGraphUpload(Object* /*instance*/, Object* /*stream*/) { return 0; }
int hipGraphLaunch(const Object* instance, Object* stream) {
  return give(&stream->microseconds, stream->microseconds + instance->microseconds);
}
int hipGraphDestroy(Object* graph) { return close(graph); }
int hipGraphExecDestroy(Object* instance) { return close(instance); }

// Peers. A handle for IPC holds an address, and what it names is never touched from another process.
struct IpcHandle {
  void* memory;
  std::array<char, 56> rest;
};

int hipDeviceGetPCIBusId(char* address, int size, int device) {
  return std::snprintf(address, size, "0000:0%d:00.0", device) < 0;
}
int hipDeviceGetByPCIBusId(int* device, const char* address) {
  return address[6] - '0' < state.visible_devices ? give(device, address[6] - '0') : keep(invalid_value);
}
int hipDeviceGetP2PAttribute(int* value, int which, int from, int to) {
  return which == 2 && from != to ? give(value, state.native_atomics ? 1 : 0) : keep(invalid_value);
}
int hipExtGetLinkTypeAndHopCount(int /*from*/, int /*to*/, unsigned* type, unsigned* hops) {
  return give(type, state.xgmi ? 4U : 2U) + give(hops, 1U);
}
int hipDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) { return keep(state.peer_status); }
int hipExtMallocWithFlags(void** memory, std::size_t bytes, unsigned flags) {
  if (flags != 3) return keep(invalid_value);
  const std::scoped_lock lock(mutex);
  return give(memory, *state.uncached.insert(std::calloc(bytes, 1)).first);
}
int hipMemsetD32Async(unsigned* memory, unsigned word, std::size_t count, Object* /*stream*/) {
  return std::fill_n(memory, count, word), 0;
}
int hipIpcGetMemHandle(IpcHandle* handle, void* memory) { return give(handle, {memory, {}}); }
int hipIpcOpenMemHandle(void** memory, IpcHandle handle, unsigned /*flags*/) { return give(memory, handle.memory); }
int hipIpcCloseMemHandle(void* /*memory*/) { return state.unmapped_while_running += is_running ? 1 : 0, 0; }
int hipEventSynchronize(Object* /*event*/) { return give(&is_running, false); }

// RCCL.
int ncclGetUniqueId(void* /*id*/) { return 0; }
int ncclCommInitRank(Object** communicator) { return open(communicator); }
int ncclCommDestroy(Object* communicator) { return close(communicator); }
int ncclCommAbort(Object* communicator) { return ++aborts, close(communicator); }
int ncclAllReduce() { return 0; }
int stand_in_aborts() { return aborts; }
std::size_t stand_in_uncached() {
  const std::scoped_lock lock(mutex);
  return state.uncached.size();
}

int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDevicePrimaryCtxRetain(int** context, int /*device*/) { return give(context, &primary_context); }
int cuCtxGetCurrent(int** context) { return give(context, contexts.empty() ? nullptr : contexts.back()); }
int cuCtxGetDevice(int* device) { return contexts.empty() ? invalid_context : give(device, 0); }
int cuModuleLoadData(void** module, const void* image) { return load(module, image, cuda_place()); }
int cuFuncGetAttribute(int* value, int which) {
  return which == 1 ? give(value, state.static_shared_bytes) : invalid_value;
}
int cuFuncSetAttribute(void* /*function*/, int which, int value) {
  return which == 8 && value + state.static_shared_bytes <= hopper_shared_bytes ? 0 : invalid_value;
}
int cuOccupancyMaxPotentialClusterSize(int* size) { return give(size, state.max_cluster); }

/// A CUlaunchConfig, whose attributes have 72 bytes each: an id, and from byte 8 a value.
struct Config {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  const std::array<unsigned, 18>* attributes;
  unsigned attribute_count;
};

int cuLaunchKernelEx(const Config* config, const Module* function, void** arguments) {
  Launch launch{cuda_place(), function, config->grid, config->block, config->shared_bytes, config->stream};
  launch.arguments.assign(static_cast<const char*>(arguments[0]), 16);
  launch.starts_next_early = *static_cast<const bool*>(arguments[1]);
  for (unsigned at = 0; at < config->attribute_count; ++at) {
    launch.is_dependent |= config->attributes[at][0] == 6 && config->attributes[at][2] == 1;
    if (config->attributes[at][0] == 4) launch.cluster = config->attributes[at][2];
  }
  return std::cmp_greater(launch.cluster, state.max_cluster) ? invalid_cluster_size : note(launch);
}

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
  for (const auto& [known, answer] : {std::pair{16, multiprocessors}, {75, 9}, {76, 0}, {97, hopper_shared_bytes}}) {
    if (which == known) return give(value, answer);
  }
  return invalid_value;
}

UNUSED(cuCtxEnablePeerAccess)
UNUSED(cuCtxSynchronize)
UNUSED(cuDeviceGetByPCIBusId)
UNUSED(cuDeviceGetP2PAttribute)
UNUSED(cuDeviceGetPCIBusId)
UNUSED(cuEventCreate)
UNUSED(cuEventDestroy_v2)
UNUSED(cuEventElapsedTime)
UNUSED(cuEventRecord)
UNUSED(cuEventSynchronize)
UNUSED(cuGetErrorName)
UNUSED(cuGetErrorString)
UNUSED(cuGraphDestroy)
UNUSED(cuGraphExecDestroy)
UNUSED(cuGraphInstantiateWithFlags)
UNUSED(cuGraphLaunch)
UNUSED(cuGraphUpload)
UNUSED(cuIpcCloseMemHandle)
UNUSED(cuIpcGetMemHandle)
UNUSED(cuIpcOpenMemHandle_v2)
UNUSED(cuMemAlloc_v2)
UNUSED(cuMemFreeHost)
UNUSED(cuMemFree_v2)
UNUSED(cuMemHostAlloc)
UNUSED(cuMemcpyDtoDAsync_v2)
UNUSED(cuMemcpyDtoHAsync_v2)
UNUSED(cuMemcpyHtoDAsync_v2)
UNUSED(cuMemsetD32Async)
UNUSED(cuStreamBeginCapture_v2)
UNUSED(cuStreamCreate)
UNUSED(cuStreamDestroy_v2)
UNUSED(cuStreamEndCapture)
UNUSED(cuStreamGetCaptureInfo_v2)
UNUSED(cuUserObjectCreate)
UNUSED(cuGraphRetainUserObject)
UNUSED(cuStreamSynchronize)
UNUSED(cuStreamGetId)
UNUSED(cuStreamWaitEvent)
UNUSED(cuTensorMapEncodeTiled)
UNUSED(hipStreamWaitEvent)
UNUSED(ncclGetErrorString)

}  // extern "C"

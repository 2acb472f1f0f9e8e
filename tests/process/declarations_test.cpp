// The vendors' calls and constants are declared by hand, so they are checked against what the vendors ship.
#include "backends/cuda/driver.h"
#include "support/child.h"
#include "support/rig.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

namespace test {
namespace {

/// With no GPU, the real runtime gets as far as saying so, which is after every one of our names has been found in it.
TEST(Declarations, AreAllInAmdsRuntime) {
#ifdef RTK_SANITIZED
  GTEST_SKIP() << "a sanitizer's run-time library has to be loaded first";
#endif
  const std::vector<std::string> folders = toolkit_folders("ROCM_PATH", "/opt/rocm", "lib");
  if (find_file({"libamdhip64.so.7", "libamdhip64.so.6"}, folders).empty()) GTEST_SKIP() << "there is no HIP runtime";
  // conda's needs the C++ library that came with it.
  const Outcome outcome = run_rtk({"run", "copy dtype=u8 n=16", "--device", "hip"},
                                  {{"LD_PRELOAD", find_file({"libstdc++.so.6"}, folders)}});
  EXPECT_TRUE(outcome.status == 0 || has(outcome.err, "hipErrorNoDevice")) << outcome;
}

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

/// What a calling convention sees of an argument.
template <typename Type>
constexpr std::size_t passed_as = sizeof(Type) + (std::is_class_v<Type> ? 1000 : 0);

template <typename... Ours, typename... Theirs>
constexpr bool same_call(const Entry<Ours...>* /*ours*/, CUresult (** /*theirs*/)(Theirs...)) {
  return ((passed_as<Ours> == passed_as<Theirs>) && ...);
}

#define SAME_CALL(member, function) \
  static_assert(                    \
      same_call(static_cast<decltype(CudaDriver::member)*>(nullptr), static_cast<decltype(&(function))*>(nullptr)))

TEST(Declarations, AgreeWithNvidiasHeader) {
  using D = CudaDriver;
  static_assert(D::attribute_multiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT &&
                D::attribute_major == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR &&
                D::attribute_minor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR &&
                D::attribute_shared_bytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN &&
                D::function_static_shared_bytes == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES &&
                D::function_shared_bytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  static_assert(D::status_invalid_image == CUDA_ERROR_INVALID_IMAGE &&
                D::status_no_binary == CUDA_ERROR_NO_BINARY_FOR_GPU &&
                D::status_out_of_memory == CUDA_ERROR_OUT_OF_MEMORY &&
                D::status_peer_already_enabled == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  static_assert(D::stream_non_blocking == CU_STREAM_NON_BLOCKING &&
                D::capture_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED &&
                sizeof(Transport::Ticket) == sizeof(CUipcMemHandle));
  using A = CudaLaunchAttribute;
  static_assert(A::cluster_dimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
                A::programmatic_serialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                sizeof(A) == sizeof(CUlaunchAttribute) && offsetof(A, value) == offsetof(CUlaunchAttribute, value));
  using C = CudaLaunchConfig;
  static_assert(sizeof(C) == sizeof(CUlaunchConfig) && offsetof(C, block) == offsetof(CUlaunchConfig, blockDimX) &&
                offsetof(C, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes) &&
                offsetof(C, stream) == offsetof(CUlaunchConfig, hStream) &&
                offsetof(C, attributes) == offsetof(CUlaunchConfig, attrs) &&
                offsetof(C, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
  SAME_CALL(init, cuInit);
  SAME_CALL(driver_version, cuDriverGetVersion);
  SAME_CALL(device_count, cuDeviceGetCount);
  SAME_CALL(device_name, cuDeviceGetName);
  SAME_CALL(device_attribute, cuDeviceGetAttribute);
  SAME_CALL(load_module, cuModuleLoadData);
  SAME_CALL(get_function, cuModuleGetFunction);
  SAME_CALL(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor);
  SAME_CALL(allocate, cuMemAlloc_v2);
  SAME_CALL(free, cuMemFree_v2);
  SAME_CALL(upload, cuMemcpyHtoDAsync_v2);
  SAME_CALL(download, cuMemcpyDtoHAsync_v2);
  SAME_CALL(copy, cuMemcpyDtoDAsync_v2);
  SAME_CALL(create_stream, cuStreamCreate);
  SAME_CALL(destroy_stream, cuStreamDestroy_v2);
  SAME_CALL(wait_for_stream, cuStreamSynchronize);
  SAME_CALL(create_event, cuEventCreate);
  SAME_CALL(destroy_event, cuEventDestroy_v2);
  SAME_CALL(record_event, cuEventRecord);
  SAME_CALL(elapsed_ms, cuEventElapsedTime);
  SAME_CALL(begin_capture, cuStreamBeginCapture_v2);
  SAME_CALL(end_capture, cuStreamEndCapture);
  SAME_CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  SAME_CALL(instantiate_graph, cuGraphInstantiateWithFlags);
  SAME_CALL(launch_graph, cuGraphLaunch);
  SAME_CALL(destroy_graph, cuGraphDestroy);
  SAME_CALL(destroy_graph_instance, cuGraphExecDestroy);
  SAME_CALL(upload_graph, cuGraphUpload);
  SAME_CALL(bus_address, cuDeviceGetPCIBusId);
  static_assert(D::cuda_link_native_atomics == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
  SAME_CALL(device_at, cuDeviceGetByPCIBusId);
  SAME_CALL(link_attribute, cuDeviceGetP2PAttribute);
  SAME_CALL(wait_on_host, cuEventSynchronize);
  SAME_CALL(share_memory, cuIpcGetMemHandle);
  SAME_CALL(open_memory, cuIpcOpenMemHandle_v2);
  SAME_CALL(close_memory, cuIpcCloseMemHandle);
  SAME_CALL(allocate_host, cuMemHostAlloc);
  SAME_CALL(free_host, cuMemFreeHost);
  SAME_CALL(fill_words, cuMemsetD32Async);
  SAME_CALL(wait_for_device, cuCtxSynchronize);
  SAME_CALL(wait_for_event, cuStreamWaitEvent);
  SAME_CALL(create_user_object, cuUserObjectCreate);
  SAME_CALL(retain_user_object, cuGraphRetainUserObject);
  SAME_CALL(register_host, cuMemHostRegister_v2);
  SAME_CALL(address_on_device, cuMemHostGetDevicePointer_v2);
  SAME_CALL(context_id, cuCtxGetId);
  SAME_CALL(stream_id, cuStreamGetId);
  SAME_CALL(current_context, cuCtxGetCurrent);
  SAME_CALL(enable_peer, cuCtxEnablePeerAccess);
  SAME_CALL(context_device, cuCtxGetDevice);
  SAME_CALL(push_context, cuCtxPushCurrent_v2);
  SAME_CALL(pop_context, cuCtxPopCurrent_v2);
  SAME_CALL(retain_primary_context, cuDevicePrimaryCtxRetain);
  SAME_CALL(function_attribute, cuFuncGetAttribute);
  SAME_CALL(largest_cluster, cuOccupancyMaxPotentialClusterSize);
  SAME_CALL(set_function_attribute, cuFuncSetAttribute);
  SAME_CALL(launch, cuLaunchKernelEx);
  // cuStreamGetCaptureInfo_v2 is left out: the header of CUDA 13 declares only a later version.
}

#else

TEST(Declarations, AgreeWithNvidiasHeader) { GTEST_SKIP() << "the build found no cuda.h of CUDA 12 or later"; }

#endif

}  // namespace
}  // namespace test

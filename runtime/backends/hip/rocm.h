// ROCm's libraries, versions 6 and 7. The declarations follow hip_runtime_api.h and amd_comgr.h.
#pragma once

#include <array>

#include "backends/gpu/driver.h"
#include "backends/gpu/rtc.h"

namespace rtk {

/// hipDeviceProp_tR0600, whose layout is frozen.
struct alignas(8) HipDeviceProperties {
  std::array<char, 1160> before;
  std::array<char, 256> arch;  // "gfx942:sramecc+:xnack-"
  std::array<char, 56> after;
};

class HipRuntime final : public GpuDriver {
 public:
  static constexpr int attribute_multiprocessors = 63;
  static constexpr int attribute_shared_bytes = 74;

  static constexpr unsigned memory_uncached = 3;
  static constexpr u32 link_xgmi = 4;  // From hsa_ext_amd.h.

  // The markers in the `extra` argument of a launch.
  static constexpr std::uintptr_t launch_buffer = 1;
  static constexpr std::uintptr_t launch_buffer_size = 2;
  static constexpr std::uintptr_t launch_end = 3;

  HipRuntime();

  [[noreturn]] void fail_in(const char* name, int status) const override;
  void clear_error() const noexcept override { take_error_.unchecked(); }

  Entry<int*> get_device{this, "hipGetDevice"};
  Entry<int, unsigned> enable_peer{this, "hipDeviceEnablePeerAccess"};
  Entry<int, int, u32*, u32*> link_type{this, "hipExtGetLinkTypeAndHopCount"};
  Entry<void**, std::size_t, unsigned> allocate_with_flags{this, "hipExtMallocWithFlags"};
  Entry<int> set_device{this, "hipSetDevice"};
  Entry<HipDeviceProperties*, int> properties{this, "hipGetDevicePropertiesR0600"};
  Entry<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**> launch{
      this, "hipModuleLaunchKernel"};

 private:
  Entry<> take_error_{this, "hipGetLastError"};
  const char* (*status_name_)(int) = nullptr;
  const char* (*status_text_)(int) = nullptr;
};

std::unique_ptr<Rtc> load_hiprtc();

/// The code object manager: the compiler behind hipRTC.
class Comgr final : public Vendor {
 public:
  explicit Comgr(const Rtc& hiprtc);

  [[noreturn]] void fail_in(const char* name, int status) const override;

  /// Tells builds apart, and those of an LLVM that is not linked into it.
  const std::string& version() const { return version_; }

  /// As "gfx942".
  std::vector<std::string> architectures() const;

  std::string disassemble(std::string_view code_object, const std::string& arch) const;

 private:
  using Read = u64 (*)(u64 from, char* to, u64 size, void* user);
  using Print = void (*)(const char* instruction, void* user);
  using Annotate = void (*)(u64 address, void* user);

  Entry<std::size_t*> isa_count_{this, "amd_comgr_get_isa_count"};
  Entry<std::size_t, const char**> isa_name_{this, "amd_comgr_get_isa_name"};
  Entry<const char*, Read, Print, Annotate, u64*> create_disassembler_{this, "amd_comgr_create_disassembly_info"};
  Entry<u64> destroy_disassembler_{this, "amd_comgr_destroy_disassembly_info"};
  Entry<u64, u64, void*, u64*> disassemble_one_{this, "amd_comgr_disassemble_instruction"};

  std::string version_;
};

}  // namespace rtk

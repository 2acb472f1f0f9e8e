#include "backends/hip/rocm.h"

#include "backends/llvm_clash.h"
#include "base/elf.h"
#include "base/files.h"
#include "base/settings.h"

namespace rtk {
namespace {

constexpr std::string_view isa_prefix = "amdgcn-amd-amdhsa--";

std::vector<std::string> comgr_names() { return {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"}; }

/// The runtime and hipRTC both load the comgr that lies beside them, so that one is checked first.
SharedLibrary::Search rocm_search(std::string_view title, std::string_view variable, const std::string& path,
                                  std::string_view stem) {
  const SharedLibrary::Search search{title,
                                     variable,
                                     path,
                                     {cat(stem, ".so.7"), cat(stem, ".so.6")},
                                     toolkit_folders("ROCM_PATH", "/opt/rocm", "lib")};
  const bool is_path = path.find('/') != std::string::npos;
  std::vector<std::string> folders = loader_folders();
  folders.insert(folders.end(), search.folders.begin(), search.folders.end());
  const std::string found = is_path ? path : find_file(path.empty() ? search.names : std::vector{path}, folders);
  if (found.empty()) return search;
  folders.insert(folders.begin(), folder_of(found));
  check_llvm_clash(find_file(comgr_names(), folders));
  return search;
}

}  // namespace

HipRuntime::HipRuntime()
    : GpuDriver(rocm_search("the HIP runtime", "RTK_HIP_RUNTIME_PATH", settings().hip_runtime_path, "libamdhip64"),
                DeviceKind::hip) {
  library.bind(status_name_, "hipGetErrorName");
  library.bind(status_text_, "hipGetErrorString");
}

void HipRuntime::fail_in(const char* name, int status) const {
  clear_error();
  fail(status == status_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device, name,
       " failed: ", status_name_(status), " (", status_text_(status), ')');
}

std::unique_ptr<Rtc> load_hiprtc() {
  return std::make_unique<Rtc>(rocm_search("hipRTC", "RTK_HIPRTC_PATH", settings().hiprtc_path, "libhiprtc"),
                               DeviceKind::hip);
}

Comgr::Comgr(const Rtc& hiprtc)
    : Vendor({"ROCm's comgr", "RTK_HIPRTC_PATH", find_file(comgr_names(), {hiprtc.library.folder()}), comgr_names()}) {
  version_ = cat("comgr of ", size_of_file(library.path()), " bytes");
  for (const std::string& name : needed_libraries(library.path())) {
    if (!name.starts_with("libLLVM") && !name.starts_with("libclang")) continue;
    version_ += cat(", ", name, " of ", size_of_file(SharedLibrary({name, "RTK_HIPRTC_PATH", "", {name}}).path()));
  }
}

void Comgr::fail_in(const char* name, int status) const {
  fail(ErrorKind::compile, name, " failed with status ", status);
}

std::vector<std::string> Comgr::architectures() const {
  std::size_t count = 0;
  isa_count_(&count);
  std::vector<std::string> names;
  for (std::size_t index = 0; index < count; ++index) {
    const char* name = nullptr;
    isa_name_(index, &name);
    if (std::string_view(name).starts_with(isa_prefix)) names.emplace_back(name + isa_prefix.size());
  }
  return names;
}

std::string Comgr::disassemble(std::string_view code_object, const std::string& arch) const {
  struct Listing {
    std::string_view code;
    std::string text;
  } listing{elf_section(code_object, ".text"), {}};
  const Read read = [](u64 from, char* to, u64 size, void* user) -> u64 {
    const std::string_view code = static_cast<Listing*>(user)->code;
    return from < code.size() ? code.copy(to, size, from) : 0;
  };
  const Print print = [](const char* line, void* user) { static_cast<Listing*>(user)->text += cat(trim(line), '\n'); };

  u64 disassembler = 0;
  create_disassembler_(cat(isa_prefix, arch).c_str(), read, print, [](u64, void*) {}, &disassembler);
  for (u64 at = 0, size = 0; at < listing.code.size(); at += size) {
    if (disassemble_one_.unchecked(disassembler, at, &listing, &size) != 0) break;
  }
  destroy_disassembler_(disassembler);
  return listing.text;
}

}  // namespace rtk

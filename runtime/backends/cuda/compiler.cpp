#include "backends/cuda/compiler.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/files.h"
#include "base/settings.h"

namespace rtk {
namespace {

constexpr int oldest_capability = 80;

int capability_of(std::string_view arch) {
  if (arch.ends_with('a') || arch.ends_with('f')) arch.remove_suffix(1);
  const i64 number = arch.starts_with("sm_") ? parse_integer(arch.substr(3)).value_or(0) : 0;
  return number > 0 && number < 1000 ? static_cast<int>(number) : 0;
}

/// What a GPU's code is compiled for. A cubin also runs on the later minor versions of its architecture, so the
/// Blackwell families take their first member's: an NVRTC that is older than the GPU will do, and one bundle serves
/// the family. sm_101 is a Tegra, to which that rule does not extend.
int compiled_capability(const Target& target) {
  const int capability = capability_of(target.arch);
  return capability == 103 ? 100 : capability == 121 ? 120 : capability;
}

int shared_kib(int capability) {
  if (capability == 80 || capability == 87) return 163;
  return capability >= 90 && capability < 120 ? 227 : 99;
}

/// NVRTC opens its builtins by name, which fails when both lie in a folder that the loader does not search.
void preload_builtins(const Rtc& nvrtc) {
  const std::string folder = nvrtc.library.folder();
  for (const FileInfo& file : list_files(folder)) {
    if (file.name.starts_with(cat("libnvrtc-builtins.so.", nvrtc.major()))) {
      dlopen(cat(folder, '/', file.name).c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }
}

/// Two things came with NVRTC 12.9, and neither changes a result. It has a cache of its own, for which it initialises
/// CUDA and writes under HOME, and whose hits have no log. And it knows the instructions that the members of a
/// Blackwell family share, such as the conversion to e2m1.
std::vector<std::string> for_version(std::vector<std::string> flags, const Rtc& nvrtc) {
  if (std::pair(nvrtc.major(), nvrtc.minor()) < std::pair(12, 9)) return flags;
  if (std::string& arch = flags.front(); arch.ends_with("sm_100") || arch.ends_with("sm_120")) arch += 'f';
  flags.emplace_back("--no-cache");
  return flags;
}

/// The number that comes just before `words` in a log of ptxas.
int number_before(std::string_view log, std::string_view words) {
  const std::size_t end = log.find(words);
  if (end == std::string_view::npos) return -1;
  const std::size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  return static_cast<int>(parse_integer(log.substr(begin, end - begin)).value_or(-1));
}

}  // namespace

Target cuda_target(std::string_view arch) {
  const int capability = capability_of(arch);
  if (capability == 0) refuse("target ", quote(arch), " should be spelt like sm_80 or sm_90a");
  if (capability < oldest_capability) fail(ErrorKind::unavailable, arch, " is too old: sm_80 or later is needed");
  const bool hopper = capability >= 90;
  return {.kind = DeviceKind::cuda,
          .arch = cat("sm_", capability, capability == 90 ? "a" : ""),
          .wave_size = 32,
          .shared_bytes = shared_kib(capability) << 10,
          .max_blocks = INT32_MAX,
          .enough_bytes_in_flight = capability == 90 ? 96 << 10 : 0,
          .has_pdl = hopper,
          .has_clusters = hopper,
          .has_bulk_copy = hopper,
          .rewrites_descriptors = capability == 90};
}

const Rtc& CudaCompiler::nvrtc() {
  return nvrtc_.get([this] {
    std::vector<std::string> names{"libnvrtc.so.13", "libnvrtc.so.12"};
    if (driver_major_ == 12) std::ranges::reverse(names);
    auto rtc = std::make_unique<Rtc>(SharedLibrary::Search{"NVRTC", "RTK_NVRTC_PATH", settings().nvrtc_path, names,
                                                           toolkit_folders("CUDA_HOME", "/usr/local/cuda", "lib64")},
                                     DeviceKind::cuda);
    if (std::pair(rtc->major(), rtc->minor()) < std::pair(12, 4))
      fail(ErrorKind::unavailable, rtc->version(), " is too old; install 12.4 or later, or set RTK_NVRTC_PATH");
    preload_builtins(*rtc);
    return rtc;
  });
}

void CudaCompiler::check_knows(const Target& target) {
  int count = 0;
  Entry<int*>(&nvrtc(), "nvrtcGetNumSupportedArchs")(&count);
  std::vector<int> known(count);
  Entry<int*>(&nvrtc(), "nvrtcGetSupportedArchs")(known.data());
  if (std::ranges::find(known, compiled_capability(target)) == known.end()) {
    fail(ErrorKind::unavailable, version(), " does not know ", target.arch, "; it knows sm_", join(known, ", sm_"));
  }
}

std::vector<std::string> CudaCompiler::flags(const Target& target) {
  const int capability = compiled_capability(target);
  return {cat("--gpu-architecture=sm_", capability, capability == 90 ? "a" : ""), "--std=c++20",
          "--device-as-default-execution-space", "--fmad=false"};
}

std::string CudaCompiler::compile(const Program& source, const Target& target) {
  check_knows(target);
  return nvrtc().compile(source, for_version(flags(target), nvrtc())).code;
}

Inspection CudaCompiler::inspect(const Program& source, const Target& target) {
  check_knows(target);
  std::vector<std::string> verbose = for_version(flags(target), nvrtc());
  verbose.emplace_back("--ptxas-options=-v");
  const Rtc::Output output = nvrtc().compile(source, verbose, true);
  return {output.ptx, number_before(output.log, " registers"), number_before(output.log, " bytes stack frame")};
}

}  // namespace rtk

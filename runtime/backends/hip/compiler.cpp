#include "backends/hip/compiler.h"

#include <algorithm>
#include <cstdlib>

#include "base/elf.h"
#include "base/hash.h"

namespace rtk {

Target hip_target(std::string_view arch) {
  arch = arch.substr(0, arch.find(':'));
  const bool well_formed = arch.starts_with("gfx") && (arch.size() == 6 || arch.size() == 7) &&
                           arch.find_first_not_of("0123456789abcdef", 3) == std::string_view::npos;
  if (!well_formed) refuse("target ", quote(arch), " should be spelt like gfx90a or gfx1100");
  if (arch.size() == 6 && arch < "gfx900") fail(ErrorKind::unavailable, arch, " is too old: gfx9 or later is needed");
  return {.kind = DeviceKind::hip,
          .arch = std::string(arch),
          .wave_size = arch.starts_with("gfx9") ? 64 : 32,
          .shared_bytes = (arch == "gfx950" ? 160 : 64) << 10,
          .max_blocks = UINT32_MAX / max_block_threads};  // HIP counts a grid's threads in 32 bits.
}

int code_object_number(std::string_view code_object, std::string_view key) {
  // The metadata is MessagePack, where a value follows its key. A number is its own byte up to 127, or else a tag for
  // one, two or four big-endian bytes.
  const std::string_view notes = elf_section(code_object, ".note");
  const std::size_t found = notes.find(key);
  if (found == std::string_view::npos || found + key.size() >= notes.size()) return -1;
  const std::string_view value = notes.substr(found + key.size());
  const int tag = static_cast<u8>(value[0]);
  if (tag < 0xcc || tag > 0xce) return tag < 0x80 ? tag : -1;
  u32 number = 0;
  for (const char byte : value.substr(1, std::size_t{1} << (tag - 0xcc))) number = number << 8 | static_cast<u8>(byte);
  return static_cast<int>(number);
}

const Comgr& HipCompiler::comgr() {
  return comgr_.get([this] { return std::make_unique<Comgr>(hiprtc()); });
}

std::vector<std::string> HipCompiler::flags(const Target& target) {
  // ROCm adds these to our flags by itself, so a binary's key has to follow them.
  std::string appended;
  for (const char* name :
       {"HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND", "AMD_COMGR_DRIVER_OPTIONS_APPEND"}) {
    const char* const value = std::getenv(name);
    if (value != nullptr && *value != '\0') appended += cat(name, '=', value, '\n');
  }
  return {"--offload-arch=" + target.arch,
          "-DRT_APPENDED_OPTIONS=0x" + hash_bytes(appended).hex(),
          "-O3",
          "-std=c++20",
          "-ffp-contract=off",
          "-fno-gpu-flush-denormals-to-zero",
          "-fuse-cuid=none",              // Reproducible output.
          "--hiprtc-no-builtin-header"};  // Parsing it takes ten times as long as a kernel.
}

std::string HipCompiler::compile(const Program& source, const Target& target) {
  // hipRTC crashes on a target that it does not know.
  const std::vector<std::string> known = comgr().architectures();
  if (std::ranges::find(known, target.arch) == known.end()) {
    fail(ErrorKind::unavailable, version(), " does not know ", target.arch, "; it knows ", join(known));
  }
  std::string code = hiprtc().compile(source, flags(target)).code;
  if (const int lanes = code_object_number(code, ".wavefront_size"); lanes != target.wave_size) {
    fail(ErrorKind::compile, version(), " made warps of ", lanes, " lanes for ", target.arch, ", not ",
         target.wave_size);
  }
  return code;
}

Inspection HipCompiler::inspect(const Program& source, const Target& target) {
  const std::string code = compile(source, target);
  return {comgr().disassemble(code, target.arch), code_object_number(code, ".vgpr_count"),
          code_object_number(code, ".private_segment_fixed_size")};
}

}  // namespace rtk

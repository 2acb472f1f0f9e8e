// NVTX is a handshake rather than a library: a profiler names its own library in a variable, and fills in a table of
// function pointers that each traced module shows it. Doing that here keeps the toolkit's headers out of the build.
#include "base/trace.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "base/types.h"

namespace rtk {
namespace {

using Hook = void (*)();

// The numbers are those of nvtxTypes.h.
constexpr u32 callbacks_table = 1;
constexpr u32 version_table = 3;
constexpr int core_module = 1;
constexpr int push_hook = 9;
constexpr int pop_hook = 11;
constexpr std::array<unsigned, 7> hooks_in_module{0, 16, 9, 15, 7, 16, 7};
constexpr int most_hooks = 16;

std::array<std::array<Hook, most_hooks>, hooks_in_module.size()> hooks;
std::array<std::array<Hook*, most_hooks + 1>, hooks_in_module.size()> hook_addresses;

int show_hooks(int module, Hook*** table, unsigned* size) {
  if (module <= 0 || module >= std::ssize(hooks)) return 0;
  for (unsigned at = 1; at < hooks_in_module[module]; ++at) hook_addresses[module][at] = &hooks[module][at];
  if (table != nullptr) *table = hook_addresses[module].data();
  if (size != nullptr) *size = hooks_in_module[module];
  return 1;
}

const void* show_table(u32 which) {
  static constexpr struct {
    std::size_t size = sizeof(*this);
    decltype(&show_hooks) show = show_hooks;
  } callbacks;
  static constexpr struct {
    std::size_t size = sizeof(*this);
    u32 version = 3;
    u32 reserved = 0;
    void (*note_version)(u32) = [](u32) {};
  } version;
  if (which == callbacks_table) return &callbacks;
  return which == version_table ? &version : nullptr;
}

bool attach_profiler() {
  const char* const path = secure_getenv("NVTX_INJECTION64_PATH");
  void* const profiler = path != nullptr && *path != '\0' ? dlopen(path, RTLD_LAZY) : nullptr;
  void* const attach = profiler != nullptr ? dlsym(profiler, "InitializeInjectionNvtx2") : nullptr;
  return attach != nullptr && reinterpret_cast<int (*)(decltype(&show_table))>(attach)(show_table) != 0 &&
         hooks[core_module][push_hook] != nullptr && hooks[core_module][pop_hook] != nullptr;
}

bool is_profiled() {
  static const bool attached = attach_profiler();
  return attached;
}

}  // namespace

TraceRange::TraceRange(const std::string& name) {
  if (is_profiled())
    reinterpret_cast<int (*)(const char*)>(hooks[core_module][push_hook])(("rtkernels: " + name).c_str());
}

TraceRange::~TraceRange() {
  if (is_profiled()) reinterpret_cast<int (*)()>(hooks[core_module][pop_hook])();
}

}  // namespace rtk

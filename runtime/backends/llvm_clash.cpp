#include "backends/llvm_clash.h"

#include <link.h>

#include "base/elf.h"
#include "base/text.h"

namespace rtk {
namespace {

constexpr std::string_view comgr = "libamd_comgr";
constexpr std::string_view plugin = "librtkernels_llvm";

std::string llvm_of(const std::string& path) {
  for (const std::string& name : needed_libraries(path)) {
    if (name.starts_with("libLLVM")) return name;
  }
  return {};
}

bool is_named(std::string_view path, std::string_view name) {
  return path.substr(path.rfind('/') + 1).starts_with(name);
}

}  // namespace

void check_llvm_clash(const std::string& path) {
  std::vector<std::string> loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &loaded);
  for (const std::string& other : loaded) {
    if (!is_named(other, is_named(path, comgr) ? plugin : comgr)) continue;
    if (const std::string llvm = llvm_of(path); !llvm.empty() && llvm == llvm_of(other)) {
      fail(ErrorKind::unavailable, "cannot load ", path, " beside ", other, ": both use ", llvm,
           ", which would abort the process; build the CPU plug-in against another version of LLVM");
    }
  }
}

}  // namespace rtk

#include "base/lasting_statics.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <span>

#include "base/types.h"

namespace rtk {
namespace {

int never_destroy(void (* /*destructor*/)(void*), void* /*object*/, void* /*library*/) { return 0; }

/// A loaded library, as its dynamic section describes it.
class Image {
 public:
  explicit Image(const dl_phdr_info& library) : base_(library.dlpi_addr) {
    for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      if (segment.p_type == PT_GNU_RELRO) protected_end_ = base_ + segment.p_vaddr + segment.p_memsz;
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* entry = reinterpret_cast<const Elf64_Dyn*>(base_ + segment.p_vaddr); entry->d_tag != DT_NULL; ++entry)
        tags_[entry->d_tag] = entry->d_un.d_val;
    }
  }

  /// Overwrites the library's pointers to a function of another.
  void bind(std::string_view name, void* function) {
    for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& slot : std::span(at<Elf64_Rela>(table), tags_[bytes] / sizeof(Elf64_Rela))) {
        const Elf64_Sym& symbol = at<Elf64_Sym>(DT_SYMTAB)[ELF64_R_SYM(slot.r_info)];
        if (at<char>(DT_STRTAB) + symbol.st_name == name) overwrite(base_ + slot.r_offset, function);
      }
    }
  }

 private:
  /// glibc has added the base to these addresses already, and other loaders have not.
  template <typename Record>
  const Record* at(Elf64_Sxword tag) {
    return reinterpret_cast<const Record*>(tags_[tag] + (tags_[tag] < base_ ? base_ : 0));
  }

  void overwrite(u64 address, void* function) const {
    const auto page_bytes = static_cast<u64>(sysconf(_SC_PAGESIZE));
    void* const page = reinterpret_cast<void*>(address / page_bytes * page_bytes);
    const bool is_protected = address / page_bytes < protected_end_ / page_bytes;
    if (is_protected && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    std::atomic_ref(*reinterpret_cast<void**>(address)).store(function);
    if (is_protected) mprotect(page, page_bytes, PROT_READ);
  }

  u64 base_;
  u64 protected_end_ = 0;  // The loader has made the whole pages of pointers below this read-only.
  std::map<Elf64_Sxword, u64> tags_;
};

}  // namespace

void make_new_statics_last(std::initializer_list<std::string_view> prefixes) {
  static auto& done = *new std::set<u64>;
  static auto& mutex = *new std::mutex;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
    const std::string_view path = library->dlpi_name, file = path.substr(path.rfind('/') + 1);
    const auto names_it = [&](std::string_view prefix) { return file.starts_with(prefix); };
    if (std::ranges::any_of(*static_cast<decltype(prefixes)*>(wanted), names_it) &&
        done.insert(library->dlpi_addr).second)
      Image(*library).bind("__cxa_atexit", reinterpret_cast<void*>(never_destroy));
    return 0;
  };
  const std::scoped_lock lock(mutex);
  dl_iterate_phdr(visit, &prefixes);
}

}  // namespace rtk

#include "base/elf.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/files.h"

namespace rtk {
namespace {

std::string_view slice(std::string_view bytes, u64 offset, u64 size) {
  return offset <= bytes.size() ? bytes.substr(offset, size) : std::string_view{};
}

template <typename Record>
Record record_at(std::string_view bytes, u64 offset) {
  Record record{};
  if (const std::string_view part = slice(bytes, offset, sizeof(record)); part.size() == sizeof(record)) {
    std::memcpy(&record, part.data(), part.size());
  }
  return record;
}

std::string_view string_at(std::string_view table, u64 offset) {
  const std::string_view rest = slice(table, offset, table.size());
  return rest.substr(0, rest.find('\0'));
}

}  // namespace

std::string_view elf_section(std::string_view file, std::string_view name) {
  if (!file.starts_with(ELFMAG)) return {};
  const auto header = record_at<Elf64_Ehdr>(file, 0);
  const auto section = [&](u64 index) {
    return record_at<Elf64_Shdr>(file, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const auto content = [&](const Elf64_Shdr& of) { return slice(file, of.sh_offset, of.sh_size); };
  const std::string_view names = content(section(header.e_shstrndx));
  for (u64 index = 0; index < header.e_shnum; ++index) {
    if (string_at(names, section(index).sh_name) == name) return content(section(index));
  }
  return {};
}

std::vector<std::string> needed_libraries(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t size = file.number() < 0 ? 0 : lseek(file.number(), 0, SEEK_END);
  void* const mapping = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0) : MAP_FAILED;
  if (mapping == MAP_FAILED) return {};

  const std::string_view bytes(static_cast<const char*>(mapping), size);
  const std::string_view entries = elf_section(bytes, ".dynamic");
  std::vector<std::string> names;
  for (u64 at = 0; at < entries.size(); at += sizeof(Elf64_Dyn)) {
    const auto entry = record_at<Elf64_Dyn>(entries, at);
    if (entry.d_tag == DT_NEEDED) names.emplace_back(string_at(elf_section(bytes, ".dynstr"), entry.d_un.d_val));
  }
  munmap(mapping, size);
  return names;
}

}  // namespace rtk

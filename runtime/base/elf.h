// Just enough of 64-bit ELF to look into code objects and shared libraries. What is malformed reads as empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rtk {

std::string_view elf_section(std::string_view file, std::string_view name);

/// The sonames that the shared library at `path` is linked against.
std::vector<std::string> needed_libraries(const std::string& path);

}  // namespace rtk

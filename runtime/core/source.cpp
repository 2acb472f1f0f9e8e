#include "core/source.h"

#include <algorithm>

namespace rtk {
namespace {

void add_headers_named_in(std::string_view text, std::span<const SourceFile> files, std::vector<SourceFile>& found) {
  for (const std::string_view quoted : split(text, '"')) {
    const auto file = std::ranges::find(files, quoted, &SourceFile::path);
    if (file == files.end() || std::ranges::count(found, quoted, &SourceFile::path) > 0) continue;
    found.push_back(*file);
    add_headers_named_in(file->text, files, found);
  }
}

}  // namespace

Program gather(std::string text, std::span<const SourceFile> more) {
  std::vector<SourceFile> files(more.begin(), more.end());
  files.insert(files.end(), embedded_templates().begin(), embedded_templates().end());
  Program program{std::move(text), {}};
  add_headers_named_in(program.text, files, program.headers);
  return program;
}

Hash Program::hash() const {
  Hash all = hash_bytes(text);
  for (const SourceFile& header : headers) all = hash_parts({all.hex(), header.path, header.text});
  return all;
}

}  // namespace rtk

#include "core/source.h"

#include <algorithm>
#include <cctype>
#include <set>

namespace rtk {
namespace {

/// What follows the `#` of a preprocessor line; empty for any other line.
std::string_view directive_of(std::string_view line) {
  line = trim(line);
  return line.starts_with('#') ? trim(line.substr(1)) : std::string_view{};
}

class Flattener {
 public:
  explicit Flattener(std::span<const SourceFile> files) : files_(files) {}

  void emit(const SourceFile& file) {
    mark(file, 1);
    for (int number = 1; const std::string_view line : split(file.text, '\n')) {
      ++number;
      const std::string_view directive = directive_of(line);
      if (const SourceFile* header = included_by(directive)) {
        include(*header);
        mark(file, number);
        continue;
      }
      if (directive != "pragma once") out_ += line;
      out_ += '\n';
      if (directive.starts_with("if")) ++open_conditions_;
      if (directive.starts_with("endif")) --open_conditions_;
      // A skipped branch skips its #line directives too, so the count is set again wherever one can end.
      if (directive.starts_with("el") || directive.starts_with("endif")) mark(file, number);
    }
  }

  std::string take() { return std::move(out_); }

 private:
  void mark(const SourceFile& file, int line) { out_ += cat("#line ", line, " \"", file.path, "\"\n"); }

  const SourceFile* included_by(std::string_view directive) const {
    const std::vector<std::string_view> parts = split(directive, '"');
    if (parts.size() < 3 || trim(parts[0]) != "include") return nullptr;
    const auto found = std::ranges::find(files_, parts[1], &SourceFile::path);
    return found == files_.end() ? nullptr : &*found;
  }

  /// A header that was met under an #if may not have been compiled, so it is emitted again and a guard decides.
  void include(const SourceFile& header) {
    if (!done_.insert(header.path).second) return;
    const bool conditional = open_conditions_ > 0;
    std::string guard = cat("RT_ONCE_", header.path);
    std::ranges::replace_if(guard, [](unsigned char letter) { return letter > 'z' || std::isalnum(letter) == 0; }, '_');
    out_ += cat("#ifndef ", guard, "\n#define ", guard, '\n');
    emit(header);
    out_ += "#endif\n";
    if (conditional) done_.erase(header.path);
  }

  std::span<const SourceFile> files_;
  std::set<std::string_view> done_;
  int open_conditions_ = 0;
  std::string out_;
};

}  // namespace

std::string flatten(const SourceFile& main, std::span<const SourceFile> files) {
  Flattener flattener(files);
  flattener.emit(main);
  return flattener.take();
}

}  // namespace rtk

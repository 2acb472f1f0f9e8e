// A problem is a call without its addresses. It has one text form: "transpose_copy dtype=bf16 m=50304 n=768".
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "rt/abi.h"

namespace rt {

class Problem {
 public:
  /// Checks the text. A `config` such as "block_m=64 num_warps=4" overrides the text's own config fields.
  static Problem parse(const std::string& text, const std::string& config = {}) {
    if (text.find('\0') != std::string::npos) throw Error(ErrorKind::invalid_argument, "a problem has a zero byte");
    return Problem(detail::text_from(rt_problem_parse, text.c_str(), detail::or_null(config)));
  }

  /// The canonical spelling, which `parse` reads back.
  const std::string& text() const noexcept { return text_; }

  friend bool operator==(const Problem&, const Problem&) = default;

 private:
  explicit Problem(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

namespace detail {

inline std::vector<Problem> from_lines(const std::string& lines) {
  std::vector<Problem> problems;
  for (std::size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    end = lines.find('\n', begin);
    problems.push_back(Problem::parse(lines.substr(begin, end - begin)));
  }
  return problems;
}

inline std::string to_lines(const std::vector<Problem>& problems) {
  std::string lines;
  for (const Problem& problem : problems) lines += problem.text() + '\n';
  return lines;
}

}  // namespace detail

struct ManifestOptions {
  bool sized = false;  ///< Refuse a problem with a size that is left out or zero, which cannot be timed.
};

/// A manifest holds one problem a line, with `#` comments.
inline std::vector<Problem> read_manifest(const std::string& path, const ManifestOptions& options = {}) {
  const rt_manifest_options c{sizeof(c), options.sized ? 1 : 0, nullptr};
  return detail::from_lines(detail::text_from(rt_read_manifest, path.c_str(), &c));
}

/// Replaces the file, whole or not at all.
inline void write_manifest(const std::string& path, const std::vector<Problem>& problems) {
  detail::check(rt_write_manifest(path.c_str(), detail::to_lines(problems).c_str()));
}

}  // namespace rt

// A problem is a call without its addresses. It has one text form: "transpose_copy dtype=bf16 m=50304 n=768".
#pragma once

#include <cstdint>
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
  for (const std::string& line : lines_of(lines)) problems.push_back(Problem::parse(line));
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

/// What a line is timed on: a problem for each of `tokens` if its token count is open, and otherwise itself. With no
/// list, the counts go from 1 to 8192. A line that leaves out another size is refused.
inline std::vector<Problem> at_token_counts(const Problem& line, const std::vector<std::int64_t>& tokens = {}) {
  return detail::from_lines(detail::text_from(rt_problem_at_token_counts, line.text().c_str(), tokens.data(),
                                              static_cast<std::int32_t>(tokens.size())));
}

/// Replaces the file, whole or not at all.
inline void write_manifest(const std::string& path, const std::vector<Problem>& problems) {
  detail::check(rt_write_manifest(path.c_str(), detail::to_lines(problems).c_str()));
}

}  // namespace rt

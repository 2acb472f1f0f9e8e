// Building and reading text, with no regard to the host's locale.
#pragma once

#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace rtk {

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char letter) { out += letter; }
void append(std::string& out, float value);
void append(std::string& out, DType dtype);
void append(std::string& out, Device device);
std::string to_text(const Dims& dims);

/// A template, or else any string would convert to Dims.
void append(std::string& out, const std::same_as<Dims> auto& dims) { out += to_text(dims); }

template <std::integral Integer>
void append(std::string& out, Integer value) {
  out += std::to_string(value);
}

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  for (const auto& item : items) {
    if (!out.empty()) out += separator;
    append(out, item);
  }
  return out;
}

/// Throws. The text is built out of line, so a check on the warm path costs only its branch.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, cat(parts...));
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorKind::invalid_argument, parts...);
}

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

/// The user's text in quotes, safe for a one-line message: cut short, with unprintable bytes escaped.
std::string quote(std::string_view text);

/// A decimal integer that fills the whole text.
std::optional<i64> parse_integer(std::string_view text);

/// "unknown op 'transpos_copy'; did you mean 'transpose_copy'? (one of: ...)"
[[noreturn]] void refuse_unknown(std::string_view what, std::string_view word, std::span<const std::string_view> known);

/// The position of `word` in `known`; anything else is refused as above.
int index_of(std::string_view what, std::string_view word, std::span<const std::string_view> known);

/// Reads our type names and PyTorch's, in lower case.
DType parse_dtype(std::string_view text);
Device parse_device(std::string_view text);

}  // namespace rtk

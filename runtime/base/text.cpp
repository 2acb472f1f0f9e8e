#include "base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

namespace rtk {
namespace {

using namespace std::string_view_literals;

using rt::detail::dtypes;

constexpr std::array<std::pair<std::string_view, DType>, 6> pytorch_aliases{{{"short", DType::i16},
                                                                             {"int", DType::i32},
                                                                             {"long", DType::i64},
                                                                             {"half", DType::f16},
                                                                             {"float", DType::f32},
                                                                             {"double", DType::f64}}};
constexpr std::array device_kinds{"cpu"sv, "cuda"sv, "hip"sv};

constexpr std::size_t longest_quote = 60;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void append(std::string& out, float value) {
  std::array<char, 32> digits{};
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

void append(std::string& out, DType dtype) {
  const int code = static_cast<int>(dtype);
  out += size_of(dtype) != 0 ? std::string(dtypes[code - 1].name) : cat("type code ", code);
}

void append(std::string& out, Device device) { out += device.text(); }

std::string to_text(const Dims& dims) { return cat('[', join(dims), ']'); }

std::string lowercase(std::string_view text) {
  std::string out(text);
  for (char& letter : out) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return out;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

std::string quote(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "'";
  for (const char letter : text.substr(0, longest_quote)) {
    const auto byte = static_cast<u8>(letter);
    out += byte >= ' ' && byte <= '~' ? cat(letter) : cat("\\x", hex[byte / 16], hex[byte % 16]);
  }
  return out + (text.size() > longest_quote ? "...'" : "'");
}

std::optional<i64> parse_integer(std::string_view text) {
  i64 value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

void refuse_unknown(std::string_view what, std::string_view word, std::span<const std::string_view> known) {
  // The beginning of a name is nearer to it than any other name that differs by more than one letter.
  const auto distance = [&](std::string_view name) {
    const std::size_t edits = edit_distance(word.substr(0, longest_quote), name);
    return word.size() >= 3 && name.starts_with(word) ? 2 + (edits > 1 ? 1 : 0) : 2 * edits;
  };
  const std::string_view nearest = *std::ranges::min_element(known, {}, distance);
  const bool close = distance(nearest) <= std::max(word.size(), nearest.size()) + 1;
  refuse("unknown ", what, ' ', quote(word), close ? cat("; did you mean '", nearest, "'?") : "",
         " (one of: ", join(known), ')');
}

int index_of(std::string_view what, std::string_view word, std::span<const std::string_view> known) {
  const auto found = std::ranges::find(known, word);
  if (found == known.end()) refuse_unknown(what, word, known);
  return static_cast<int>(found - known.begin());
}

DType parse_dtype(std::string_view text) {
  if (text.starts_with("torch.")) text.remove_prefix("torch."sv.size());
  for (const auto& [alias, dtype] : pytorch_aliases) {
    if (text == alias) return dtype;
  }
  if (text == "fp8") refuse("unknown type 'fp8'; did you mean 'e4m3' or 'e5m2'?");
  const bool as_pytorch = text.find("float") != std::string_view::npos || text.find("int") != std::string_view::npos;
  std::array<std::string_view, dtypes.size()> names;
  std::ranges::transform(dtypes, names.begin(),
                         [&](const auto& type) { return as_pytorch ? type.torch_name : type.name; });
  return dtypes[index_of("type", text, names)].dtype;
}

Device parse_device(std::string_view text) {
  const std::string lower = lowercase(trim(text));
  const std::vector<std::string_view> parts = split(lower, ':');
  const auto kind = static_cast<DeviceKind>(index_of("device", parts[0], device_kinds));
  const i64 index = parts.size() == 1 ? 0 : parse_integer(parts[1]).value_or(-1);
  if (parts.size() > 2 || index < 0 || index > INT32_MAX || (kind == DeviceKind::cpu && index != 0)) {
    refuse("device ", quote(text), " should be cpu, cuda:N or hip:N");
  }
  return {kind, static_cast<int>(index)};
}

}  // namespace rtk

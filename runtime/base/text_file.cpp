#include "base/text_file.h"

#include "base/text.h"

namespace rtk {
namespace {

void append_utf8(std::string& out, u32 code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  int tail = 1;
  if (code >= 0x800) tail = code >= 0x10000 ? 3 : 2;
  out += static_cast<char>((0xff80 >> tail) | (code >> (6 * tail)));
  while (tail-- > 0) out += static_cast<char>(0x80 | ((code >> (6 * tail)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) refuse("the text is UTF-16 but ends in half a character");
  const auto unit = [&](std::size_t at) -> u32 {
    return static_cast<u8>(bytes[at + (big_endian ? 0 : 1)]) << 8 | static_cast<u8>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string out;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    u32 code = unit(at);
    if (code >> 10 == 0x36 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0x37) {  // A surrogate pair.
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(out, code);
  }
  return out;
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return from_utf16(bytes, false);
  if (bytes.starts_with("\xfe\xff")) return from_utf16(bytes, true);
  // Our formats all begin with an ASCII character, whose UTF-16 form has one zero byte.
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) return from_utf16(bytes, bytes[0] == 0);
  return std::string(bytes);
}

}  // namespace

std::string normalise_text(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"\xef\xbb\xbf", ""},  // A byte-order mark; joining two files leaves one in the middle.
      {"\xc2\xa0", " "},
      {"\r\n", "\n"},
      {"\r", "\n"}};
  const std::string utf8 = to_utf8(bytes);
  std::string out;
  for (std::string_view rest = utf8; !rest.empty();) {
    std::pair<std::string_view, std::string_view> step{rest.substr(0, 1), rest.substr(0, 1)};
    for (const auto& replacement : replacements) {
      if (rest.starts_with(replacement.first)) {
        step = replacement;
        break;
      }
    }
    out += step.second;
    rest.remove_prefix(step.first.size());
  }
  return out;
}

}  // namespace rtk

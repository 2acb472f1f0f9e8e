#include "base/text_file.h"

#include <iconv.h>

#include "base/text.h"

namespace rtk {
namespace {

std::string to_utf8(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    refuse("this system cannot read UTF-16; save the text as UTF-8");
  std::string utf8(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = utf8.data();
  std::size_t left = bytes.size(), room = utf8.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  if (left != 0) refuse("the text is UTF-16, but byte ", bytes.size() - left, " begins no whole character");
  return utf8.substr(0, utf8.size() - room);
}

}  // namespace

std::string normalise_text(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"\xef\xbb\xbf", ""},  // A byte-order mark; joining two files leaves one in the middle.
      {"\xc2\xa0", " "},
      {"\r\n", "\n"},
      {"\r", "\n"}};
  const std::string utf8 = to_utf8(bytes);
  if (utf8.find('\0') != std::string::npos)
    refuse("there is a zero byte, so this is not text; if it is UTF-16, save it with a byte-order mark or as UTF-8");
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

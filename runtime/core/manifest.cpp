#include "core/manifest.h"

#include "base/text.h"
#include "base/text_file.h"
#include "core/op.h"

namespace rtk {

std::vector<Problem> parse_manifest(std::string_view bytes, std::string_view name, OpTable ops, bool sized,
                                    std::vector<std::string>* unregistered) {
  std::vector<Problem> problems;
  int number = 1;
  try {
    const std::string text = normalise_text(bytes);
    for (const std::string_view line : split(text, '\n')) {
      const std::string_view content = trim(line.substr(0, line.find('#')));
      if (unregistered != nullptr && is_unregistered_template(content, ops)) {
        unregistered->emplace_back(content);
      } else if (!content.empty()) {
        problems.push_back(parse_problem(content, ops));
        if (sized && problems.back().closed().is_empty()) refuse("a size is 0, so there is nothing to time");
      }
      ++number;
    }
  } catch (const Error& error) {
    fail(error.kind(), name, ':', number, ": ", error.what());
  }
  return problems;
}

}  // namespace rtk

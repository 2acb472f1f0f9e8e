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

Problem line_of(Problem call) {
  for (u64 open = call.op->open_sizes(); open != 0; open &= open - 1) call[std::countr_zero(open)] = Field::unset;
  // A line with no size to leave out covers only the layout that it names.
  if (call.is_open()) call.layout.reset();
  return call;
}

Problem widest_line_of(Problem call) {
  for (int at = 0; const Field& field : call.op->fields) {
    if (field.kind == Field::Kind::size) call[at] = Field::unset;
    ++at;
  }
  return line_of(call);
}

void check_token_counts(std::span<const i64> tokens) {
  constexpr i64 most_counts = 1024;
  if (std::ssize(tokens) > most_counts)
    refuse("there are ", tokens.size(), " token counts; the limit is ", most_counts);
  for (const i64 count : tokens) {
    if (count < 1) refuse("a token count is ", count, "; it should be at least 1");
  }
}

std::vector<Problem> at_token_counts(const Problem& line, std::span<const i64> tokens) {
  check_token_counts(tokens);
  const int field = line.op->token_field();
  if (field < 0 || line[field] != Field::unset) return {line.closed()};
  std::vector<Problem> problems;
  for (const i64 count : tokens.empty() ? std::span(token_ladder) : tokens) {
    Problem rung = line;
    rung[field] = count;
    rung = rung.closed();
    line.op->check(rung);
    if (std::ranges::count(problems, rung) == 0) problems.push_back(rung);
  }
  return problems;
}

}  // namespace rtk

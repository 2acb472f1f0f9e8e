// The manual's calls and its tables of problem text, on whichever page, against the ops' descriptions.
#include <filesystem>
#include <set>

#include "api/process.h"
#include "support/rig.h"

namespace test {
namespace {

using Words = std::set<std::string>;

std::string whole_manual() {
  std::string text;
  for (const auto& page : std::filesystem::recursive_directory_iterator(source_path("docs"))) {
    if (page.path().extension() == ".md") text += contents(page.path()) + '\n';
  }
  return text;
}

/// The words of a table's cell that are set as code.
Words code_in(std::string_view cell) {
  Words words;
  const std::vector<std::string_view> pieces = split(cell, '`');
  for (std::size_t at = 1; at < pieces.size(); at += 2) {
    for (const std::string_view word : split(pieces[at], ' ')) words.emplace(word);
  }
  return words;
}

/// A row lists all that its ops have between them. "The same" among its options takes in the row above.
struct TableRow {
  Words ops;
  Words sizes;
  Words options;
};

std::vector<TableRow> problem_tables(const std::string& manual) {
  std::vector<TableRow> rows;
  bool in_table = false;
  for (const std::string_view line : split(manual, '\n')) {
    in_table = line.starts_with("| Op | Sizes | Options") || (in_table && line.starts_with('|'));
    if (!in_table || !line.starts_with("| `")) continue;
    const std::vector<std::string_view> cells = split(line, '|');
    TableRow row{code_in(cells.at(1)), code_in(cells.at(2)), code_in(cells.at(3))};
    if (trim(cells[3]).starts_with("the same")) row.options.merge(Words(rows.back().options));
    rows.push_back(row);
  }
  return rows;
}

/// A name alone suits a field that has no default, or whose 0 says that it is absent or follows from the others.
bool describes(std::string_view word, const Field& field) {
  const std::vector<std::string_view> sides = split(word, '=');
  if (sides[0] != field.name) return false;
  if (sides.size() == 1) return field.fallback == Field::unset || field.fallback == 0;
  if (field.fallback == Field::unset) return false;
  switch (field.kind) {
    case Field::Kind::flag: return sides[1] == (field.fallback != 0 ? "true" : "false");
    case Field::Kind::choice: return sides[1] == field.choices[field.fallback];
    case Field::Kind::real: return as_field(std::stof(std::string(sides[1]))) == field.fallback;
    case Field::Kind::dtype: return as_field(parse_dtype(sides[1])) == field.fallback;
    default: return parse_integer(sides[1]) == field.fallback;
  }
}

TEST(Manual, TabulatesEveryOpsProblemTextWithItsDefaults) {
  const std::vector<const Op*> ops = builtin_ops();
  Words tabulated;
  for (const TableRow& row : problem_tables(whole_manual())) {
    Words unclaimed = row.sizes;
    unclaimed.merge(Words(row.options));
    for (const std::string& name : row.ops) {
      const auto op = std::ranges::find(ops, name, &Op::name);
      ASSERT_NE(op, ops.end()) << "there is no op " << name;
      tabulated.insert(name);
      for (const Field& field : (*op)->fields) {
        const Words& column = field.kind == Field::Kind::size ? row.sizes : row.options;
        const auto word = std::ranges::find_if(column, [&](const std::string& one) { return describes(one, field); });
        ASSERT_NE(word, column.end()) << "the row of " << name << " lacks " << field.name << ", or its default";
        unclaimed.erase(*word);
      }
    }
    EXPECT_EQ(join(unclaimed), "") << "these are not fields of " << join(row.ops);
  }
  for (const Op* op : ops) EXPECT_TRUE(tabulated.contains(std::string(op->name))) << "no table has " << op->name;
}

/// What is between the parentheses of each `name(...)` that begins a piece of code or a line.
std::vector<std::string> calls_in(const std::string& manual, std::string_view name) {
  std::vector<std::string> calls;
  for (const char before : {'`', '\n'}) {
    const std::string opening = cat(before, name, '(');
    for (std::size_t at = 0; (at = manual.find(opening, at)) != std::string::npos;) {
      std::string& call = calls.emplace_back();
      at += opening.size();
      for (int depth = 0; (depth += (manual.at(at) == '(') - (manual[at] == ')')) >= 0; ++at) call += manual[at];
    }
  }
  return calls;
}

/// "x, {width, pre}" and "x, *, width, pre=()" both become "x, *, width, pre".
std::string names_in(std::string call) {
  if (const std::size_t brace = call.find('{'); brace != std::string::npos) call.replace(brace, 1, "*,");
  std::ranges::replace(call, '\n', ' ');
  std::vector<std::string_view> names = split(call, ',');
  for (std::string_view& name : names) name = trim(name.substr(0, name.find_first_of("=}")));
  return join(names);
}

/// A call without braces may be an example, or another function of the same name.
TEST(Manual, GivesEveryOpsCallWithAllItsParametersInOrder) {
  const std::string manual = whole_manual();
  for (const Op* op : builtin_ops()) {
    const std::string described = names_in(std::string(op->call));
    bool found = false;
    for (const std::string& call : calls_in(manual, op->name)) {
      found |= names_in(call) == described;
      if (call.find('{') == std::string::npos) continue;
      EXPECT_EQ(names_in(call), described) << "in a call of " << op->name;
    }
    EXPECT_TRUE(found) << "no page has " << op->name << '(' << described << ')';
  }
}

}  // namespace
}  // namespace test

#include "core/problem.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "base/text.h"
#include "core/op.h"

namespace rtk {
namespace {

using Kind = Field::Kind;

constexpr std::size_t longest_text = 2048;
constexpr std::string_view layout_names[] = {"dense", "unaligned", "strided"};

/// Calls `assign(position in names, value)` for each `name=value`.
template <typename Assign>
void read_assignments(std::span<const std::string> words, std::span<const std::string_view> names, Assign assign) {
  std::vector<bool> seen(names.size());
  for (const std::string& word : words) {
    const auto [name, value] = split_assignment(word);
    const int position = index_of("field", name, names);
    if (seen[position]) refuse(name, " is given twice");
    seen[position] = true;
    assign(position, value);
  }
}

i64 parse_count(std::string_view name, std::string_view text, i64 most) {
  const i64 value = parse_integer(text).value_or(-1);
  if (value < 0 || value > most) refuse(name, " is ", quote(text), "; it should be a whole number from 0 to ", most);
  return value;
}

void add_config_names(std::vector<std::string_view>& names) {
  for (const auto& [name, member] : config_fields) names.push_back(name);
}

void assign_config(Config& config, int position, std::string_view text) {
  const auto& [name, member] = config_fields[position];
  if (member == &Config::tma) {
    config.tma = parse_value({name, Kind::flag}, text) != 0 ? 1 : -1;
  } else {
    config.*member = static_cast<int>(parse_count(name, text, INT32_MAX));
  }
}

void read_fields(Problem& problem, std::span<const Field> fields, std::span<const std::string> words) {
  const int count = static_cast<int>(fields.size());
  std::vector<std::string_view> names;
  for (int field = 0; field < count; ++field) {
    names.push_back(fields[field].name);
    problem[field] = fields[field].kind == Kind::size ? Field::unset : fields[field].fallback;
  }
  names.emplace_back("layout");
  add_config_names(names);

  read_assignments(words, names, [&](int position, std::string_view text) {
    if (position < count) {
      problem[position] = parse_value(fields[position], text);
    } else if (position == count) {
      problem.layout = all_layouts[index_of("layout", text, layout_names)];
    } else {
      assign_config(problem.config, position - count - 1, text);
    }
  });
  for (int field = 0; field < count; ++field) {
    if (fields[field].kind != Kind::size && problem[field] == Field::unset) refuse(fields[field].name, " is missing");
  }
}

/// The first size that was left out and has no fallback.
const Field* missing_size(const Problem& problem) {
  for (int at = 0; const Field& field : problem.op->fields) {
    if (problem[at++] == Field::unset && field.fallback == Field::unset) return &field;
  }
  return nullptr;
}

}  // namespace

std::vector<std::string> words_of(std::string_view text) {
  const bool names_matrix = lowercase(text.substr(0, longest_text)).find("matrix") != std::string::npos;
  const std::size_t limit = longest_text + (names_matrix ? Field::longest_name : 0);
  if (text.size() > limit) refuse("the text has ", text.size(), " bytes; the limit is ", limit);
  const auto joins = [](char letter) { return letter == '=' || letter == ','; };
  const auto stands_alone = [](std::string_view word) { return word == "|" || word == ";" || word == ":"; };
  std::vector<std::string> words;
  bool after_blank = true;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string letter = lowercase(text.substr(at, 1));
    if (std::exchange(after_blank, trim(letter).empty()) && !after_blank && !words.empty() && !joins(letter[0]) &&
        !joins(words.back().back()))
      words.emplace_back();
    if (after_blank) continue;
    // A matrix's name has a colon too.
    const bool is_in_value = !words.empty() && words.back().find('=') != std::string::npos;
    const bool separates = stands_alone(letter) && !(letter == ":" && is_in_value);
    if (words.empty() || (!words.back().empty() && (separates || stands_alone(words.back())))) words.emplace_back();
    if (letter != "\"" && letter != "'") {
      words.back() += letter;
      continue;
    }
    const std::size_t end = text.find(letter, at + 1);
    if (end == std::string_view::npos) refuse("the quotation that begins ", quote(text.substr(at)), " has no end");
    words.back() += cat('"', text.substr(at + 1, end - at - 1), '"');
    at = end;
  }
  return words;
}

std::pair<std::string_view, std::string_view> split_assignment(std::string_view word) {
  const std::size_t equals = word.find('=');
  const std::string_view value = equals != std::string_view::npos ? word.substr(equals + 1) : "";
  if (value.empty() || (value.find('=') != std::string_view::npos && !value.starts_with('"')))
    refuse(quote(word), " should be name=value");
  return {word.substr(0, equals), value};
}

i64 parse_value(const Field& field, std::string_view text) {
  switch (field.kind) {
    case Kind::size: return parse_count(field.name, text, INT64_MAX);
    case Kind::integer: return parse_count(field.name, text, INT32_MAX);
    case Kind::flag: {
      constexpr std::string_view spellings[] = {"false", "true", "0", "1"};
      return index_of(cat("value of ", field.name), text, spellings) % 2;
    }
    case Kind::choice: return index_of(cat("value of ", field.name), text, field.choices);
    case Kind::real: {
      float value = 0;
      const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
      if (error != std::errc{} || end != text.end() || std::isnan(value)) {
        refuse(field.name, " is ", quote(text), "; it should be a number that an f32 holds");
      }
      return as_field(value);
    }
    case Kind::named: return field.names->parse(text);
    case Kind::dtype: return as_field(parse_dtype(text));
    case Kind::dtypes: {
      const std::vector<std::string_view> names = split(text, ',');
      if (names.size() > 2) refuse(field.name, " is ", quote(text), "; it should be one or two types");
      return as_field(parse_dtype(names[0]), names.size() == 2 ? parse_dtype(names[1]) : DType{});
    }
  }
  return Field::unset;
}

std::string value_text(const Problem& problem, int field) {
  switch (problem.op->fields[field].kind) {
    case Kind::flag: return problem[field] != 0 ? "true" : "false";
    case Kind::choice: return cat(problem.op->fields[field].choices[problem[field]]);
    case Kind::real: return cat(problem.real(field));
    case Kind::named: return problem.op->fields[field].names->name(problem[field]);
    case Kind::dtype:
    case Kind::dtypes:
      return cat(problem.dtype(field), problem.dtype(field, 1) != DType{} ? cat(',', problem.dtype(field, 1)) : "");
    default: return cat(problem[field]);
  }
}

bool is_layout_or_config(std::string_view name) {
  return name == "layout" || std::ranges::any_of(config_fields, [&](const auto& field) { return field.first == name; });
}

void read_layout_and_config(std::span<const std::string> words, Problem& problem) { read_fields(problem, {}, words); }

bool Problem::is_open() const { return missing_size(*this) != nullptr; }

bool Problem::is_empty() const {
  for (int at = 0; const Field& field : op->fields) {
    if (values[at++] == 0 && field.kind == Kind::size) return true;
  }
  return false;
}

Problem Problem::closed() const {
  if (const Field* field = missing_size(*this)) op->refuse(field->name, " is missing, and this needs every size");
  Problem call = *this;
  for (int at = 0; const Field& field : op->fields) {
    if (call[at] == Field::unset) call[at] = field.fallback;
    ++at;
  }
  call.layout = layout.value_or(Layout::dense);
  return call;
}

Problem parse_problem(std::string_view text, OpTable ops) {
  const std::vector<std::string> words = words_of(text);
  std::vector<std::string_view> names;
  for (const Op* op : ops) names.push_back(op->name);
  if (words.empty()) refuse("the problem is empty; it should begin with an op (one of: ", join(names), ')');

  const bool names_an_op = std::ranges::count(names, words[0]) > 0;
  for (const Op* op : ops) {
    if (op->grammar != nullptr && op->grammar->claims(words, names_an_op)) return op->grammar->parse(words);
  }

  Problem problem{.op = ops[index_of("op", words[0], names)]};
  try {
    read_fields(problem, problem.op->fields, std::span(words).subspan(1));
  } catch (const Error& error) {
    problem.op->refuse(error.what());
  }
  problem.op->check(problem);
  problem.op->make_canonical(problem);
  return problem;
}

const Op* op_named_in(std::string_view text, OpTable ops) {
  text = trim(text);
  const auto op = std::ranges::find(ops, lowercase(text.substr(0, text.find_first_of(" \t"))), &Op::name);
  return op != ops.end() ? *op : nullptr;
}

bool is_unregistered_template(std::string_view text, OpTable ops) {
  return lowercase(trim(text)).starts_with(user_op_prefix) && op_named_in(text, ops) == nullptr;
}

Config parse_config(std::string_view text, Config base) {
  std::string spaced(text);
  std::ranges::replace(spaced, ',', ' ');
  std::vector<std::string_view> names;
  add_config_names(names);
  read_assignments(words_of(spaced), names, [&](int position, auto value) { assign_config(base, position, value); });
  return base;
}

// In an open problem a size or layout that is left out means "any", so there one at its fallback must be spelt.

void append_field(std::string& out, const Problem& problem, int field) {
  const Field& own = problem.op->fields[field];
  const bool implied = problem[field] == own.fallback && !(own.kind == Kind::size && problem.is_open());
  if (problem[field] != Field::unset && !implied) out += cat(' ', own.name, '=', value_text(problem, field));
}

void append(std::string& out, const Problem& problem) {
  problem.op->append_fields(out, problem);
  if (problem.layout && (problem.is_open() || problem.layout != Layout::dense)) {
    out += cat(" layout=", layout_names[static_cast<int>(*problem.layout)]);
  }
  if (problem.config != Config{}) out += cat(' ', to_text(problem.config));
}

std::string to_text(const Config& config) {
  std::vector<std::string> words;
  for (const auto& [name, member] : config_fields) {
    if (config.*member == 0) continue;
    words.push_back(cat(name, '=', member != &Config::tma ? cat(config.*member) : config.tma > 0 ? "true" : "false"));
  }
  return join(words, " ");
}

Config overlay(const Config& wanted, Config otherwise) {
  for (const auto& [name, member] : config_fields) {
    if (wanted.*member != 0) otherwise.*member = wanted.*member;
  }
  return otherwise;
}

}  // namespace rtk

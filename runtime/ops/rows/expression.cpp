#include "ops/rows/expression.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <map>
#include <mutex>

#include "base/fork_gate.h"
#include "base/text.h"

namespace rtk::rows {
namespace {

using Operation = Expression::Operation;

/// In the order of Operation.
constexpr std::string_view words[] = {"v",    "",    "",    "-",    "+",   "-",       "*",       "/",   "<",
                                      "<=",   ">",   ">=",  "==",   "!=",  "where",   "min",     "max", "abs",
                                      "sqrt", "exp", "log", "tanh", "erf", "sigmoid", "logistic"};

/// A call has these beside its tensors, and problem text has the last.
constexpr std::string_view reserved_names[] = {"stream", "config", "max_sms", "pdl", "f"};

constexpr int most_depth = 32;
constexpr int most_expressions = 16384;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) { return (letter >= 'a' && letter <= 'z') || letter == '_'; }

/// By recursive descent. Each function returns the position of the node that it has read.
class Parser {
 public:
  explicit Parser(Expression& result) : result_(result), rest_(result.text) {
    comparison();
    if (!peek().empty()) expected("an operator");
  }

 private:
  int comparison() {
    if (depth_++ > most_depth) fail_here(cat("brackets may go ", most_depth, " deep"));
    int left = sum();
    if (const auto operation = take_one_of(Operation::less, Operation::not_equal)) {
      left = add({*operation, {left, sum()}});
      if (find(Operation::less, Operation::not_equal)) fail_here("comparisons cannot be chained; multiply them");
    }
    --depth_;
    return left;
  }

  int sum() {
    int left = product();
    while (const auto operation = take_one_of(Operation::add, Operation::subtract))
      left = add({*operation, {left, product()}});
    return left;
  }

  int product() {
    int left = signed_term();
    while (const auto operation = take_one_of(Operation::multiply, Operation::divide))
      left = add({*operation, {left, signed_term()}});
    return left;
  }

  int signed_term() {
    bool is_negative = false;
    while (take("-")) is_negative = !is_negative;
    return is_negative ? add({Operation::negate, {term()}}) : term();
  }

  int term() {
    if (take("(")) {
      const int inner = comparison();
      if (!take(")")) expected("an operator or ')'");
      return inner;
    }
    if (const auto function = take_one_of(Operation::where, Operation::logistic)) return call(*function);
    if (take("v")) return add({Operation::value});
    const std::string_view word = peek();
    if (!word.empty() && is_letter(word[0])) return tensor(word);
    if (word.empty() || (!is_digit(word[0]) && word[0] != '.')) expected("v, a number, a name in small letters or '('");
    float number = 0;
    if (const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
        error != std::errc{} || end != word.end())
      expected("a number that an f32 holds");
    take(word);
    return add({Operation::number, {}, number});
  }

  int call(Operation function) {
    Expression::Node node{function};
    const int count = Expression::arguments_of(function);
    const std::string usage =
        cat(Expression::word_of(function), " takes ", count, count == 1 ? " argument" : " arguments");
    for (int at = 0; at < count; ++at) {
      if (!take(at == 0 ? "(" : ",")) expected(cat(at == 0 ? "'('" : "','", ", since ", usage));
      node.arguments[at] = comparison();
    }
    if (!take(")")) expected(cat("')', since ", usage));
    result_.function_calls += function >= Operation::sqrt ? 1 : 0;
    return add(node);
  }

  int tensor(std::string_view name) {
    if (trim(rest_.substr(name.size())).starts_with('('))
      fail_here(cat("there is no such function (one of: ",
                    join(std::span(words).subspan(static_cast<int>(Operation::where))), ')'));
    if (std::ranges::count(reserved_names, name) > 0 || is_layout_or_config(name))
      fail_here("a call has another use for this name; call the tensor something else");
    std::vector<std::string>& tensors = result_.tensors;
    const auto position = static_cast<int>(std::ranges::find(tensors, name) - tensors.begin());
    if (position == Expression::most_tensors) fail_here(cat("an expression may name ", position, " tensors"));
    if (position == std::ssize(tensors)) tensors.emplace_back(name);
    take(name);
    return add({Operation::tensor, {position}});
  }

  int add(const Expression::Node& node) {
    if (result_.nodes.size() == Expression::most_nodes)
      fail_here(cat("an expression may have ", Expression::most_nodes, " terms and operators"));
    result_.nodes.push_back(node);
    return result_.root();
  }

  /// The next name, number or operator. It is empty at the end.
  std::string_view peek() {
    rest_ = trim(rest_);
    const bool is_number = !rest_.empty() && (is_digit(rest_[0]) || rest_[0] == '.');
    const auto carries_on = [&](std::size_t at) {
      const char letter = rest_[at];
      const bool is_exponents_sign =
          (letter == '-' || letter == '+') && at > 0 && (rest_[at - 1] == 'e' || rest_[at - 1] == 'E');
      return is_letter(letter) || is_digit(letter) ||
             (is_number && (letter == '.' || letter == 'E' || is_exponents_sign));
    };
    std::size_t length = 0;
    while (length < rest_.size() && carries_on(length)) ++length;
    const bool ends_in_equals =
        rest_.size() > 1 && rest_[1] == '=' && std::string_view("<>=!").find(rest_[0]) != std::string_view::npos;
    return rest_.substr(0, length > 0 ? length : ends_in_equals ? 2 : 1);
  }

  bool take(std::string_view word) {
    if (peek() != word) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::optional<Operation> find(Operation first, Operation last) {
    for (int at = static_cast<int>(first); at <= static_cast<int>(last); ++at) {
      if (peek() == words[at]) return static_cast<Operation>(at);
    }
    return {};
  }

  std::optional<Operation> take_one_of(Operation first, Operation last) {
    const std::optional<Operation> found = find(first, last);
    if (found) take(peek());
    return found;
  }

  [[noreturn]] void expected(std::string_view what) { fail_here(cat("there should be ", what)); }

  [[noreturn]] void fail_here(std::string_view why) {
    refuse("f is ", quote(result_.text), "; at ", peek().empty() ? "its end" : quote(rest_), ", ", why);
  }

  Expression& result_;
  std::string_view rest_;
  int depth_ = 0;
};

/// They are never destroyed, since ops and kernels refer to them.
struct Known {
  std::mutex mutex;
  std::map<std::string, Expression> by_text;
  std::array<std::atomic<const Expression*>, most_expressions> by_id{};
};

Known& known() {
  static auto& instance = *new Known;
  return instance;
}

}  // namespace

const Expression& Expression::parse(std::string_view text) {
  if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"')) text = text.substr(1, text.size() - 2);
  Expression parsed;
  for (const char& letter : trim(text)) {
    const bool is_blank = trim({&letter, 1}).empty();  // A line of a manifest cannot hold a line break.
    if (!is_blank || !parsed.text.ends_with(' ')) parsed.text += is_blank ? ' ' : letter;
  }
  const Parser parser(parsed);

  const NoFork no_fork;
  const std::scoped_lock lock(known().mutex);
  if (const auto found = known().by_text.find(parsed.text); found != known().by_text.end()) return found->second;
  parsed.id = static_cast<int>(known().by_text.size()) + 1;
  if (parsed.id == most_expressions)
    refuse("a process may have ", most_expressions - 1, " expressions; pass numbers that change as tensors");
  const Expression& kept = known().by_text[parsed.text] = parsed;
  known().by_id[kept.id] = &kept;
  return kept;
}

const Expression& Expression::numbered(i64 id) { return *known().by_id.at(id); }

std::string_view Expression::word_of(Operation operation) { return words[static_cast<int>(operation)]; }

int Expression::arguments_of(Operation operation) {
  if (operation <= Operation::tensor) return 0;
  if (operation == Operation::where) return 3;
  return operation == Operation::negate || operation >= Operation::abs ? 1 : 2;
}

const Field::Names expression_names{[](std::string_view text) -> i64 { return Expression::parse(text).id; },
                                    [](i64 id) { return cat('"', Expression::numbered(id).text, '"'); }};

}  // namespace rtk::rows

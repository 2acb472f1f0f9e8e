// The expression of a map stage, parsed. docs/recipes.md has the grammar.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/problem.h"

namespace rtk::rows {

class Expression {
 public:
  static constexpr int most_tensors = 4;
  static constexpr int most_nodes = 128;

  enum class Operation : u8 {
    value,
    number,
    tensor,
    negate,
    add,
    subtract,
    multiply,
    divide,
    less,
    at_most,
    greater,
    at_least,
    equal,
    not_equal,
    where,
    min,
    max,
    abs,
    sqrt,
    exp,
    log,
    tanh,
    erf,
    sigmoid,
    logistic,
  };

  struct Node {
    Operation operation;
    std::array<int, 3> arguments{};  // Earlier nodes, or a tensor's position.
    float number = 0;
  };

  /// Takes the text with or without its quotation marks. The same text gives the same object, which lives as long as
  /// the process.
  static const Expression& parse(std::string_view text);

  /// It takes no lock.
  static const Expression& numbered(i64 id);

  static std::string_view word_of(Operation operation);
  static int arguments_of(Operation operation);

  int root() const { return static_cast<int>(nodes.size()) - 1; }

  int id = 0;
  std::string text;
  std::vector<Node> nodes;
  std::vector<std::string> tensors;
  int function_calls = 0;  // Of those that take many instructions.
};

extern const Field::Names expression_names;

}  // namespace rtk::rows

// An op's description, read from the library once.
#pragma once

#include <vector>

#include "interpreter.h"
#include "rt/rtkernels_c.h"

namespace rtpy {

struct Parameter : rt_parameter {
  /// For a choice or a type: the C ABI's number for each name.
  nb::dict codes;
  /// For an optional choice: its default's name, interned as Python's own literals are.
  nb::object default_choice;
  /// The output that is written to this input if it is left out, or -1.
  int stands_in_for = -1;
};

struct Op {
  /// The room that a call has on its stack.
  static constexpr int most_parameters = 64;

  explicit Op(const rt_op* found);

  const rt_op* handle;
  const char* name = nullptr;
  const char* text = nullptr;
  bool is_recipe = false;
  nb::dict positions;  // Of each parameter, by its name.
  std::vector<Parameter> parameters;
};

}  // namespace rtpy

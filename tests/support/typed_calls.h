// Each built-in op as a C program and a C++ program call it.
#pragma once

#include <map>

#include "support/named_values.h"

namespace test {

/// Both pass every parameter of the op.
struct TypedCalls {
  rt_status (*c)(NamedValues& v);
  void (*cpp)(NamedValues& v);
};

/// By the op's name.
extern const std::map<std::string_view, TypedCalls> typed_calls;

}  // namespace test

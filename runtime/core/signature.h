// The one description of an op's arguments. The C entry points, the generic call, the Python functions and PyTorch's
// schemas all follow from it, or are tested against it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/call.h"
#include "core/problem.h"
#include "rt/c/generic.h"

namespace rtk {

struct Signature {
  std::string_view name;
  int revision = 1;  // Raise it when a config comes to mean something else, to retire the op's tuning records.
  std::span<const Field> fields;
  std::span<const Operand> operands;

  /// The arguments in their order, as Python spells them: "x, out, *, width, pre". A name is that of an operand, of a
  /// pair of them such as pre[0] and pre[1], or else of a field. The fields that are not named follow from the tensors.
  /// Released callers pass arguments by position, so a new one goes at the end.
  std::string_view call{};

  bool moves_bytes = false;          // Even NaN payloads are part of the result.
  bool has_reference = true;         // Otherwise the default config's result stands in for it.
  bool is_collective = false;        // It is called through a communicator.
  bool runs_empty = false;           // A size of 0 may leave outputs to write, as in a sum over no columns.
  bool has_fixed_cluster = false;    // Its source may count on the size of its cluster.
  bool may_be_inexact = false;       // Two of its kernels may give different bytes.
  const Grammar* grammar = nullptr;  // For ops that are akin to this one, and are made from problem text.
};

/// One argument of a call, and where in a Call it goes.
struct Parameter {
  enum class Kind : u8 {
    tensor = RT_PARAMETER_TENSOR,
    vectors = RT_PARAMETER_VECTORS,
    tensor_map = RT_PARAMETER_TENSOR_MAP,
    integer = RT_PARAMETER_INTEGER,
    flag = RT_PARAMETER_FLAG,
    real = RT_PARAMETER_REAL,
    choice = RT_PARAMETER_CHOICE,
    dtype = RT_PARAMETER_DTYPE,
    scalar = RT_PARAMETER_SCALAR,
    lamport = RT_PARAMETER_LAMPORT,
    communicator = RT_PARAMETER_COMMUNICATOR,
    matrix = RT_PARAMETER_MATRIX,
  };

  std::string name;
  Kind kind;
  int position = -1;  // Among the operands or among the fields, if it is either.
  bool keyword = false;
  bool optional = false;
  std::string choices{};
  DType scalar_type{};

  bool is_operand() const { return kind <= Kind::tensor_map; }
  bool is_field() const { return (kind >= Kind::integer && kind <= Kind::dtype) || kind == Kind::matrix; }
};

/// Looks up each name of `signature.call`.
std::vector<Parameter> parameters_of(const Signature& signature);

}  // namespace rtk

// The declared arguments of a user's template, one a line. docs/custom-kernels.md gives the grammar.
//
//     x: in dtype[m, n]
//     y: out dtype[m, n] strided rtol=1e-3
//     rows: in i32[k] below=m
//     bias: in f32[n] optional
//     tiles: load bf16[m, n] tile=block_m,64 swizzle=128
//     alpha: f32
//     unroll: const
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/signature.h"
#include "core/tensor_map.h"

namespace rtk {

/// A number that is written out, or is a field of the problem or of its config.
struct Term {
  i64 number = 0;
  int field = -1;
  int Config::* member = nullptr;

  i64 in(const Problem& problem) const {
    return member != nullptr ? problem.config.*member : field >= 0 ? problem[field] : number;
  }
};

struct UserArgument {
  enum class Kind : u8 { pointer, map, scalar, constant, lamport };

  std::string name;
  Kind kind = Kind::scalar;
  Term type;  // A DType; for a constant, its value.
  int operand = -1;
  std::vector<Term> shape;
  Term is_given{1};    // For an optional tensor, its flag.
  double example = 1;  // What the tuner passes for a scalar.

  std::string strides_name;   // Of the member of Params that has its strides. It is empty for a contiguous tensor.
  std::optional<Term> below;  // The tuner fills it with integers from 0 up to, and not including, this.
  bool sorted = false;        // Those integers never fall.

  TensorMapOptions map;  // Without its tile and multicast count, which are these.
  std::vector<Term> tile;
  Term multicast{1};
};

/// Holds the names that its fields and operands point to.
struct UserSignature {
  explicit UserSignature(std::string_view text);
  UserSignature(const UserSignature&) = delete;
  UserSignature& operator=(const UserSignature&) = delete;

  std::vector<Parameter> parameters() const;

  std::deque<std::string> names;
  std::vector<Field> fields;
  std::vector<Operand> operands;
  std::vector<UserArgument> arguments;
};

inline constexpr int max_compiled_fields = 7;

/// Lower-case letters, digits and `_`, as problem text needs.
void check_identifier(std::string_view what, std::string_view name);

}  // namespace rtk

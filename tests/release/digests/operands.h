// The tensors that a case's fields describe. Make each in a statement of its own, or within braces, because the order
// in which they draw their numbers is part of the digest and C++ leaves that of arguments open.
#pragma once

#include "case.h"

namespace digests {

using rt::DType;
using rt::Tensor;

/// [m, n] or [n, m], behind the batch axis if the case has one.
inline rt::Dims matrix(const Case& call, const char* rows = "m", const char* columns = "n") {
  if (call.integer("batch") == 0) return {call.integer(rows), call.integer(columns)};
  return {call.integer("batch"), call.integer(rows), call.integer(columns)};
}

inline Tensor plain(Case& call, const char* type) { return call.data(call.dtype(type), matrix(call)); }
inline Tensor transposed(Case& call, const char* type) { return call.data(call.dtype(type), matrix(call, "n", "m")); }

/// A factor for each column, or with `repeats` for each of the width's. Nothing if the case leaves its type out.
inline Tensor vector(Case& call, const char* type) {
  if (call.text(type).empty()) return {};
  return call.factors(call.dtype(type), {call.integer(call.integer("repeats") != 0 ? "width" : "n")});
}

/// One f32 on the device, or nothing if the case leaves its value out.
inline Tensor number(Case& call, const char* field) {
  const float value = call.real(field);
  return call.text(field).empty() ? Tensor{} : call.holding(DType::f32, {1}, std::as_bytes(std::span(&value, 1)));
}

}  // namespace digests

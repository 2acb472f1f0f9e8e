#include "core/signature.h"

#include <algorithm>

#include "base/text.h"

namespace rtk {
namespace {

using Kind = Parameter::Kind;

/// -1 if no item has that name.
template <typename Item>
int position_of(std::string_view name, std::span<const Item> items) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found != items.end() ? static_cast<int>(found - items.begin()) : -1;
}

Kind kind_of(const Field& field) {
  switch (field.kind) {
    case Field::Kind::flag: return Kind::flag;
    case Field::Kind::choice: return Kind::choice;
    case Field::Kind::real: return Kind::real;
    case Field::Kind::dtype: return Kind::dtype;
    case Field::Kind::named: return Kind::matrix;
    default: return Kind::integer;
  }
}

Parameter look_up(const std::string& name, bool keyword, const Signature& signature) {
  if (name == "communicator") return {name, Kind::communicator};
  if (const int at = position_of(name, signature.operands); at >= 0)
    return {name, Kind::tensor, at, keyword, signature.operands[at].optional};
  if (const int at = position_of(name + "[0]", signature.operands); at >= 0)
    return {name, Kind::vectors, at, keyword, true};
  const int at = position_of(name, signature.fields);
  if (at < 0) fail(ErrorKind::internal, signature.name, " has no operand or field named ", name);
  const Field& field = signature.fields[at];
  return {name, kind_of(field), at, keyword, field.fallback != Field::unset, join(field.choices, " ")};
}

}  // namespace

std::vector<Parameter> parameters_of(const Signature& signature) {
  std::vector<Parameter> parameters;
  bool keyword = false;
  for (const std::string_view word : split(signature.call, ',')) {
    const std::string name(trim(word));
    if (name == "*") {
      keyword = true;
    } else if (!name.empty()) {
      parameters.push_back(look_up(name, keyword, signature));
    }
  }
  return parameters;
}

}  // namespace rtk

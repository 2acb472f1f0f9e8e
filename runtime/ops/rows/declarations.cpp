#include "ops/rows/declarations.h"

#include <algorithm>

namespace rtk::rows {
namespace {

/// Only a map can bring a name that another stage has.
[[noreturn]] void refuse_taken(std::string_view name) {
  refuse("map: the recipe has another use for the name ", quote(name), "; call the tensor something else");
}

}  // namespace

Declarations::Declarations(const Spelling& spelling, bool x_is_output) : spelling_(spelling) {
  if (is_named()) fields_.resize(split(spelling.fields, ' ').size());
  origins_.resize(fields_.size());
  if (!x_is_output) x = tensor({is_named() ? spelling.call.substr(0, spelling.call.find(',')) : "x"});
  dtype = inferred({"dtype", Field::Kind::dtype});
  m = inferred(Field::tokens("m"));
  heads = inferred({"heads", Field::Kind::size, 1});
  n = inferred({"n", Field::Kind::size});
}

Option Declarations::begin(std::string_view stage, bool is_optional) {
  stage_ = stage;
  ++stages_;
  is_optional_ = is_optional;
  tensors_ = {};
  const Option flag = is_optional ? inferred({"present", Field::Kind::flag, 0}) : Option{};
  return {flag.at, 1};
}

void Declarations::end_stages() {
  begin("", false);
  slots = tensor({.name = "slots", .optional = true, .as_arranged = true});
  expert_slots = tensor({.name = "expert_slots", .optional = true, .as_arranged = true});
  counts = tensor({.name = "counts", .optional = true, .as_arranged = true});
  copies = inferred({"expert_slots", Field::Kind::integer, 0});
  is_counted = inferred({"counts", Field::Kind::flag, 0});
}

Option Declarations::add(Field field, bool is_inferred) {
  const Origin origin{cat(stage_, stage_.empty() ? "" : ".", field.name), stage_, is_inferred};
  if (!is_named()) {
    if (fields_.size() == Problem::max_fields)
      refuse("the recipe has more than ", Problem::max_fields, " options and types; split it in two");
    const auto is_namesake = [&](const Origin& other) {
      return other.is_inferred && fields_[&other - origins_.data()].name == field.name;
    };
    if (is_inferred && std::ranges::any_of(origins_, is_namesake)) refuse_taken(field.name);
    fields_.push_back(field);
    origins_.push_back(origin);
    return {static_cast<int>(fields_.size()) - 1};
  }
  for (int at = 0; const std::string_view word : split(spelling_.fields, ' ')) {
    const std::vector<std::string_view> sides = split(word, '=');
    if (sides.back() == origin.key || sides.back() == field.name) {
      field.name = sides.front();
      fields_[at] = field;
      origins_[at] = origin;
      return {at};
    }
    ++at;
  }
  return {-1, field.fallback};
}

TensorAt Declarations::tensor(Operand operand) {
  const std::string_view parameter = operand.name.substr(0, operand.name.find('['));
  if (is_named() && std::ranges::count(split(spelling_.call, ','), parameter, trim) == 0) return {};
  if (operands_.size() == Call::max_operands) fail(ErrorKind::internal, "a call has no room for ", operand.name);
  if (std::ranges::count(operands_, operand.name, &Operand::name) > 0) refuse_taken(operand.name);
  if (!operand.name.ends_with("[1]")) call_ += cat(parameter, operands_.empty() ? ", *, " : ", ");
  operand.optional |= is_optional_;
  operands_.push_back(operand);
  return tensors_.all.emplace_back(TensorAt{static_cast<int>(operands_.size()) - 1});
}

TensorAt Declarations::input(Operand operand) {
  return tensors_.rows.emplace_back(tensors_.inputs.emplace_back(tensor(operand)));
}

TensorAt Declarations::output(Operand operand) {
  operand.role = Operand::Role::output;
  return tensors_.rows.emplace_back(tensor(operand));
}

Signature Declarations::signature(std::string_view name, bool runs_empty) {
  return {.name = name,
          .fields = fields_,
          .operands = operands_,
          .call = is_named() ? spelling_.call : call_,
          .runs_empty = runs_empty};
}

}  // namespace rtk::rows

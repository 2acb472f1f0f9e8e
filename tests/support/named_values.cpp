#include "support/named_values.h"

#include <stdexcept>

namespace test {

NamedValue NamedValues::operator[](const std::string& name) {
  read_.insert(name);
  const Op& op = *call_.options.op;
  if (name == "communicator") return {.communicator = communicator_};
  if (const auto operand = std::ranges::find(op.operands, name, &Operand::name); operand != op.operands.end()) {
    const Tensor& tensor = call_.tensors[operand - op.operands.begin()];
    return {&tensor, c_tensors_.emplace_back(tensor)};
  }
  const auto field = std::ranges::find(op.fields, name, &Field::name);
  if (field == op.fields.end()) throw std::logic_error(cat(op.name, " has nothing named ", name));
  return {.field = call_.options[static_cast<int>(field - op.fields.begin())]};
}

std::vector<std::string> NamedValues::unread() const {
  std::vector<std::string> names = value_names(*call_.options.op);
  std::erase_if(names, [&](const std::string& name) { return read_.contains(name); });
  return names;
}

std::vector<std::string> value_names(const Op& op) {
  std::vector<std::string> names;
  for (const Parameter& parameter : op.parameters()) {
    if (parameter.kind == Parameter::Kind::vectors) {
      names.insert(names.end(), {parameter.name + "[0]", parameter.name + "[1]"});
    } else {
      names.push_back(parameter.name);
    }
  }
  return names;
}

std::vector<rt_parameter> described_parameters(const rt_op* op) {
  rt_op_description description{sizeof(description)};
  rt::detail::check(rt_op_describe(op, &description));
  std::vector<rt_parameter> parameters(description.parameter_count, {sizeof(rt_parameter)});
  for (int at = 0; rt_parameter& parameter : parameters) rt::detail::check(rt_op_parameter(op, at++, &parameter));
  return parameters;
}

GenericCall::GenericCall(const std::string& op, NamedValues& values, Style style) : launch_(values.c_launch) {
  rt::detail::check(rt_op_find(op.c_str(), &op_));
  for (const rt_parameter& parameter : described_parameters(op_))
    arguments.push_back(argument_for(parameter, values, style));
  while (style == Style::brief && arguments.back().tensor == nullptr && arguments.back().number == nullptr)
    arguments.pop_back();
}

rt_argument GenericCall::argument_for(const rt_parameter& parameter, NamedValues& values, Style style) {
  constexpr u32 size = sizeof(rt_argument);
  const std::string name = parameter.name;
  if (parameter.kind == RT_PARAMETER_VECTORS)
    return {.struct_size = size, .tensor = values[name + "[0]"], .second_tensor = values[name + "[1]"]};
  const NamedValue value = values[name];
  if (parameter.kind == RT_PARAMETER_TENSOR) return {.struct_size = size, .tensor = value};
  if (parameter.kind == RT_PARAMETER_COMMUNICATOR) return {size, RT_COMMUNICATOR, value.communicator->handle()};
  if (parameter.kind == RT_PARAMETER_MATRIX) {
    if (value.field == 0) return {size};
    return style == Style::full ? rt_argument{size, RT_MATRIX, value.matrix().handle()} : text(value.matrix().name());
  }

  const bool is_real = parameter.kind == RT_PARAMETER_REAL;
  const float real = value;
  if (style == Style::full) return is_real ? number(RT_F32, real) : number(RT_I32, static_cast<int>(value.field));
  if (parameter.optional != 0 && parameter.default_value == (is_real ? real : static_cast<double>(value.field)))
    return {size};
  if (parameter.kind == RT_PARAMETER_CHOICE) return text(split(parameter.choices, ' ').at(value.field));
  if (parameter.kind == RT_PARAMETER_DTYPE) return text(cat(static_cast<DType>(value.field)));
  return is_real ? number(RT_F64, double{real}) : number(RT_I64, value.field);
}

rt_argument GenericCall::text(std::string_view text) {
  return {sizeof(rt_argument), RT_TEXT, texts_.emplace_back(text).c_str()};
}

}  // namespace test

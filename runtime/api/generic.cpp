// The entry points that find, describe and call any op.
#include <cmath>

#include "api/arguments.h"
#include "api/process.h"
#include "api/status.h"
#include "comm/communicator.h"
#include "ops/rows/matrix/sign_matrix.h"
#include "ops/rows/recipe.h"
#include "ops/user/op.h"

namespace rtk {
namespace {

using Kind = Parameter::Kind;

const Op& from_handle(const rt_op* handle) { return *reinterpret_cast<const Op*>(non_null(handle, "the op")); }

void give_handle(const rt_op** place, const Op* op) {
  *non_null(place, "the place for the result") = reinterpret_cast<const rt_op*>(op);
}

rt_parameter describe(const Op& op, const Parameter& parameter) {
  rt_parameter c{.kind = static_cast<int>(parameter.kind),
                 .name = parameter.name.c_str(),
                 .keyword = parameter.keyword ? 1 : 0,
                 .optional = parameter.optional ? 1 : 0,
                 .defaults_to = -1,
                 .choices = parameter.choices.c_str(),
                 .scalar_type = static_cast<rt_dtype>(parameter.scalar_type)};
  if (parameter.is_operand()) {
    const Operand& operand = op.operands[parameter.position];
    c.access = static_cast<int>(operand.role);
    const auto is_default = [&](const Parameter& p) { return p.is_operand() && p.position == operand.in_place_with; };
    if (operand.defaults_to_input)
      c.defaults_to = static_cast<int>(std::ranges::find_if(op.parameters(), is_default) - op.parameters().begin());
  } else if (parameter.is_field() && parameter.optional) {
    const i64 fallback = op.fields[parameter.position].fallback;
    c.default_value = parameter.kind == Kind::real ? double{std::bit_cast<float>(static_cast<u32>(fallback))}
                                                   : static_cast<double>(fallback);
  }
  return c;
}

/// An argument of the generic call, which checks that it is what its parameter takes.
class Given {
 public:
  Given(const Op& op, const Parameter& parameter, const rt_argument& c) : op_(op), parameter_(parameter), c_(c) {}

  /// `value` is null unless the op is a user's.
  void add_to(Arguments& arguments, UserValue* value) const {
    const bool has_tensor = c_.tensor != nullptr || c_.second_tensor != nullptr;
    if (!has_tensor && c_.type == 0 && c_.number == nullptr && c_.map == nullptr) return arguments.leave_out();
    require((parameter_.is_operand() ? has_tensor : !has_tensor && c_.number != nullptr) &&
            (c_.map == nullptr || parameter_.kind == Kind::tensor_map) &&
            (c_.second_tensor == nullptr || parameter_.kind == Kind::vectors));
    switch (parameter_.kind) {
      case Kind::tensor: return arguments.add(c_.tensor);
      case Kind::vectors: {
        const rt_tensor* const vectors[2] = {c_.tensor, c_.second_tensor};
        return arguments.add(vectors);
      }
      case Kind::tensor_map:
        value->has_map = c_.map != nullptr;
        if (value->has_map) value->map = read_map_options(c_.map);
        return arguments.add(c_.tensor);
      case Kind::integer:
      case Kind::flag: return arguments.add(integer());
      case Kind::real: return arguments.add(real());
      case Kind::choice:
      case Kind::dtype: return arguments.add(c_.type == RT_TEXT ? named() : integer());
      case Kind::matrix: return arguments.add(matrix());
      case Kind::scalar: value->bits = scalar_bits(); return arguments.pass_over();
      case Kind::lamport:
        require(c_.type == RT_LAMPORT_VIEW);
        value->view = c_.number;
        return arguments.pass_over();
      case Kind::communicator:
        require(c_.type == RT_COMMUNICATOR);
        return arguments.add(static_cast<const rt_communicator*>(c_.number));
    }
  }

 private:
  void require(bool fits) const {
    // In the order of Parameter::Kind, which starts at 1.
    constexpr std::string_view kinds[] = {"a tensor",
                                          "up to two tensors",
                                          "a tensor or a tensor map",
                                          "an integer",
                                          "true or false",
                                          "a number",
                                          "a name",
                                          "a type",
                                          "a number",
                                          "a communicator's view",
                                          "a communicator",
                                          "a HadamardMatrix"};
    if (!fits) op_.refuse(parameter_.name, " should be ", kinds[static_cast<int>(parameter_.kind) - 1]);
  }

  template <typename Number>
  Number number() const {
    Number value;
    std::memcpy(&value, c_.number, sizeof(value));
    return value;
  }

  i64 integer() const {
    require(c_.type == RT_I32 || c_.type == RT_I64);
    return c_.type == RT_I32 ? number<int>() : number<i64>();
  }

  /// A value that would become 0 is refused, since 0 often means the default.
  float real() const {
    require(c_.type == RT_F32 || c_.type == RT_F64);
    if (c_.type == RT_F32) return number<float>();
    const auto wide = number<double>();
    const auto narrow = static_cast<float>(wide);
    if (wide != 0 && narrow == 0) op_.refuse(parameter_.name, " is too small for an f32, in which it would be 0");
    if (std::isfinite(wide) && !std::isfinite(narrow)) op_.refuse(parameter_.name, " is too large for an f32");
    return narrow;
  }

  /// What the text of a dtype, a choice or a matrix stands for.
  i64 named() const {
    const std::string_view text = static_cast<const char*>(c_.number);
    try {
      if (parameter_.kind == Kind::matrix) return SignMatrix::parse(text).id;
      return parameter_.kind == Kind::dtype ? as_field(parse_dtype(text))
                                            : index_of(parameter_.name, text, op_.fields[parameter_.position].choices);
    } catch (const Error& error) {
      op_.refuse(error.what());
    }
  }

  const rt_hadamard_matrix* matrix() const {
    require(c_.type == RT_MATRIX || c_.type == RT_TEXT);
    const void* const found = c_.type == RT_TEXT ? &SignMatrix::numbered(named()) : c_.number;
    return static_cast<const rt_hadamard_matrix*>(found);
  }

  u64 scalar_bits() const {
    require(c_.type > 0);
    const auto type = static_cast<DType>(c_.type);
    if (const DType wanted = parameter_.scalar_type; type != wanted) {
      op_.refuse(parameter_.name, " is ", type, " (", size_of(type), " bytes); it should be ", wanted, " (",
                 size_of(wanted), " bytes)");
    }
    return size_of(type) == sizeof(u64) ? number<u64>() : number<u32>();
  }

  const Op& op_;
  const Parameter& parameter_;
  rt_argument c_;
};

void check_count(const Op& op, int count) {
  const std::vector<Parameter>& parameters = op.parameters();
  if (count < 0 || count > std::ssize(parameters) ||
      !std::all_of(parameters.begin() + count, parameters.end(), std::mem_fn(&Parameter::optional))) {
    std::vector<std::string_view> names(parameters.size());
    std::ranges::transform(parameters, names.begin(), [](const Parameter& p) -> std::string_view { return p.name; });
    op.refuse("it was given ", count, " arguments; it takes ", names.size(), " (", join(names), ')');
  }
}

void add_all(Arguments& arguments, const Op& op, const rt_argument* given, int count, UserValue* values) {
  for (int at = 0; at < count; ++at) {
    Given(op, op.parameters()[at], read_element(given, at, "arguments"))
        .add_to(arguments, values != nullptr ? &values[at] : nullptr);
  }
}

void call(const Op& op, const rt_argument* given, int count, const rt_launch* launch, UserValue* values) {
  check_count(op, count);
  Arguments arguments(op, launch);
  add_all(arguments, op, given, count, values);
  arguments.run(values);
}

void lay_out_outputs(const Op& op, const rt_argument* given, int count, rt_tensor_layout* layouts) {
  check_count(op, count);
  if (op.name.starts_with(user_op_prefix)) op.refuse("its outputs have to be given");
  Arguments arguments(op, nullptr, Arguments::Outputs::may_be_missing);
  add_all(arguments, op, given, count, nullptr);
  const std::size_t stride = non_null(layouts, "layouts")->struct_size;
  for (int at = 0; at < count; ++at) {
    const Parameter& parameter = op.parameters()[at];
    if (!parameter.is_operand() || !op.operands[parameter.position].is_written() ||
        arguments.call().tensors[parameter.position].given())
      continue;
    auto* const place = reinterpret_cast<rt_tensor_layout*>(reinterpret_cast<char*>(layouts) + at * stride);
    const auto wanted = static_cast<DType>(read_element(layouts, at, "layouts").dtype);
    write_layout(place, op.layout_of_output(arguments.call(), parameter.position, wanted), "layouts");
  }
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_op_find(const char* name, const rt_op** op) {
  return guarded([&] {
    const std::vector<const Op*> ops = engine().ops();
    std::vector<std::string_view> names(ops.size());
    std::ranges::transform(ops, names.begin(), &Op::name);
    give_handle(op, ops[index_of("op", non_null(name, "name"), names)]);
  });
}

rt_status rt_op_from_recipe(const char* text, const rt_op** op) {
  return guarded([&] { give_handle(op, &rows::recipe_op(non_null(text, "text"))); });
}

rt_status rt_op_at(int32_t index, const rt_op** op) {
  return guarded([&] {
    const std::vector<const Op*> ops = engine().ops();
    give_handle(op, index >= 0 && index < std::ssize(ops) ? ops[index] : nullptr);
  });
}

rt_status rt_op_describe(const rt_op* op, rt_op_description* description) {
  return guarded([&] {
    const Op& found = from_handle(op);
    // An op's name is the whole of a string or a literal, so it ends with a zero.
    write_struct(non_null(description, "description"),
                 {0, static_cast<int>(found.parameters().size()), &found.name.front(), &found.text().front()},
                 "description");
  });
}

rt_status rt_op_parameter(const rt_op* op, int32_t index, rt_parameter* parameter) {
  return guarded([&] {
    const Op& found = from_handle(op);
    if (index < 0 || index >= std::ssize(found.parameters()))
      found.refuse("there is no parameter ", index, "; it has ", found.parameters().size());
    write_struct(non_null(parameter, "parameter"), describe(found, found.parameters()[index]), "parameter");
  });
}

rt_status rt_op_call(const rt_op* op, const rt_argument* arguments, int32_t count, const rt_launch* launch) {
  return guarded([&] {
    const Op& found = from_handle(op);
    if (!found.name.starts_with(user_op_prefix)) return call(found, arguments, count, launch, nullptr);
    std::array<UserValue, RT_MAX_ARGUMENTS> values;
    call(found, arguments, count, launch, values.data());
    for (const UserValue& value : std::span(values).first(count)) {
      if (const auto* const held = static_cast<const TemplateView*>(value.view);
          held != nullptr && held->communicator != nullptr)
        held->communicator->note_launch(read_launch(launch).stream);
    }
  });
}

rt_status rt_op_output_layouts(const rt_op* op, const rt_argument* arguments, int32_t count,
                               rt_tensor_layout* layouts) {
  return guarded([&] { lay_out_outputs(from_handle(op), arguments, count, layouts); });
}

rt_status rt_template_launch(const rt_template* handle, const rt_argument* arguments, int32_t count,
                             const rt_launch* launch) {
  return rt_op_call(reinterpret_cast<const rt_op*>(handle), arguments, count, launch);
}

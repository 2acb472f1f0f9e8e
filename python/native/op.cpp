#include "op.h"

#include <nanobind/stl/vector.h>

#include "module.h"
#include "rt/dtype.h"

namespace rtpy {
namespace {

using rt::detail::check;

// In the order of the C ABI's numbers. Those of the kinds start at 1.
constexpr std::array kind_names{"tensor", "vectors", "tensor_map", "integer", "flag",         "real",
                                "choice", "dtype",   "scalar",     "lamport", "communicator", "matrix"};
constexpr std::array access_names{"read", "written", "updated", "scratch"};

nb::str to_str(std::string_view text) { return nb::str(text.data(), text.size()); }

nb::tuple choices_of(const rt_parameter& parameter) { return nb::tuple(nb::str(parameter.choices).attr("split")()); }

nb::dict codes_of(const rt_parameter& parameter) {
  nb::dict codes;
  if (parameter.kind == RT_PARAMETER_DTYPE) {
    for (const auto& type : rt::detail::dtypes)
      codes[to_str(type.torch_name)] = codes[to_str(type.name)] = static_cast<int>(type.dtype);
  }
  for (int position = 0; const nb::handle choice : choices_of(parameter)) codes[choice] = position++;
  return codes;
}

nb::object default_choice_of(const rt_parameter& parameter) {
  if (parameter.kind != RT_PARAMETER_CHOICE || parameter.optional == 0) return {};
  const nb::str name = choices_of(parameter)[static_cast<std::size_t>(parameter.default_value)];
  return nb::steal(PyUnicode_InternFromString(name.c_str()));
}

nb::object default_of(const Parameter& parameter) {
  if (parameter.optional == 0) return nb::none();
  switch (parameter.kind) {
    case RT_PARAMETER_VECTORS: return nb::tuple();
    case RT_PARAMETER_INTEGER: return nb::int_(static_cast<std::int64_t>(parameter.default_value));
    case RT_PARAMETER_FLAG: return nb::bool_(parameter.default_value != 0);
    case RT_PARAMETER_REAL: return nb::float_(parameter.default_value);
    case RT_PARAMETER_CHOICE: return parameter.default_choice;
    default: return nb::none();
  }
}

Op find(const char* name) {
  const rt_op* handle = nullptr;
  check(rt_op_find(name, &handle));
  return Op(handle);
}

Op from_recipe(const char* text) {
  const rt_op* handle = nullptr;
  check(rt_op_from_recipe(text, &handle));
  Op op(handle);
  op.is_recipe = true;
  return op;
}

std::vector<Op> all_ops() {
  std::vector<Op> ops;
  while (true) {
    const rt_op* handle = nullptr;
    check(rt_op_at(static_cast<int>(ops.size()), &handle));
    if (handle == nullptr) return ops;
    ops.emplace_back(handle);
  }
}

nb::list all_dtypes() {
  nb::list rows;
  for (const auto& type : rt::detail::dtypes)
    rows.append(nb::make_tuple(static_cast<int>(type.dtype), to_str(type.name), to_str(type.torch_name), type.bytes));
  return rows;
}

}  // namespace

Op::Op(const rt_op* found) : handle(found) {
  rt_op_description description{};
  description.struct_size = sizeof(description);
  check(rt_op_describe(handle, &description));
  name = description.name;
  text = description.text;
  if (description.parameter_count > most_parameters)
    throw rt::Error(rt::ErrorKind::internal, std::string(name) + " has more parameters than a call has room for");

  parameters.resize(static_cast<std::size_t>(description.parameter_count));
  for (int at = 0; Parameter& parameter : parameters) {
    parameter.struct_size = sizeof(rt_parameter);
    check(rt_op_parameter(handle, at, &parameter));
    positions[nb::steal(PyUnicode_InternFromString(parameter.name))] = at;
    parameter.codes = codes_of(parameter);
    parameter.default_choice = default_choice_of(parameter);
    if (parameter.defaults_to >= 0) parameters[static_cast<std::size_t>(parameter.defaults_to)].stands_in_for = at;
    ++at;
  }
}

void bind_descriptions(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter")
      .def_prop_ro("name", [](const Parameter& p) { return p.name; })
      .def_prop_ro("kind", [](const Parameter& p) { return kind_names.at(static_cast<std::size_t>(p.kind - 1)); })
      .def_prop_ro("access", [](const Parameter& p) { return access_names.at(static_cast<std::size_t>(p.access)); })
      .def_prop_ro("keyword", [](const Parameter& p) { return p.keyword != 0; })
      .def_prop_ro("optional", [](const Parameter& p) { return p.optional != 0; })
      .def_prop_ro("default", default_of)
      .def_prop_ro("defaults_to",
                   [](const Parameter& p) { return p.defaults_to >= 0 ? nb::cast(p.defaults_to) : nb::none(); })
      .def_prop_ro("choices", [](const Parameter& p) { return choices_of(p); });
  nb::class_<Op>(module, "Op")
      .def_ro("name", &Op::name)
      .def_ro("text", &Op::text)
      .def_ro("parameters", &Op::parameters);
  module.def("find", find);
  module.def("from_recipe", from_recipe);
  module.def("ops", all_ops);
  module.def("dtypes", all_dtypes);
}

}  // namespace rtpy

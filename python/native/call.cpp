#include "call.h"

#include <algorithm>

#include "module.h"

namespace rtpy {
namespace {

constexpr std::string_view launch_keywords[] = {"stream", "config", "max_sms", "pdl"};

/// A recipe's tensors come by their names, among the launch's keywords.
void call_recipe(const Op& op, const nb::tuple& positional, const nb::dict& keywords) {
  Values values(op, positional);
  const nb::object others = values.add_keywords(op, keywords);
  for (const auto [name, value] : nb::borrow<nb::dict>(others)) {
    if (std::ranges::count(launch_keywords, nb::str(name).c_str()) > 0) continue;
    const nb::object known = nb::str(", ").attr("join")(op.positions);
    ArgumentName{op.name, "unknown"}.refuse("tensor " + repr_of(name) + " (one of: " + nb::str(known).c_str() + ")");
  }
  Call(op, values, others).run();
}

}  // namespace

Values::Values(const Op& op, const nb::tuple& positional) : count(static_cast<int>(positional.size())) {
  if (count > std::ssize(op.parameters)) {
    throw nb::type_error((std::string(op.name) + " takes " + std::to_string(op.parameters.size()) + " arguments, but " +
                          std::to_string(count) + " were given")
                             .c_str());
  }
  for (int at = 0; at < count; ++at) objects[static_cast<std::size_t>(at)] = PyTuple_GetItem(positional.ptr(), at);
}

nb::object Values::add_keywords(const Op& op, const nb::dict& keywords) {
  static const nb::handle none_other = nb::dict().release();
  nb::object others = nb::borrow(none_other);
  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(keywords.ptr(), &next, &name, &value) != 0;) {
    PyObject* const position = PyDict_GetItem(op.positions.ptr(), name);
    if (position == nullptr) {
      if (others.is(none_other)) others = nb::dict();
      others[nb::handle(name)] = nb::handle(value);
      continue;
    }
    const auto at = static_cast<int>(PyLong_AsLong(position));
    if (std::exchange(objects[static_cast<std::size_t>(at)], value) != nullptr)
      throw nb::type_error((std::string(op.name) + " got multiple values for " + repr_of(name)).c_str());
    count = std::max(count, at + 1);
  }
  return others;
}

void bind_call(nb::module_& module) {
  module.def("call", [](const Op& op, const nb::tuple& values, nb::handle launch) {
    Call(op, Values(op, values), launch).run();
  });
  module.def("call", [](const Op& op, const nb::tuple& positional, nb::handle launch, nb::handle algorithm) {
    const Values values(op, positional);
    Call call(op, values, launch);
    call.set_algorithm(algorithm);
    call.run();
  });
  module.def("call_recipe", call_recipe);
}

}  // namespace rtpy

#include "matrix.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "module.h"
#include "tensors.h"

namespace rtpy {
namespace {

// These are made with the module, and never released.
nb::handle handles_by_name;
nb::handle name_attribute;

/// Parsing checks up to 65,536 signs, which is too slow for every call, so each name is parsed once.
rt::HadamardMatrix named(const nb::str& name) {
  if (PyObject* const known = PyDict_GetItem(handles_by_name.ptr(), name.ptr()))
    return rt::HadamardMatrix(static_cast<const rt_hadamard_matrix*>(nb::borrow<nb::capsule>(known).data()));
  const auto text = nb::cast<std::string>(name);
  if (text.find('\0') != std::string::npos) ArgumentName{"HadamardMatrix", "name"}.refuse("holds a null character");
  const auto matrix = rt::HadamardMatrix::parse(text);
  handles_by_name[name] = nb::capsule(matrix.handle());
  return matrix;
}

std::string_view from_tensor(nb::handle signs) {
  const ArgumentName name{"HadamardMatrix", "signs"};
  Launch launch(name.op, nb::dict());
  Tensors tensors(launch);
  const rt_hadamard_matrix* handle = nullptr;
  rt::detail::check(rt_hadamard_matrix_create(tensors.add(name, signs, false), &handle));
  return rt::HadamardMatrix(handle).name();
}

std::string_view factor(nb::handle dense, nb::handle pre) {
  const char* const op = "HadamardMatrix.factor";
  Launch launch(op, nb::dict());
  Tensors tensors(launch);
  const rt_tensor* const whole = tensors.add({op, "dense"}, dense, false);
  const rt_tensor* const signs = tensors.add({op, "pre"}, pre, true);
  const rt_hadamard_matrix* handle = nullptr;
  const WithoutGil released;
  rt::detail::check(rt_hadamard_matrix_factor(whole, signs, &handle));
  return rt::HadamardMatrix(handle).name();
}

std::string_view from_entries(std::vector<double> entries, std::size_t order) {
  if (entries.size() != order * order) throw nb::value_error("the entries do not fill the matrix");
  return rt::HadamardMatrix(rt::Tensor(entries.data(), rt::DType::f64, {order, order}, rt::Device::cpu())).name();
}

}  // namespace

rt::HadamardMatrix matrix_of(const ArgumentName& name, nb::handle value) {
  const nb::object text = nb::getattr(value, name_attribute, nb::none());
  if (!nb::isinstance<nb::str>(text))
    throw nb::type_error(name.says("is a " + class_of(value) + "; it must be an rtkernels.HadamardMatrix").c_str());
  return named(nb::borrow<nb::str>(text));
}

void bind_matrices(nb::module_& module) {
  handles_by_name = nb::dict().release();
  name_attribute = PyUnicode_InternFromString("_matrix_name");

  module.def("matrix_from_tensor", from_tensor);
  module.def("matrix_factor", factor);
  module.def("matrix_from_entries", from_entries);
  module.def("matrix_for_width", [](std::int64_t width) { return rt::HadamardMatrix::for_width(width).name(); });
  module.def("matrix_parse", [](const nb::str& name) { return named(name).name(); });
  module.def("matrix_transposed", [](const nb::str& name) { return named(name).transposed().name(); });
  module.def("matrix_signs", [](const nb::str& name) { return named(name).signs(); });
}

}  // namespace rtpy

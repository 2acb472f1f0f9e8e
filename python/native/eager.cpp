// The short way for a call of rtkernels.torch that nothing in PyTorch has to see: no dispatcher, and no Python.
//
// It declines whatever is out of the ordinary, before anything is written. Python then takes the long way, which copies
// what has to be copied, or else says what is wrong.
#include "call.h"
#include "module.h"

namespace rtpy {
namespace {

bool is_ordinary(const Op& op, const Values& values, const PyTorch& pytorch) {
  for (int at = 0; at < values.count; ++at) {
    const nb::handle value = values[at];
    const Parameter& parameter = op.parameters[static_cast<std::size_t>(at)];
    if (!value.is_valid() || value.is_none() || parameter.kind > RT_PARAMETER_VECTORS) continue;
    if (values.allocates && !op.is_recipe && parameter.access != RT_READ) return false;
    if (!is_sequence(value)) {
      if (!pytorch.is_plain(value)) return false;
      continue;
    }
    for (const nb::handle item : value) {
      if (!pytorch.is_plain(item)) return false;
    }
  }
  return true;
}

/// Returns None, or what `finish(call, values, pytorch)` does.
template <typename Finish>
nb::object try_call(const Op& op, const nb::tuple& positional, const nb::dict& keywords, bool allocates,
                    const Finish& finish) {
  try {
    Values values(op, positional);
    values.allocates = allocates;
    if (values.count == 0 || op.parameters[static_cast<std::size_t>(values.count - 1)].keyword != 0) return nb::none();
    if (allocates && op.parameters[static_cast<std::size_t>(values.count - 1)].access != RT_READ) return nb::none();
    const nb::object launch = values.add_keywords(op, keywords);
    const PyTorch* const pytorch = PyTorch::owner_of(values[0]);
    if (pytorch == nullptr || !is_ordinary(op, values, *pytorch)) return nb::none();
    if (PyDict_Size(launch.ptr()) != 0 && nb::borrow<nb::dict>(launch).contains("stream")) return nb::none();
    Call call(op, values, launch);
    return finish(call, values, *pytorch);
  } catch (const rt::Error& error) {
    if (error.kind() != rt::ErrorKind::invalid_argument) throw;
  } catch (const nb::builtin_exception&) {  // NOLINT(bugprone-empty-catch): a TypeError, which comes again.
  }
  return nb::none();
}

bool call_eagerly(const Op& op, const nb::tuple& positional, const nb::dict& keywords) {
  const auto run = [](Call& call, const Values& /*values*/, const PyTorch& /*pytorch*/) {
    call.run();
    return nb::bool_(true);
  };
  return !try_call(op, positional, keywords, false, run).is_none();
}

/// Returns the outputs that are at the positions `results`, with None for one that the call does not have. Those that
/// were not given are allocated: in the library's number for a type from `types`, as far as that goes and is not 0.
nb::object allocate_and_call(const Op& op, const nb::tuple& positional, const nb::dict& keywords,
                             const nb::tuple& results, const nb::tuple& types) {
  const auto run = [&](Call& call, const Values& values, const PyTorch& pytorch) -> nb::object {
    const rt_device device = call.first_tensor()->device;
    if (!pytorch.allocates_on(device)) return nb::none();
    const auto position = [&](std::size_t result) { return static_cast<int>(PyLong_AsLong(results[result].ptr())); };
    std::array<rt_tensor_layout, Op::most_parameters> layouts;  // NOLINT(*-member-init): the library reads two fields.
    for (rt_tensor_layout& layout : std::span(layouts).first(op.parameters.size())) {
      layout.struct_size = sizeof(layout);
      layout.dtype = 0;
    }
    for (std::size_t at = 0; at < types.size(); ++at)
      layouts.at(static_cast<std::size_t>(position(at))).dtype = nb::cast<rt_dtype>(types[at]);
    call.lay_out(layouts.data());

    auto outputs = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(results.size())));
    if (!outputs.is_valid()) throw nb::python_error();
    for (std::size_t result = 0; result < results.size(); ++result) {
      const int at = position(result);
      nb::object output = values[at] != nullptr ? nb::borrow(values[at]) : nb::none();
      if (const rt_tensor_layout& layout = layouts.at(static_cast<std::size_t>(at));
          output.is_none() && layout.dtype != 0) {
        output = pytorch.allocate(layout, device);
        call.give(at, output);
      }
      PyTuple_SetItem(outputs.ptr(), static_cast<Py_ssize_t>(result), output.release().ptr());
    }
    call.run();
    return outputs;
  };
  return try_call(op, positional, keywords, true, run);
}

}  // namespace

void bind_eager(nb::module_& module) {
  module.def("call_eagerly", call_eagerly);
  module.def("allocate_and_call", allocate_and_call);
}

}  // namespace rtpy

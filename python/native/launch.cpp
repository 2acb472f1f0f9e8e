#include "launch.h"

#include <string_view>

namespace rtpy {
namespace {

constexpr std::pair<const char*, std::int32_t rt_config::*> config_fields[] = {
    {"block_m", &rt_config::block_m},       {"block_n", &rt_config::block_n},   {"num_warps", &rt_config::num_warps},
    {"num_stages", &rt_config::num_stages}, {"num_ctas", &rt_config::num_ctas}, {"tma", &rt_config::tma},
};

constinit Helper stream_handle("stream_handle");

}  // namespace

Launch::Launch(const char* op, nb::handle options) : op_(op) {
  config_.struct_size = sizeof(config_);
  c_.struct_size = sizeof(c_);
  c_.config = &config_;
  if (!nb::isinstance<nb::dict>(options)) {
    read_list(options);
  } else if (PyDict_Size(options.ptr()) != 0) {
    for (const auto [key, value] : nb::borrow<nb::dict>(options)) read_keyword(nb::cast<const char*>(key), value);
  }
}

void Launch::read_keyword(const char* name, nb::handle value) {
  const std::string_view option = name;
  if (option == "stream") {
    if (!value.is_none()) set_stream(to_stream(stream_handle(value)));
  } else if (option == "config") {
    if (value.is_none()) return;
    if (!nb::hasattr(value, "tma"))
      ArgumentName{op_, name}.refuse("is a " + class_of(value) + "; it must be an rtkernels.Config");
    for (const auto& [field_name, field] : config_fields) config_.*field = integer(name, value.attr(field_name));
  } else if (option == "max_sms") {
    c_.max_sms = integer(name, value);
  } else if (option == "pdl") {
    c_.pdl = nb::bool_(value) ? 1 : 0;
  } else {
    throw nb::type_error((std::string(op_) + "() got an unexpected keyword argument '" + name + "'").c_str());
  }
}

void Launch::read_list(nb::handle numbers) {
  constexpr Py_ssize_t length = 2 + std::ssize(config_fields);
  PyObject* const list = numbers.ptr();
  if ((!PyList_Check(list) && !PyTuple_Check(list)) || Py_SIZE(list) != length)
    ArgumentName{op_, "launch"}.refuse("is " + repr_of(numbers) + "; it must be " + std::to_string(length) + " ints");
  Py_ssize_t at = 0;
  const auto next = [&] { return nb::object(numbers[at++]); };
  c_.max_sms = integer("max_sms", next());
  c_.pdl = PyObject_IsTrue(next().ptr()) > 0 ? 1 : 0;
  for (const auto& [field_name, field] : config_fields) config_.*field = integer("config", next());
}

int Launch::integer(const char* name, nb::handle value) const {
  int number = 0;
  if (!nb::try_cast(value, number)) ArgumentName{op_, name}.refuse("has " + repr_of(value) + "; it takes an int");
  return number;
}

}  // namespace rtpy

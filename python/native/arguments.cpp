#include "arguments.h"

#include <nanobind/stl/string.h>

#include <span>
#include <string_view>

namespace rtpy {
namespace {

/// A function of rtkernels._frameworks, which is never released.
nb::handle helper(const char* name) {
  return nb::object(nb::module_::import_("rtkernels._frameworks").attr(name)).release();
}

/// The C functions that a tensor's type offers, or null. They are many times faster than `__dlpack__`.
const dlpack::ExchangeApi* exchange_api(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(object.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != dlpack::major_version) api = api->older;
  return api;
}

rt::DType dtype_of(const dlpack::Tensor& tensor) {
  using enum dlpack::TypeCode;
  using rt::DType;
  static constexpr std::pair<dlpack::TypeCode, DType> types[] = {
      {bfloat, DType::bf16},        {floating, DType::f16},       {floating, DType::f32},
      {floating, DType::f64},       {e4m3fn, DType::e4m3},        {e5m2, DType::e5m2},
      {e4m3fnuz, DType::e4m3fnuz},  {e5m2fnuz, DType::e5m2fnuz},  {unsigned_integer, DType::u8},
      {signed_integer, DType::i8},  {signed_integer, DType::i16}, {signed_integer, DType::i32},
      {signed_integer, DType::i64},
  };
  for (const auto& [code, dtype] : types) {
    if (tensor.code == code && tensor.bits == 8 * rt::size_of(dtype) && tensor.lanes == 1) return dtype;
  }
  return {};
}

std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace

Arguments::Arguments(const char* op, const char* lead_name, nb::handle lead, const nb::dict& options)
    : op_(op), stream_(nb::none()) {
  read_options(options);
  lead_ = tensor(lead_name, lead);
  if (lead_.device.kind == rt::DeviceKind::cpu) return;
  if (stream_.is_none()) {
    static nb::handle current_stream;
    if (!current_stream) current_stream = helper("current_stream");
    stream_ = current_stream(lead, lead_.device.index);
  }
  launch_.stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(stream_));
}

void Arguments::read_options(const nb::dict& options) {
  for (const auto [key, value] : options) {
    const char* const name = nb::cast<const char*>(key);
    const std::string_view option = name;
    const auto integer = [&](nb::handle from) {
      int number = 0;
      if (!nb::try_cast(from, number)) refuse(name, "has " + std::string(nb::repr(from).c_str()) + "; it takes an int");
      return number;
    };
    if (option == "stream") {
      if (!value.is_none()) stream_ = nb::steal(helper("stream_handle"))(value);
    } else if (option == "config") {
      if (value.is_none()) continue;
      if (!nb::hasattr(value, "tma")) refuse(name, "is a " + class_of(value) + "; it must be an rtkernels.Config");
      const auto field = [&, config = value](const char* field_name) { return integer(config.attr(field_name)); };
      launch_.config = {field("block_m"),    field("block_n"),  field("num_warps"),
                        field("num_stages"), field("num_ctas"), field("tma")};
    } else if (option == "max_sms") {
      launch_.max_sms = integer(value);
    } else if (option == "pdl") {
      launch_.pdl = static_cast<bool>(nb::bool_(value));
    } else {
      throw nb::type_error((std::string(op_) + "() got an unexpected keyword argument '" + name + "'").c_str());
    }
  }
}

rt::Tensor Arguments::tensor(const char* name, nb::handle object) {
  Owner& owner = owners_.at(used_++);
  try {
    if (const dlpack::ExchangeApi* api = exchange_api(object)) {
      dlpack::VersionedTensor* exported = nullptr;
      if (api->export_tensor(object.ptr(), &exported) != 0) throw nb::python_error();
      owner.exported.reset(exported);
      return view(name, *exported);
    }
    if (!nb::hasattr(object, "__dlpack__")) refuse(name, "is a " + class_of(object) + "; it must be a DLPack tensor");
    static nb::handle to_capsule;
    if (!to_capsule) to_capsule = helper("to_capsule");
    owner.capsule = to_capsule(object, stream_);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string why = nb::str(error.value()).c_str();
    refuse(name, "cannot be shared through DLPack: " + why.substr(0, why.find('\n')));
  }
  // The capsule is left unconsumed, so its own destructor releases the tensor.
  PyObject* const capsule = owner.capsule.ptr();
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0) {
    return view(name, *static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned")));
  }
  if (PyCapsule_IsValid(capsule, "dltensor") == 0) refuse(name, "gave no DLPack capsule");
  return view(name, *static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule, "dltensor")));
}

rt::ScaleVectors Arguments::vectors(const char* name, nb::handle objects) {
  if (!nb::isinstance<nb::tuple>(objects) && !nb::isinstance<nb::list>(objects)) {
    refuse(name, "is a " + class_of(objects) + "; it must be a tuple of up to two vectors");
  }
  const std::size_t count = nb::len(objects);
  if (count > 2) refuse(name, "has " + std::to_string(count) + " vectors; it takes up to two");
  return {count > 0 ? tensor(name, objects[0]) : rt::Tensor{}, count > 1 ? tensor(name, objects[1]) : rt::Tensor{}};
}

rt::Tensor Arguments::view(const char* name, const dlpack::VersionedTensor& from) const {
  if (from.version.major != dlpack::major_version) {
    refuse(name, "uses DLPack " + std::to_string(from.version.major) + "; version 1 is supported");
  }
  rt::Tensor result = view(name, from.tensor);
  // What is written to a copy never reaches the caller.
  result.read_only = (from.flags & (dlpack::read_only_flag | dlpack::copied_flag)) != 0;
  return result;
}

rt::Tensor Arguments::view(const char* name, const dlpack::Tensor& from) const {
  rt::Tensor result;
  result.dtype = dtype_of(from);
  if (result.dtype == rt::DType{}) {
    refuse(name, "has an unsupported type (DLPack code " + std::to_string(static_cast<int>(from.code)) + ", " +
                     std::to_string(from.bits) + " bits); use u8, i8 to i64, fp8, f16, bf16, f32 or f64");
  }
  if (from.rank < 0 || from.rank > rt::Dims::max_rank) {
    refuse(name, "has " + std::to_string(from.rank) + " dimensions; the most is " + std::to_string(rt::Dims::max_rank));
  }
  switch (from.device_type) {
    using enum dlpack::DeviceType;
    case cpu:
    case cuda_host:
    case rocm_host: break;
    case cuda:
    case cuda_managed: result.device = rt::Device::cuda(from.device_index); break;
    case rocm: result.device = rt::Device::hip(from.device_index); break;
    default: refuse(name, "is on a device that is not a CPU, a CUDA GPU or a ROCm GPU");
  }
  const auto rank = static_cast<std::size_t>(from.rank);
  result.data = static_cast<char*>(from.data) + from.byte_offset;
  result.shape = std::span(from.shape, rank);
  result.strides =
      from.strides != nullptr ? rt::Dims(std::span(from.strides, rank)) : rt::contiguous_strides(result.shape);
  return result;
}

void Arguments::refuse(const char* name, const std::string& why) const {
  throw rt::Error(rt::ErrorKind::invalid_argument, std::string(op_) + ": " + name + " " + why);
}

}  // namespace rtpy

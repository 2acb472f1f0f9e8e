#include "tensors.h"

#include <algorithm>

#include "rt/dtype.h"

namespace rtpy {
namespace {

constinit Helper current_stream("current_stream");
constinit Helper is_immutable("is_immutable");
constinit Helper to_capsule("to_capsule");
constinit Helper old_pytorch_capsule("old_pytorch_capsule");

rt_dtype dtype_of(const ArgumentName& name, DLDataType given) {
  for (const auto& type : rt::detail::dtypes) {
    const int lanes = type.dtype == rt::DType::e2m1x2 ? 2 : 1;
    if (given.code == type.dlpack_code && given.lanes == lanes && given.bits * lanes == 8 * type.bytes)
      return static_cast<rt_dtype>(type.dtype);
  }
  std::string names;
  for (const auto& type : rt::detail::dtypes) names.append(names.empty() ? "" : ", ").append(type.name);
  const std::string lanes = given.lanes == 1 ? "" : std::to_string(given.lanes) + " lanes of ";
  name.refuse("has an unsupported type (DLPack code " + std::to_string(given.code) + ", " + lanes +
              std::to_string(given.bits) + " bits); use one of " + names);
}

rt_device device_of(const ArgumentName& name, DLDevice given) {
  switch (given.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {RT_DEVICE_CPU, 0};
    case kDLCUDA:
    case kDLCUDAManaged: return {RT_DEVICE_CUDA, given.device_id};
    case kDLROCM: return {RT_DEVICE_HIP, given.device_id};
    default: name.refuse("is on a device that is not a CPU, a CUDA GPU or a ROCm GPU");
  }
}

}  // namespace

Tensors::~Tensors() {
  for (const Slot& slot : used()) {
    if (slot.exported != nullptr && slot.exported->deleter != nullptr) slot.exported->deleter(slot.exported);
    Py_XDECREF(slot.capsule);  // It was left unconsumed, so its own destructor releases the tensor.
    Py_DECREF(slot.object);
  }
}

const rt_tensor* Tensors::add(const ArgumentName& name, nb::handle object, bool written) {
  Slot& slot = slots_[used_++];
  slot.object = object.inc_ref().ptr();
  slot.capsule = nullptr;
  slot.exported = nullptr;
  slot.is_pytorch_output = false;
  try {
    if (const PyTorch* pytorch = PyTorch::owner_of(object)) {
      from_pytorch(name, *pytorch, slot);
      slot.is_pytorch_output = written;
      return &slot.tensor;
    }
    if (written && nb::bool_(is_immutable(object.type())))
      name.refuse("is written, but a " + class_of(object) + " is immutable; use an array of PyTorch, CuPy or NumPy");
    if (const DLPackExchangeAPI* api = exchange_api(object.type())) {
      from_exchange_api(name, *api, slot);
    } else {
      from_dlpack_method(name, slot);
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string why = nb::str(error.value()).c_str();
    name.refuse("cannot be shared through DLPack: " + why.substr(0, why.find('\n')));
  }
  if (written && slot.tensor.read_only != 0)
    name.refuse("is written, but this " + class_of(object) + " is read-only, or gave a copy of itself");
  return &slot.tensor;
}

void Tensors::mark_written() const {
  const auto count = std::ranges::count_if(used(), &Slot::is_pytorch_output);
  if (count == 0) return;
  const auto outputs = nb::steal<nb::tuple>(PyTuple_New(count));
  if (!outputs.is_valid()) throw nb::python_error();
  for (Py_ssize_t at = 0; const Slot& slot : used()) {
    if (slot.is_pytorch_output) PyTuple_SetItem(outputs.ptr(), at++, Py_NewRef(slot.object));
  }
  pytorch_->mark_written(outputs);
}

void Tensors::from_pytorch(const ArgumentName& name, const PyTorch& pytorch, Slot& slot) {
  pytorch_ = &pytorch;
  if (DLTensor view; pytorch.borrow(slot.object, view)) {
    slot.read(name, view);
  } else {
    const nb::object capsule_and_type = old_pytorch_capsule(nb::handle(slot.object));
    slot.read_capsule(name, capsule_and_type[0], nb::cast<rt_dtype>(capsule_and_type[1]));
  }
  pytorch.check_values(name, slot.object, slot.tensor.data);
  if (chooses_stream(slot)) launch_.set_stream(pytorch.current_stream(slot.tensor.device.index));
}

void Tensors::from_exchange_api(const ArgumentName& name, const DLPackExchangeAPI& api, Slot& slot) {
  if (api.managed_tensor_from_py_object_no_sync(slot.object, &slot.exported) != 0) throw nb::python_error();
  slot.read(name, *slot.exported);
  if (!slot.is_on_gpu()) return;

  const DLDevice device = slot.exported->dl_tensor.device;
  void* stream = nullptr;
  if (api.current_work_stream(device.device_type, device.device_id, &stream) != 0) throw nb::python_error();
  if (chooses_stream(slot)) launch_.set_stream(stream);
  // The C API orders nothing. Only `__dlpack__` makes our stream wait for what is pending on the producer's.
  if (stream != launch_.stream() && nb::hasattr(slot.object, "__dlpack__")) from_dlpack_method(name, slot);
}

void Tensors::from_dlpack_method(const ArgumentName& name, Slot& slot) {
  const nb::handle object = slot.object;
  if (!nb::hasattr(object, "__dlpack__")) name.refuse("is a " + class_of(object) + "; it must be a DLPack tensor");
  const nb::object stream =
      launch_.has_stream() ? nb::cast(reinterpret_cast<std::uintptr_t>(launch_.stream())) : nb::none();
  slot.read_capsule(name, to_capsule(object, stream));
  if (chooses_stream(slot)) launch_.set_stream(to_stream(current_stream(object, nb::int_(slot.tensor.device.index))));
}

void Tensors::Slot::read_capsule(const ArgumentName& name, nb::object given, rt_dtype known_type) {
  capsule = given.release().ptr();
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0)
    return read(name, *static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned")));
  if (PyCapsule_IsValid(capsule, "dltensor") == 0) name.refuse("gave no DLPack capsule");
  read(name, static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor, known_type);
}

void Tensors::Slot::read(const ArgumentName& name, const DLManagedTensorVersioned& from) {
  if (from.version.major != DLPACK_MAJOR_VERSION)
    name.refuse("uses DLPack " + std::to_string(from.version.major) + "; version 1 is supported");
  read(name, from.dl_tensor);
  // What is written to a copy never reaches the caller.
  tensor.read_only = (from.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0 ? 1 : 0;
}

void Tensors::Slot::read(const ArgumentName& name, const DLTensor& from, rt_dtype known_type) {
  if (from.ndim < 0 || from.ndim > rt::Dims::max_rank)
    name.refuse("has " + std::to_string(from.ndim) + " dimensions; the most is " + std::to_string(rt::Dims::max_rank));
  // The sizes are copied, because another thread may reshape the tensor once the GIL is released.
  std::copy_n(from.shape, from.ndim, shape.begin());
  if (from.strides != nullptr) std::copy_n(from.strides, from.ndim, strides.begin());
  tensor = {.struct_size = sizeof(tensor),
            .dtype = known_type != 0 ? known_type : dtype_of(name, from.dtype),
            .data = static_cast<char*>(from.data) + from.byte_offset,
            .device = device_of(name, from.device),
            .rank = from.ndim,
            .read_only = 0,
            .shape = shape.data(),
            .strides = from.strides != nullptr ? strides.data() : nullptr};
}

}  // namespace rtpy

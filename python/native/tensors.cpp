#include "tensors.h"

#include <algorithm>
#include <functional>

#include "rt/dtype.h"

namespace rtpy {
namespace {

constinit Helper current_stream("current_stream");
constinit Helper gpu_of_managed("gpu_of_managed");
constinit Helper keep_until_done("keep_until_done");
constinit Helper record_write("record_write");
constinit Helper refuse_tangents("refuse_tangents");
constinit Helper is_immutable("is_immutable");
constinit Helper to_capsule("to_capsule");
constinit Helper old_pytorch_capsule("old_pytorch_capsule");

rt_dtype dtype_of(const ArgumentName& name, DLDataType given) {
  // The library has no type for truth values, and this is the one tensor that holds them.
  if (given.code == kDLBool && given.bits == 8 && std::string_view(name.name) == "is_padding") return RT_U8;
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

rt_device device_of(const ArgumentName& name, nb::handle object, DLDevice given) {
  switch (given.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {RT_DEVICE_CPU, 0};
    case kDLCUDA: return {RT_DEVICE_CUDA, given.device_id};
    case kDLCUDAManaged: return {RT_DEVICE_CUDA, nb::cast<int>(gpu_of_managed(object))};  // DLPack's index is always 0.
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

Tensors::Slot& Tensors::next_slot(const ArgumentName& name, nb::handle object, bool written, bool updated) {
  Slot& slot = slots_[used_++];
  slot.object = object.inc_ref().ptr();
  slot.capsule = nullptr;
  slot.exported = nullptr;
  slot.name = name.name;
  slot.is_read = !written || updated;
  slot.is_written = written;
  slot.is_pytorch = slot.is_fresh = slot.has_no_stream = false;
  return slot;
}

const rt_tensor* Tensors::add_fresh(const ArgumentName& name, nb::handle object) {
  Slot& slot = next_slot(name, object, true, false);
  slot.is_fresh = true;
  from_pytorch(name, *pytorch_, slot);
  return &slot.tensor;
}

const rt_tensor* Tensors::add(const ArgumentName& name, nb::handle object, bool written, bool updated) {
  Slot& slot = next_slot(name, object, written, updated);
  try {
    if (const PyTorch* pytorch = PyTorch::owner_of(object)) {
      from_pytorch(name, *pytorch, slot);
      return &slot.tensor;
    }
    if (written && nb::bool_(is_immutable(object.type())))
      name.refuse("is written, but a " + class_of(object) + " is immutable; use an array of PyTorch, CuPy or NumPy");
    if (const DLPackExchangeAPI* api = exchange_api(object.type())) {
      from_exchange_api(name, *api, slot);
    } else {
      from_dlpack_method(name, slot);
      if (slot.is_on_gpu()) {
        const nb::object stream = current_stream(object, nb::int_(slot.tensor.device.index));
        has_streamless_ |= slot.has_no_stream = stream.is_none();
        if (!slot.has_no_stream) follow(name, slot, to_stream(stream));
      }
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

template <typename Wanted>
nb::tuple Tensors::objects(const Wanted& wanted) const {
  auto chosen = nb::steal<nb::tuple>(PyTuple_New(std::ranges::count_if(used(), wanted)));
  if (!chosen.is_valid()) throw nb::python_error();
  for (Py_ssize_t at = 0; const Slot& slot : used()) {
    if (std::invoke(wanted, slot)) PyTuple_SetItem(chosen.ptr(), at++, Py_NewRef(slot.object));
  }
  return chosen;
}

void Tensors::prepare(const char* op) {
  if (pytorch_ != nullptr && pytorch_->is_in_forward_mode()) refuse_tangents(nb::str(op), objects(&Slot::is_pytorch));
  if (!has_streamless_ || is_stream_given_ || launch_.stream() == nullptr) return;
  // One that came before the stream was chosen has ordered its work with the default stream.
  for (Slot& slot : std::span(slots_).first(used_)) {
    if (slot.has_no_stream && &slot < chooser_) from_dlpack_method({op, slot.name}, slot);
  }
}

void Tensors::finish(const char* op) const {
  if (has_streamless_) {
    const Slot& first = *std::ranges::find_if(used(), &Slot::has_no_stream);
    keep_until_done(objects(&Slot::has_no_stream), nb::int_(reinterpret_cast<std::uintptr_t>(launch_.stream())),
                    nb::int_(first.tensor.device.index));
  }
  if (pytorch_ == nullptr) return;
  const auto is_output = [](const Slot& slot) { return slot.is_pytorch && slot.is_written; };
  const auto was_overwritten = [&](const Slot& slot) { return is_output(slot) && !slot.is_fresh; };
  if (std::ranges::any_of(used(), was_overwritten)) pytorch_->mark_written(objects(was_overwritten));
  const auto requires_grad = [&](const Slot& slot) {
    return slot.is_pytorch && !slot.is_fresh && pytorch_->requires_grad(slot.object);
  };
  if ((pytorch_->has_histories_of_codes() || std::ranges::any_of(used(), requires_grad)) && pytorch_->is_grad_enabled())
    record_write(nb::str(op), objects(is_output),
                 objects([](const Slot& slot) { return slot.is_pytorch && slot.is_read; }));
}

/// `stream` is the current one of the slot's framework.
void Tensors::follow(const ArgumentName& name, const Slot& slot, void* stream) {
  if (is_stream_given_) return;
  if (chooser_ == nullptr) {
    chooser_ = &slot;
    launch_.set_stream(stream);
  } else if (stream != launch_.stream() && slot.tensor.device.index == chooser_->tensor.device.index) {
    name.refuse(
        "is a " + class_of(slot.object) + " and " + chooser_->name + " a " + class_of(chooser_->object) +
        ", whose current streams differ; make one stream current in both, or order them yourself and pass stream=");
  }
}

void Tensors::from_pytorch(const ArgumentName& name, const PyTorch& pytorch, Slot& slot) {
  pytorch_ = &pytorch;
  slot.is_pytorch = true;
  if (DLTensor view; pytorch.borrow(slot.object, view)) {
    slot.read(name, view);
  } else {
    const nb::object capsule_and_type = old_pytorch_capsule(nb::handle(slot.object));
    slot.read_capsule(name, capsule_and_type[0], nb::cast<rt_dtype>(capsule_and_type[1]));
  }
  if (slot.is_fresh) return;
  pytorch.check_values(name, slot.object, slot.tensor.data);
  if (slot.is_on_gpu() && !is_stream_given_ && (chooser_ == nullptr || !chooser_->is_pytorch))
    follow(name, slot, pytorch.current_stream(slot.tensor.device.index));
}

void Tensors::from_exchange_api(const ArgumentName& name, const DLPackExchangeAPI& api, Slot& slot) {
  if (api.managed_tensor_from_py_object_no_sync(slot.object, &slot.exported) != 0) throw nb::python_error();
  slot.read(name, *slot.exported);
  if (!slot.is_on_gpu()) return;

  const DLDevice device = slot.exported->dl_tensor.device;
  void* stream = nullptr;
  if (api.current_work_stream(device.device_type, device.device_id, &stream) != 0) throw nb::python_error();
  if (chooser_ == nullptr || slot.is_written) follow(name, slot, stream);
  // The C API orders nothing. Only `__dlpack__` makes our stream wait for what is pending on the producer's.
  if (stream != launch_.stream() && nb::hasattr(slot.object, "__dlpack__")) from_dlpack_method(name, slot);
}

void Tensors::from_dlpack_method(const ArgumentName& name, Slot& slot) {
  const nb::handle object = slot.object;
  if (!nb::hasattr(object, "__dlpack__")) name.refuse("is a " + class_of(object) + "; it must be a DLPack tensor");
  const nb::object stream =
      launch_.has_stream() ? nb::cast(reinterpret_cast<std::uintptr_t>(launch_.stream())) : nb::none();
  const nb::object earlier = nb::steal(std::exchange(slot.capsule, nullptr));
  slot.read_capsule(name, to_capsule(object, stream));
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
            .device = device_of(name, object, from.device),
            .rank = from.ndim,
            .read_only = 0,
            .shape = shape.data(),
            .strides = from.strides != nullptr ? strides.data() : nullptr};
}

}  // namespace rtpy

#include "pytorch.h"

#include "launch.h"
#include "rt/dtype.h"

namespace rtpy {
namespace {

constinit Helper has_memory("has_memory");

/// The type of every tensor of PyTorch derives from torch._C.TensorBase.
bool derives_from_tensor_base(PyTypeObject* type) {
  for (; type != &PyBaseObject_Type; type = static_cast<PyTypeObject*>(PyType_GetSlot(type, Py_tp_base))) {
    const nb::object name = nb::steal(PyType_GetName(type));
    if (!name.is_valid()) throw nb::python_error();
    if (PyUnicode_CompareWithASCIIString(name.ptr(), "TensorBase") == 0 &&
        nb::getattr(nb::handle(type), "__module__", nb::none()).equal(nb::str("torch._C")))
      return true;
  }
  return false;
}

}  // namespace

const DLPackExchangeAPI* exchange_api(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != DLPACK_MAJOR_VERSION) api = api->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(api);
}

PyTorch::PyTorch(nb::handle torch)
    : tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      lazy_bits_(torch.attr("_C").attr("_get_tensor_metadata")),
      increment_version_(torch.attr("_C").attr("_increment_version")),
      current_stream_(nb::getattr(torch.attr("_C"), "_cuda_getCurrentRawStream", nb::none())),
      current_gpu_(nb::getattr(torch.attr("_C"), "_cuda_getDevice", nb::none())),
      empty_on_cpu_(torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu")),
      empty_on_gpu_(torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cuda")),
      forward_ad_(torch.attr("autograd").attr("forward_ad").attr("__dict__")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      histories_of_codes_(nb::module_::import_("rtkernels._frameworks").attr("histories_of_codes")),
      api_(exchange_api(tensor_type_)) {
  for (const auto& type : rt::detail::dtypes)
    dtypes_.push_back(nb::getattr(torch, std::string(type.torch_name).c_str(), nb::none()));
}

bool PyTorch::allocates_on(rt_device device) const {
  return device.kind == RT_DEVICE_CPU || nb::cast<int>(call_python(current_gpu_)) == device.index;
}

nb::object PyTorch::allocate(const rt_tensor_layout& layout, rt_device device) const {
  const auto to_tuple = [&](const std::int64_t* numbers) {
    nb::object made = nb::steal(PyTuple_New(layout.rank));
    if (!made.is_valid()) throw nb::python_error();
    for (int axis = 0; axis < layout.rank; ++axis)
      PyTuple_SetItem(made.ptr(), axis, nb::int_(numbers[axis]).release().ptr());
    return made;
  };
  return call_python(device.kind == RT_DEVICE_CPU ? empty_on_cpu_ : empty_on_gpu_, to_tuple(layout.shape),
                     to_tuple(layout.strides), dtypes_.at(static_cast<std::size_t>(layout.dtype - 1)));
}

const PyTorch* PyTorch::owner_of(nb::handle object) {
  static const PyTorch* loaded = nullptr;  // It is never destroyed, since Python has gone by then.
  if (loaded == nullptr) {
    // Reading a type's names takes 0.1 us, so the last type that was no tensor's is remembered, and kept alive.
    static nb::handle other;
    if (object.type().is(other)) return nullptr;
    if (!derives_from_tensor_base(Py_TYPE(object.ptr()))) {
      std::exchange(other, object.type().inc_ref()).dec_ref();
      return nullptr;
    }
    // By the time that there is a tensor, PyTorch has been imported.
    loaded = new PyTorch(nb::module_::import_("torch"));
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(loaded->tensor_type_.ptr())) ? loaded
                                                                                                       : nullptr;
}

bool PyTorch::borrow(nb::handle tensor, DLTensor& view) const {
  if (api_ == nullptr || api_->dltensor_from_py_object_no_sync == nullptr) return false;
  if (api_->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) throw nb::python_error();
  return true;
}

void PyTorch::check_values(const ArgumentName& name, nb::handle tensor, const void* address) const {
  // A tensor with no memory gives its offset as its address. No plain tensor's offset reaches 1 TiB, and Linux puts
  // nearly all memory above that, so the common call does not have to ask.
  constexpr std::uintptr_t largest_offset = std::uintptr_t{1} << 40;
  if ((!is_plain(tensor) || reinterpret_cast<std::uintptr_t>(address) < largest_offset) &&
      !nb::bool_(has_memory(tensor))) {
    name.refuse(
        "is a " + class_of(tensor) +
        " with no memory of its own; pass the tensor that holds its values, such as wait() or to_local() gives");
  }
  const nb::object bits = call_python(lazy_bits_, tensor);
  if (PyDict_Size(bits.ptr()) != 0 && nb::borrow<nb::dict>(bits).contains("neg"))
    name.refuse("is a negated view, whose memory holds the opposite values; resolve_neg() gives a plain tensor");
}

void* PyTorch::current_stream(int device_index) const {
  return to_stream(call_python(current_stream_, nb::int_(device_index)));
}

}  // namespace rtpy

// What DLPack does not tell about a tensor of PyTorch. The extension is not linked to PyTorch, and never imports it.
#pragma once

#include <dlpack/dlpack.h>

#include <vector>

#include "interpreter.h"
#include "rt/rtkernels_c.h"

namespace rtpy {

/// The C functions that a tensor's type offers, or null. They are many times faster than `__dlpack__`.
const DLPackExchangeAPI* exchange_api(nb::handle type);

/// Its functions keep the GIL. Most of a tensor's methods do not, and abort a daemon thread's process at exit.
class PyTorch {
 public:
  /// Null unless the object is a torch.Tensor.
  static const PyTorch* owner_of(nb::handle object);

  /// A Tensor or a Parameter, and no subclass that could change what an operator does.
  bool is_plain(nb::handle object) const { return object.type().is(tensor_type_) || object.type().is(parameter_type_); }

  /// It allocates as Inductor's code does, without the dispatcher, and so only on the CPU and on the current GPU.
  bool allocates_on(rt_device device) const;
  nb::object allocate(const rt_tensor_layout& layout, rt_device device) const;

  /// Fills in a view that is valid until Python next runs. False if this PyTorch is too old to.
  bool borrow(nb::handle tensor, DLTensor& view) const;

  /// Refuses a tensor whose values are not the bytes at its address.
  void check_values(const ArgumentName& name, nb::handle tensor, const void* address) const;

  void* current_stream(int device_index) const;

  bool is_in_forward_mode() const { return !no_level_.is(PyDict_GetItem(forward_ad_.ptr(), current_level_.ptr())); }
  bool is_grad_enabled() const { return call_python(is_grad_enabled_).is(Py_True); }
  bool requires_grad(nb::handle tensor) const { return nb::getattr(tensor, requires_grad_).is(Py_True); }

  /// Whether some tensor of integers has a history, which autograd does not know of.
  bool has_histories_of_codes() const { return PyDict_Size(histories_of_codes_.ptr()) != 0; }

  /// Makes autograd raise an error in a backward pass that had saved one of these.
  void mark_written(const nb::tuple& tensors) const { call_python(increment_version_, tensors); }

 private:
  explicit PyTorch(nb::handle torch);

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object lazy_bits_;
  nb::object increment_version_;
  nb::object current_stream_;
  nb::object current_gpu_;
  nb::object empty_on_cpu_;
  nb::object empty_on_gpu_;
  std::vector<nb::object> dtypes_;  // In the order of the library's numbers, which start at 1.
  nb::object forward_ad_;           // The module's globals.
  nb::object is_grad_enabled_;
  nb::object histories_of_codes_;
  nb::object current_level_ = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::object no_level_ = nb::int_(-1);  // Python has one object for each small number.
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  const DLPackExchangeAPI* api_;
};

}  // namespace rtpy

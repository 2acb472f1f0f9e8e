// What DLPack does not tell about a tensor of PyTorch. The extension is not linked to PyTorch, and never imports it.
#pragma once

#include <dlpack/dlpack.h>

#include "interpreter.h"

namespace rtpy {

/// The C functions that a tensor's type offers, or null. They are many times faster than `__dlpack__`.
const DLPackExchangeAPI* exchange_api(nb::handle type);

/// Its functions keep the GIL. Most of a tensor's methods do not, and abort a daemon thread's process at exit.
class PyTorch {
 public:
  /// Null unless the object is a torch.Tensor.
  static const PyTorch* owner_of(nb::handle object);

  /// Fills in a view that is valid until Python next runs. False if this PyTorch is too old to.
  bool borrow(nb::handle tensor, DLTensor& view) const;

  /// Refuses a tensor whose values are not the bytes at its address.
  void check_values(const ArgumentName& name, nb::handle tensor, const void* address) const;

  void* current_stream(int device_index) const;

  /// Makes autograd raise an error in a backward pass that had saved one of these.
  void mark_written(const nb::tuple& tensors) const { call_python(increment_version_, tensors); }

 private:
  explicit PyTorch(nb::handle torch);

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object lazy_bits_;
  nb::object increment_version_;
  nb::object current_stream_;
  const DLPackExchangeAPI* api_;
};

}  // namespace rtpy

// The one place where a Python object becomes a tensor.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <span>

#include "launch.h"
#include "op.h"
#include "pytorch.h"
#include "rt/tensor.h"

namespace rtpy {

/// The tensors of one call. It keeps their memory alive for as long as it lives, and needs the GIL.
class Tensors {
 public:
  /// Unless the launch has a stream, it is given the current one of the first tensor whose framework has one.
  explicit Tensors(Launch& launch)
      : launch_(launch), is_stream_given_(launch.has_stream()) {}  // NOLINT(*-member-init): see `slots_`.
  Tensors(const Tensors&) = delete;
  Tensors& operator=(const Tensors&) = delete;
  ~Tensors();

  /// Refuses an object that is no tensor, one whose memory does not hold its values, and one that may not be written.
  const rt_tensor* add(const ArgumentName& name, nb::handle object, bool written, bool updated = false);

  /// For an output that PyTorch has just allocated, and that so needs none of those checks.
  const rt_tensor* add_fresh(const ArgumentName& name, nb::handle object);

  /// Once all are added: makes the launch follow the work that is pending on them, and refuses forward-mode gradients.
  void prepare(const char* op);

  /// Tells their frameworks that the op has been launched.
  void finish(const char* op) const;

 private:
  struct Slot {
    rt_tensor tensor;
    std::array<std::int64_t, rt::Dims::max_rank> shape;
    std::array<std::int64_t, rt::Dims::max_rank> strides;
    PyObject* object;                    // These three are owned, and the last two may be null.
    PyObject* capsule;                   // From `__dlpack__`.
    DLManagedTensorVersioned* exported;  // From the C exchange API.
    const char* name;
    bool is_pytorch;
    bool is_fresh;
    bool is_read;
    bool is_written;
    bool has_no_stream;  // It is on a GPU, and its framework, such as JAX, has no current stream.

    void read(const ArgumentName& name, const DLTensor& from, rt_dtype known_type = 0);
    void read(const ArgumentName& name, const DLManagedTensorVersioned& from);
    void read_capsule(const ArgumentName& name, nb::object given, rt_dtype known_type = 0);
    bool is_on_gpu() const { return tensor.device.kind != RT_DEVICE_CPU; }
  };

  Slot& next_slot(const ArgumentName& name, nb::handle object, bool written, bool updated);
  void from_pytorch(const ArgumentName& name, const PyTorch& pytorch, Slot& slot);
  void from_exchange_api(const ArgumentName& name, const DLPackExchangeAPI& api, Slot& slot);
  void from_dlpack_method(const ArgumentName& name, Slot& slot);

  void follow(const ArgumentName& name, const Slot& slot, void* stream);
  template <typename Wanted>
  nb::tuple objects(const Wanted& wanted) const;

  std::span<const Slot> used() const { return {slots_.data(), used_}; }

  Launch& launch_;
  bool is_stream_given_;
  const Slot* chooser_ = nullptr;  // The tensor whose stream the launch has taken.
  bool has_streamless_ = false;
  const PyTorch* pytorch_ = nullptr;
  std::size_t used_ = 0;
  std::array<Slot, Op::most_parameters> slots_;  // Zeroing all 10 KiB would slow every call.
};

}  // namespace rtpy

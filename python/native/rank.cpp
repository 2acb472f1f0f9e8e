#include "rank.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "interrupt.h"
#include "module.h"

namespace rtpy {

template <typename Body>
void Rank::run(const Body& body) {
  try {
    const WithoutGil released;
    body();
  } catch (const rt::Error&) {
    if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
    check_signals();
    throw;
  }
}

Rank::Rank(int rank, int world, std::int64_t capacity, const std::string& device, nb::object all_gather,
           const std::vector<std::uintptr_t>& buffers, double timeout_seconds, int nccl)
    : all_gather_(std::move(all_gather)), is_on_cpu_(rt::Device::parse(device).kind == rt::DeviceKind::cpu) {
  rt::CommunicatorOptions options{.rank = rank,
                                  .world = world,
                                  .capacity = capacity,
                                  .device = rt::Device::parse(device),
                                  .timeout_seconds = timeout_seconds,
                                  .nccl = static_cast<rt::NcclUse>(nccl)};
  for (const std::uintptr_t buffer : buffers) options.buffers.push_back(reinterpret_cast<void*>(buffer));
  if (!all_gather_.is_none()) {
    options.all_gather = [this, world](const void* mine, void* all, std::size_t size) {
      gather(mine, all, size, static_cast<std::size_t>(world));
    };
  }
  run([&] { communicator_.emplace(options); });
}

void Rank::call(const rt_op* op, const rt_argument* arguments, int count, const rt_launch* launch) {
  // On a GPU it is the kernel that waits, and not the call.
  std::optional<AbortOnInterrupt> interruptible;
  if (is_on_cpu_) {
    interruptible.emplace(communicator().handle());
    check_signals();
  }
  run([&] { rt::detail::check(rt_op_call(op, arguments, count, launch)); });
}

void Rank::reset() {
  run([&] { communicator().reset(); });
}

void Rank::gather(const void* mine, void* all, std::size_t size, std::size_t world) {
  const WithGil held;
  try {
    const nb::object parts = call_python(all_gather_, nb::bytes(mine, size));
    const nb::bytes joined(call_python(nb::object(nb::bytes("").attr("join")), parts));
    if (joined.size() != size * world) {
      throw std::length_error("it returned " + std::to_string(joined.size()) + " bytes in all, not " +
                              std::to_string(size) + " for each of " + std::to_string(world) + " ranks");
    }
    std::memcpy(all, joined.data(), joined.size());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) interruption_ = std::current_exception();
    throw std::runtime_error(repr_of(error.value()));
  }
}

int Rank::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Rank>(self)->all_gather_.ptr());
  return 0;
}

int Rank::clear(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Rank>(self)->all_gather_ = nb::none();
  return 0;
}

void bind_rank(nb::module_& module) {
  using namespace nb::literals;
  static const PyType_Slot collector[] = {{Py_tp_traverse, reinterpret_cast<void*>(Rank::traverse)},
                                          {Py_tp_clear, reinterpret_cast<void*>(Rank::clear)},
                                          {0, nullptr}};
  nb::class_<Rank>(module, "Rank", nb::type_slots(collector))
      .def(nb::init<int, int, std::int64_t, const std::string&, nb::object, const std::vector<std::uintptr_t>&, double,
                    int>(),
           "rank"_a, "world"_a, "capacity"_a, "device"_a, "all_gather"_a.none(), "buffers"_a, "timeout_seconds"_a,
           "nccl"_a)
      .def("path", [](Rank& rank, std::int64_t bytes) { return static_cast<int>(rank.communicator().path(bytes)); })
      .def("check", [](Rank& rank) { rank.communicator().check(); })
      .def("abort", [](Rank& rank) { rank.communicator().abort(); })
      .def("reset", &Rank::reset);
  module.def("buffer_bytes", rt::Communicator::buffer_bytes);
}

}  // namespace rtpy

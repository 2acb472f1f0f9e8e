// The ops and the communicator. Any call may compile or wait, so each one releases the GIL.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>

#include "arguments.h"
#include "module.h"

namespace rtpy {
namespace {

using Object = nb::handle;
using std::int64_t;

/// Every argument is converted before the GIL is released.
template <typename Function, typename... Values>
void call(Function function, Values&&... values) {
  const nb::gil_scoped_release released;
  function(std::forward<Values>(values)...);
}

/// Defines a function whose every argument may be None, so that Arguments can name a tensor that is missing.
template <typename... Parameters>
void define(nb::module_& module, const char* name, void (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

void transpose_copy(Object src, Object dst, const nb::dict& launch) {
  Arguments a("transpose_copy", "src", src, launch);
  call(rt::transpose_copy, a.lead(), a.tensor("dst", dst), a.launch());
}

void transpose_add(Object src, Object dst, const nb::dict& launch) {
  Arguments a("transpose_add", "src", src, launch);
  call(rt::transpose_add, a.lead(), a.tensor("dst", dst), a.launch());
}

void transpose_quantize(Object src, Object q, Object q_t, Object inv_scale, Object amax, const nb::dict& launch) {
  Arguments a("transpose_quantize", "src", src, launch);
  const rt::TransposeQuantizeOptions options{a.optional("inv_scale", inv_scale), a.optional("amax", amax)};
  call(rt::transpose_quantize, a.lead(), a.optional("q", q), a.optional("q_t", q_t), options, a.launch());
}

void hadamard(Object x, Object out, int64_t width, Object pre, Object post, float scale, const nb::dict& launch) {
  Arguments a("hadamard", "x", x, launch);
  const rt::HadamardOptions options{width, a.vectors("pre", pre), a.vectors("post", post), scale};
  call(rt::hadamard, a.lead(), a.tensor("out", out), options, a.launch());
}

void hadamard_quantize(Object x, Object q, Object scales, int64_t width, Object pre, float scale, int64_t group,
                       float amax_floor, bool pow2, const nb::dict& launch) {
  Arguments a("hadamard_quantize", "x", x, launch);
  const rt::HadamardQuantizeOptions options{width, a.vectors("pre", pre), scale, group, amax_floor, pow2};
  call(rt::hadamard_quantize, a.lead(), a.tensor("q", q), a.tensor("scales", scales), options, a.launch());
}

void quantize(Object x, Object q, Object scales, int64_t group, float amax_floor, bool pow2, const nb::dict& launch) {
  Arguments a("quantize", "x", x, launch);
  const rt::QuantizeOptions options{group, amax_floor, pow2};
  call(rt::quantize, a.lead(), a.tensor("q", q), a.tensor("scales", scales), options, a.launch());
}

void copy(Object src, Object dst, const nb::dict& launch) {
  Arguments a("copy", "src", src, launch);
  call(rt::copy, a.lead(), a.tensor("dst", dst), a.launch());
}

void reduce_into(Object src, Object dst, int op, const nb::dict& launch) {
  Arguments a("reduce_into", "src", src, launch);
  call(rt::reduce_into, a.lead(), a.tensor("dst", dst), static_cast<rt::ReduceOp>(op), a.launch());
}

void grouped_transpose(Object table, int dtype, Object workspace, const nb::dict& launch) {
  Arguments a("grouped_transpose", "table", table, launch);
  const rt::GroupedTransposeOptions options{static_cast<rt::DType>(dtype), a.optional("workspace", workspace)};
  call(rt::grouped_transpose, a.lead(), options, a.launch());
}

/// Owns the Python callback, so that the library's copy of it can be made and dropped without the GIL.
struct Rank {
  Rank(int rank, int world, int64_t capacity, const std::string& device, nb::object all_gather,
       const std::vector<std::uintptr_t>& buffers, double timeout_seconds, int nccl)
      : exchange(std::move(all_gather)) {
    rt::CommunicatorOptions options{.rank = rank,
                                    .world = world,
                                    .capacity = capacity,
                                    .device = rt::Device::parse(device),
                                    .timeout_seconds = timeout_seconds,
                                    .nccl = static_cast<rt::NcclUse>(nccl)};
    for (const std::uintptr_t buffer : buffers) options.buffers.push_back(reinterpret_cast<void*>(buffer));
    if (!exchange.is_none()) {
      options.all_gather = [this, world](const void* mine, void* all, std::size_t size) {
        gather(mine, all, size, static_cast<std::size_t>(world));
      };
    }
    call([&] { communicator.emplace(options); });
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  void gather(const void* mine, void* all, std::size_t size, std::size_t world) const {
    const nb::gil_scoped_acquire held;
    try {
      const nb::bytes joined(nb::bytes("").attr("join")(exchange(nb::bytes(mine, size))));
      if (joined.size() != size * world) {
        throw std::length_error("it returned " + std::to_string(joined.size()) + " bytes in all, not " +
                                std::to_string(size) + " for each of " + std::to_string(world) + " ranks");
      }
      std::memcpy(all, joined.data(), joined.size());
    } catch (const nb::python_error& error) {
      throw std::runtime_error(nb::repr(error.value()).c_str());
    }
  }

  nb::object exchange;
  std::optional<rt::Communicator> communicator;
};

rt::Launch with_algorithm(rt::Launch launch, int algorithm) {
  launch.algorithm = static_cast<rt::Algorithm>(algorithm);
  return launch;
}

void all_reduce(Rank& rank, Object x, Object out, int algorithm, const nb::dict& launch) {
  Arguments a("all_reduce", "x", x, launch);
  call(rt::all_reduce, *rank.communicator, a.lead(), a.tensor("out", out), with_algorithm(a.launch(), algorithm));
}

void all_reduce_rmsnorm(Rank& rank, Object x, Object residual, Object weight, Object out, float eps, Object q,
                        Object scales, int algorithm, const nb::dict& launch) {
  Arguments a("all_reduce_rmsnorm", "x", x, launch);
  const rt::RmsNormOptions options{eps, a.optional("q", q), a.optional("scales", scales)};
  call(rt::all_reduce_rmsnorm, *rank.communicator, a.lead(), a.tensor("residual", residual), a.tensor("weight", weight),
       a.tensor("out", out), options, with_algorithm(a.launch(), algorithm));
}

}  // namespace

void bind_ops(nb::module_& module) {
  using namespace nb::literals;
  define(module, "transpose_copy", transpose_copy);
  define(module, "transpose_add", transpose_add);
  define(module, "transpose_quantize", transpose_quantize);
  define(module, "hadamard", hadamard);
  define(module, "hadamard_quantize", hadamard_quantize);
  define(module, "quantize", quantize);
  define(module, "copy", copy);
  define(module, "reduce_into", reduce_into);
  define(module, "grouped_transpose", grouped_transpose);

  nb::class_<Rank>(module, "Rank")
      .def(nb::init<int, int, int64_t, const std::string&, nb::object, const std::vector<std::uintptr_t>&, double,
                    int>(),
           "rank"_a, "world"_a, "capacity"_a, "device"_a, "all_gather"_a.none(), "buffers"_a, "timeout_seconds"_a,
           "nccl"_a)
      .def("path", [](Rank& rank, int64_t bytes) { return static_cast<int>(rank.communicator->path(bytes)); })
      .def("check", [](Rank& rank) { rank.communicator->check(); })
      .def("reset", [](Rank& rank) { call([&] { rank.communicator->reset(); }); });
  module.def("buffer_bytes", rt::Communicator::buffer_bytes);
  define(module, "all_reduce", all_reduce);
  define(module, "all_reduce_rmsnorm", all_reduce_rmsnorm);
}

}  // namespace rtpy

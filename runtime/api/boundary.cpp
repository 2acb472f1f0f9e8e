#include "api/boundary.h"

#include <pthread.h>

#include <cstdlib>
#include <new>

#include "backends/backends.h"
#include "ops/ops.h"

namespace rtk {
namespace {

constexpr std::size_t largest_struct = 4096;

/// Each thread's last message. A thread_local string would be gone by the time that an exit handler called in.
pthread_key_t last_error() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, std::free);
    return made;
  }();
  return key;
}

}  // namespace

std::vector<const Op*> builtin_ops() {
  return {&transpose_copy_op(), &transpose_add_op(),     &transpose_quantize_op(),
          &hadamard_op(),       &hadamard_quantize_op(), &quantize_op(),
          &copy_op(),           &reduce_into_op(),       &grouped_transpose_op(),
          &all_reduce_op(),     &all_reduce_rmsnorm_op()};
}

Engine& engine() {
  static auto* const instance =
      new Engine({make_cpu_backend(), make_cuda_backend(), make_hip_backend()}, builtin_ops());
  return *instance;
}

rt_status report_exception() noexcept {
  const auto keep = [](rt_status status, const char* message) noexcept {
    std::free(pthread_getspecific(last_error()));
    pthread_setspecific(last_error(), strdup(message));
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return keep(static_cast<rt_status>(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(RT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(RT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep(RT_INTERNAL_ERROR, "an exception of unknown type");
  }
}

void check_struct_size(const void* given, std::size_t size, std::size_t known, std::string_view name) {
  if (size <= sizeof(u32) || size > largest_struct) {
    refuse(name, " has struct_size ", size, "; it should be the struct's sizeof");
  }
  const std::string_view bytes(static_cast<const char*>(given), size);
  if (bytes.find_first_not_of('\0', known) != std::string_view::npos) {
    refuse(name, " sets a field that this version of the library (", RTK_VERSION, ") does not have");
  }
}

void read_tensor(const rt_tensor* given, std::string_view name, Tensor& tensor) {
  if (given == nullptr) return;
  const rt_tensor c = read_struct(given, name);
  if (c.rank < 0 || c.rank > Dims::max_rank)
    refuse(name, " has rank ", c.rank, "; it should be from 0 to ", Dims::max_rank);
  if (c.rank > 0 && c.shape == nullptr) refuse(name, " has rank ", c.rank, ", but its shape is a null pointer");
  tensor.data = c.data;
  tensor.dtype = static_cast<DType>(c.dtype);
  tensor.device = to_device(c.device);
  tensor.read_only = c.read_only != 0;
  tensor.shape.resize(c.rank);
  tensor.strides.resize(c.rank);
  u64 step = 1;  // Unsigned, so that an absurd shape wraps here and is refused by the op.
  for (int axis = c.rank - 1; axis >= 0; step *= c.shape[axis--]) {
    tensor.shape[axis] = c.shape[axis];
    tensor.strides[axis] = c.strides != nullptr ? c.strides[axis] : static_cast<i64>(step);
  }
}

Launch read_launch(const rt_launch* given) {
  const rt_launch c = read_struct(given, "launch");
  return {c.stream, to_config(read_struct(c.config, "config")), c.max_sms, c.pdl != 0,
          static_cast<rt::Algorithm>(c.algorithm)};
}

Problem read_problem(const char* text) { return parse_problem(non_null(text, "problem"), engine().ops()); }

void give_text(char** out, const std::string& text) {
  non_null(out, "the place for the result");
  *out = strdup(text.c_str());
  if (*out == nullptr) throw std::bad_alloc();
}

}  // namespace rtk

const char* rt_last_error() {
  const void* const message = pthread_getspecific(rtk::last_error());
  return message != nullptr ? static_cast<const char*>(message) : "";
}

void rt_free(char* text) { std::free(text); }

#include "api/process.h"

#include "api/structs.h"
#include "backends/backends.h"
#include "ops/ops.h"

namespace rtk {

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

Problem read_problem(const char* text) { return parse_problem(non_null(text, "problem"), engine().ops()); }

}  // namespace rtk

#include "api/process.h"

#include "api/structs.h"
#include "backends/backends.h"
#include "ops/ops.h"

namespace rtk {

std::vector<const Op*> builtin_ops() {
  std::vector<const Op*> ops(builtin_op_table.size());
  std::ranges::transform(builtin_op_table, ops.begin(), [](const auto& op) { return &op(); });
  return ops;
}

Engine& engine() {
  static auto* const instance =
      new Engine({make_cpu_backend(), make_cuda_backend(), make_hip_backend()}, builtin_ops());
  return *instance;
}

Problem read_problem(const char* text) { return parse_problem(non_null(text, "problem"), engine().ops()); }

}  // namespace rtk

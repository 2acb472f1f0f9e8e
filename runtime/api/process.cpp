#include "api/process.h"

#include "api/structs.h"
#include "backends/backends.h"
#include "core/manifest.h"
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

std::vector<Problem> read_problems(const char* text) {
  return parse_manifest(non_null(text, "problems"), "problems", engine().ops());
}

std::vector<std::string> read_targets(const char* list) {
  std::vector<std::string> names;
  for (const std::string_view name : split(non_null(list, "targets"), ',')) {
    if (!trim(name).empty()) names.emplace_back(name);
  }
  return names;
}

std::vector<i64> read_token_counts(const int64_t* tokens, int count) {
  if (count < 0) refuse("the number of token counts is ", count);
  if (count == 0) return {};
  return {non_null(tokens, "tokens"), tokens + count};
}

Progress read_progress(int32_t (*callback)(void* user, const rt_progress* progress), void* user) {
  if (callback == nullptr) return {};
  return [=](int done, int total, const std::string& kernel) {
    const rt_progress step{sizeof(step), done, total, kernel.c_str()};
    if (callback(user, &step) != 0) fail(ErrorKind::cancelled, "the progress callback asked to stop");
  };
}

}  // namespace rtk

// The entry points of the ops. Each only gathers its arguments into a Call.
#include "ops/ops.h"

#include "api/boundary.h"

namespace rtk {
namespace {

/// `set_options(problem)` fills in the fields that do not follow from the tensors.
template <typename SetOptions>
rt_status run(const Op& op, std::initializer_list<const rt_tensor*> tensors, const rt_launch* given,
              const SetOptions& set_options) {
  return guarded([&] {
    const Launch launch = read_launch(given);
    Call call{{.op = &op, .config = launch.config}};
    set_options(call.options);
    for (int at = 0; const rt_tensor* tensor : tensors) {
      read_tensor(tensor, op.operands[at].name, call.tensors[at]);
      ++at;
    }
    engine().run(call, launch);
  });
}

void no_options(Problem& /*problem*/) {}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_transpose_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return run(transpose_copy_op(), {src, dst}, launch, no_options);
}

rt_status rt_transpose_add(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return run(transpose_add_op(), {src, dst}, launch, no_options);
}

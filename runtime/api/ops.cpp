// The entry points of the ops. Each only gathers its arguments into a Call.
#include "ops/ops.h"

#include "api/boundary.h"
#include "ops/hadamard.h"

namespace rtk {
namespace {

void run(const Problem& options, std::initializer_list<const rt_tensor*> tensors, const rt_launch* given) {
  const Launch launch = read_launch(given);
  engine().run(read_call(options, tensors, launch), launch);
}

Problem with_arguments(const Op& op, const HadamardArguments& arguments) {
  Problem problem{&op};
  set_arguments(problem, arguments);
  return problem;
}

/// A vector that is alone comes first.
std::array<const rt_tensor*, 2> packed(const rt_tensor* const (&vectors)[2]) {
  if (vectors[0] == nullptr) return {vectors[1], nullptr};
  return {vectors[0], vectors[1]};
}

}  // namespace
}  // namespace rtk

using namespace rtk;

rt_status rt_transpose_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { run({&transpose_copy_op()}, {src, dst}, launch); });
}

rt_status rt_transpose_add(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { run({&transpose_add_op()}, {src, dst}, launch); });
}

rt_status rt_transpose_quantize(const rt_tensor* src, const rt_tensor* q, const rt_tensor* q_t,
                                const rt_transpose_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    run({&transpose_quantize_op()}, {src, q, q_t, c.inv_scale, c.amax}, launch);
  });
}

rt_status rt_hadamard(const rt_tensor* x, const rt_tensor* out, const rt_hadamard_options* options,
                      const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    const auto pre = packed(c.pre);
    const auto post = packed(c.post);
    run(with_arguments(hadamard_op(), {c.width, c.scale}), {x, out, pre[0], pre[1], post[0], post[1]}, launch);
  });
}

rt_status rt_hadamard_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                               const rt_hadamard_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    const auto pre = packed(c.pre);
    run(with_arguments(hadamard_quantize_op(), {c.width, c.scale, c.group, c.amax_floor, c.pow2 != 0}),
        {x, q, scales, pre[0], pre[1]}, launch);
  });
}

rt_status rt_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                      const rt_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    run(with_arguments(quantize_op(), {1, 0, c.group, c.amax_floor, c.pow2 != 0}), {x, q, scales}, launch);
  });
}

rt_status rt_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { run({&copy_op()}, {src, dst}, launch); });
}

rt_status rt_reduce_into(const rt_tensor* src, const rt_tensor* dst, int32_t op, const rt_launch* launch) {
  return guarded([&] { run(reduce_into_options(op), {src, dst}, launch); });
}

rt_status rt_grouped_transpose(const rt_tensor* table, const rt_grouped_transpose_options* options,
                               const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    run(grouped_transpose_options(static_cast<DType>(c.dtype)), {table, c.workspace}, launch);
  });
}

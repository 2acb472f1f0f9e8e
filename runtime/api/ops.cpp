// The entry points of the ops. Each only lists its arguments, in the order of its op's Signature.
#include "ops/ops.h"

#include "api/arguments.h"
#include "api/status.h"

using namespace rtk;

rt_status rt_transpose_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { call_op(transpose_copy_op(), launch, src, dst); });
}

rt_status rt_transpose_add(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { call_op(transpose_add_op(), launch, src, dst); });
}

rt_status rt_transpose_quantize(const rt_tensor* src, const rt_tensor* q, const rt_tensor* q_t,
                                const rt_transpose_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(transpose_quantize_op(), launch, src, q, q_t, c.inv_scale, c.amax);
  });
}

rt_status rt_hadamard(const rt_tensor* x, const rt_tensor* out, const rt_hadamard_options* options,
                      const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(hadamard_op(), launch, x, out, c.width, c.pre, c.post, c.scale, c.matrix);
  });
}

rt_status rt_hadamard_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                               const rt_hadamard_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_quantizer(hadamard_quantize_op(), launch, c, x, q, scales, c.width, c.pre, c.scale);
  });
}

rt_status rt_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                      const rt_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_quantizer(quantize_op(), launch, c, x, q, scales);
  });
}

rt_status rt_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch) {
  return guarded([&] { call_op(copy_op(), launch, src, dst); });
}

rt_status rt_reduce_into(const rt_tensor* src, const rt_tensor* dst, int32_t op, const rt_launch* launch) {
  return guarded([&] { call_op(reduce_into_op(), launch, src, dst, op); });
}

rt_status rt_grouped_transpose(const rt_tensor* table, const rt_grouped_transpose_options* options,
                               const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(grouped_transpose_op(), launch, table, c.dtype, c.workspace);
  });
}

// The entry points of the fused row ops. Each only lists its arguments, in the order of its spelling.
#include "api/arguments.h"
#include "api/status.h"
#include "ops/ops.h"

using namespace rtk;

rt_status rt_rms_norm(const rt_tensor* x, const rt_tensor* weight, const rt_tensor* out, const rt_norm_options* options,
                      const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(rms_norm_op(), launch, x, weight, out, eps_of(rms_norm_op(), options, c.eps), c.residual, c.residual_out,
            c.weight_offset, c.round_before_weight, c.width, c.pre, c.scale, c.matrix);
  });
}

rt_status rt_rms_norm_quantize(const rt_tensor* x, const rt_tensor* weight, const rt_tensor* q, const rt_tensor* scales,
                               const rt_norm_quantize_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_quantizer(rms_norm_quantize_op(), launch, c, x, weight, q, scales, c.out,
                   eps_of(rms_norm_quantize_op(), options, c.eps), c.residual, c.residual_out, c.weight_offset,
                   c.round_before_weight, c.width, c.pre, c.scale);
  });
}

rt_status rt_act_and_mul(const rt_tensor* gate, const rt_tensor* up, const rt_tensor* out,
                         const rt_act_and_mul_options* options, const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_op(act_and_mul_op(), launch, gate, up, out, c.activation, c.clamp, c.width, c.pre, c.scale, c.matrix);
  });
}

rt_status rt_act_and_mul_quantize(const rt_tensor* gate, const rt_tensor* up, const rt_tensor* q,
                                  const rt_tensor* scales, const rt_act_and_mul_quantize_options* options,
                                  const rt_launch* launch) {
  return guarded([&] {
    const auto c = read_struct(options, "options");
    call_quantizer(act_and_mul_quantize_op(), launch, c, gate, up, q, scales, c.activation, c.clamp, c.width, c.pre,
                   c.scale);
  });
}

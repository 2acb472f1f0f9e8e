/* The fused row ops: a norm or a gated activation, a rotation and a quantiser in one launch. docs/recipes.md defines
 * each result. `options` and `launch` may be NULL. The fields that they share with rt_hadamard_quantize mean the same,
 * but a `width` of 0 is 1: no rotation. */
#ifndef RT_C_ROWS_H
#define RT_C_ROWS_H

#include "rt/c/base.h"
#include "rt/c/formats.h"
#include "rt/c/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rt_norm_options {
  uint32_t struct_size;
  float eps;                     /* the model's, or RT_DEFAULT_EPS; 0 is refused, and -0.0F is none */
  const rt_tensor* residual;     /* added to x first */
  const rt_tensor* residual_out; /* takes that sum; NULL: the residual does */
  float weight_offset;           /* added to the weight: Gemma's is 1 */
  int32_t round_before_weight;   /* non-zero: round to x's type before the weight too, as Llama does */
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  const rt_hadamard_matrix* matrix;
} rt_norm_options;

/* out = H(RMSNorm(x + residual) * weight) */
RT_API rt_status rt_rms_norm(const rt_tensor* x, const rt_tensor* weight, const rt_tensor* out,
                             const rt_norm_options* options, const rt_launch* launch);

typedef struct rt_norm_quantize_options {
  uint32_t struct_size;
  float eps;            /* the model's, or RT_DEFAULT_EPS; 0 is refused, and -0.0F is none */
  const rt_tensor* out; /* takes the norm's own result, not rotated; may be NULL */
  const rt_tensor* residual;
  const rt_tensor* residual_out;
  float weight_offset;
  int32_t round_before_weight;
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  int64_t group;
  float amax_floor;
  int32_t pow2;
  int32_t format;
  int32_t scale_layout;
  int32_t scale_rounding;
  int32_t formula;
  const rt_tensor* inv_scale;
  float amax_ceiling;
  float q_max;
  const rt_hadamard_matrix* matrix;
  int32_t per_matrix;
} rt_norm_quantize_options;

/* The same, quantised. */
RT_API rt_status rt_rms_norm_quantize(const rt_tensor* x, const rt_tensor* weight, const rt_tensor* q,
                                      const rt_tensor* scales, const rt_norm_quantize_options* options,
                                      const rt_launch* launch);

enum { RT_SILU = 0, RT_GELU_TANH = 1, RT_SWIGLU_OAI = 2, RT_GELU = 3, RT_RELU2 = 4, RT_QUICK_GELU = 5, RT_SIGMOID = 6 };

typedef struct rt_act_and_mul_options {
  uint32_t struct_size;
  int32_t activation;
  float clamp; /* above 0: limit gate from above, and up from both sides; RT_SWIGLU_OAI needs it */
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  const rt_hadamard_matrix* matrix;
} rt_act_and_mul_options;

/* out = H(act(gate) * up) */
RT_API rt_status rt_act_and_mul(const rt_tensor* gate, const rt_tensor* up, const rt_tensor* out,
                                const rt_act_and_mul_options* options, const rt_launch* launch);

typedef struct rt_act_and_mul_quantize_options {
  uint32_t struct_size;
  int32_t activation;
  float clamp;
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  int64_t group;
  float amax_floor;
  int32_t pow2;
  int32_t format;
  int32_t scale_layout;
  int32_t scale_rounding;
  int32_t formula;
  const rt_tensor* inv_scale;
  float amax_ceiling;
  float q_max;
  const rt_hadamard_matrix* matrix;
  int32_t per_matrix;
} rt_act_and_mul_quantize_options;

/* The same, quantised. */
RT_API rt_status rt_act_and_mul_quantize(const rt_tensor* gate, const rt_tensor* up, const rt_tensor* q,
                                         const rt_tensor* scales, const rt_act_and_mul_quantize_options* options,
                                         const rt_launch* launch);

#ifdef __cplusplus
}
#endif

#endif

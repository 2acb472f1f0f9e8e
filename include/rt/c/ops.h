/* The ops. `launch` may be NULL. docs/ops.md and docs/recipes.md define each result. */
#ifndef RT_C_OPS_H
#define RT_C_OPS_H

#include "rt/c/base.h"
#include "rt/c/formats.h"
#include "rt/c/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* dst[j, i] = src[i, j] */
RT_API rt_status rt_transpose_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

/* dst[j, i] += src[i, j] */
RT_API rt_status rt_transpose_add(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

typedef struct rt_transpose_quantize_options {
  uint32_t struct_size;
  const rt_tensor* inv_scale; /* one f32, or one for each matrix of a batch; NULL counts as 1 */
  const rt_tensor* amax;      /* the same, which max |src| is folded into; may be NULL */
} rt_transpose_quantize_options;

/* q = fp8(src * inv_scale), and q_t its transpose. Either may be NULL, and so may `options`. */
RT_API rt_status rt_transpose_quantize(const rt_tensor* src, const rt_tensor* q, const rt_tensor* q_t,
                                       const rt_transpose_quantize_options* options, const rt_launch* launch);

typedef struct rt_hadamard_options {
  uint32_t struct_size;
  float scale; /* 0: 1 / sqrt(width) */
  int64_t width;
  const rt_tensor* pre[2];
  const rt_tensor* post[2];
  const rt_hadamard_matrix* matrix; /* NULL: the width's default */
} rt_hadamard_options;

/* out = H(x * pre * scale) * post, over each run of `width` columns */
RT_API rt_status rt_hadamard(const rt_tensor* x, const rt_tensor* out, const rt_hadamard_options* options,
                             const rt_launch* launch);

typedef struct rt_hadamard_quantize_options {
  uint32_t struct_size;
  float scale;
  int64_t width;
  const rt_tensor* pre[2];
  int64_t group; /* from here on, as for rt_quantize */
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
} rt_hadamard_quantize_options;

/* q * scales is H(x * pre * scale), to the precision of the format */
RT_API rt_status rt_hadamard_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                                      const rt_hadamard_quantize_options* options, const rt_launch* launch);

typedef struct rt_quantize_options {
  uint32_t struct_size;
  int64_t group;          /* columns that share a scale; 0: the format's, or the whole row */
  float amax_floor;       /* the least that a group's largest magnitude counts as */
  int32_t pow2;           /* non-zero: round scales up to powers of two */
  int32_t format;         /* RT_FORMAT_... */
  int32_t scale_layout;   /* RT_SCALES_... */
  int32_t scale_rounding; /* RT_ROUND_... */
  int32_t formula;        /* RT_FORMULA_... */
  const rt_tensor*
      inv_scale;      /* one f32: NVFP4's global scale, or with no `scales`, what every value is multiplied by */
  float amax_ceiling; /* above 0: the most that a group's largest magnitude counts as */
  float q_max;        /* above 0: the largest magnitude in q, in place of its type's */
  int32_t per_matrix; /* non-zero: swizzle the scales of each matrix of a batch by themselves */
} rt_quantize_options;

/* The same with no rotation. `options` may be NULL. docs/quantisation.md defines the formats. */
RT_API rt_status rt_quantize(const rt_tensor* x, const rt_tensor* q, const rt_tensor* scales,
                             const rt_quantize_options* options, const rt_launch* launch);

/* dst = src */
RT_API rt_status rt_copy(const rt_tensor* src, const rt_tensor* dst, const rt_launch* launch);

enum { RT_REDUCE_ADD = 0, RT_REDUCE_MIN = 1, RT_REDUCE_MAX = 2 };

/* dst = op(dst, src) */
RT_API rt_status rt_reduce_into(const rt_tensor* src, const rt_tensor* dst, int32_t op, const rt_launch* launch);

/* One matrix of m rows and n columns. The strides are those of the rows, in elements. */
typedef struct rt_transpose_entry {
  const void* src;
  void* dst;
  int64_t m;
  int64_t n;
  int64_t src_stride;
  int64_t dst_stride;
} rt_transpose_entry;

typedef struct rt_grouped_transpose_options {
  uint32_t struct_size;
  rt_dtype dtype;
  const rt_tensor* workspace; /* only for TMA; may be NULL */
} rt_grouped_transpose_options;

/* `table` is i64 of shape [count, 6], each row an rt_transpose_entry. */
RT_API rt_status rt_grouped_transpose(const rt_tensor* table, const rt_grouped_transpose_options* options,
                                      const rt_launch* launch);

#ifdef __cplusplus
}
#endif

#endif

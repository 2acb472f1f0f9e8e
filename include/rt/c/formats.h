/* The formats that the quantisers write: their names, the tensors that each takes, and reading them back.
 * docs/quantisation.md defines each one. */
#ifndef RT_C_FORMATS_H
#define RT_C_FORMATS_H

#include "rt/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `format`. With none, the type of q decides: any fp8, or i8. */
enum { RT_FORMAT_NONE = 0, RT_FORMAT_INT4 = 1, RT_FORMAT_MXFP8 = 2, RT_FORMAT_MXFP4 = 3, RT_FORMAT_NVFP4 = 4 };

/* `scale_layout`: any strides; cuBLAS's tiles of 128 rows by 4 groups; or DeepGEMM's four exponents to an i32. */
enum { RT_SCALES_STRIDED = 0, RT_SCALES_SWIZZLED = 1, RT_SCALES_PACKED = 2 };

/* `scale_rounding`, of an MX exponent: the least that clips nothing; the OCP specification's; or that one after the
 * largest magnitude is rounded to the elements' precision. */
enum { RT_ROUND_UP = 0, RT_ROUND_DOWN = 1, RT_ROUND_EVEN = 2 };

/* `formula`: v * (limit / amax), v * (1 / scale) or v / scale. */
enum { RT_FORMULA_RATIO = 0, RT_FORMULA_RECIPROCAL = 1, RT_FORMULA_DIVIDE = 2 };

typedef struct rt_dequantize_options {
  uint32_t struct_size;
  int32_t format;
  int64_t group;
  int32_t scale_layout;
  const rt_tensor* inv_scale; /* the one that the quantiser was given */
  int32_t per_matrix;
  int64_t group_rows; /* the rows that share their scales, such as 128; 0 means 1 */
} rt_dequantize_options;

/* out = q * scales. `scales` is NULL after a static quantiser. `options` and `launch` may be NULL. */
RT_API rt_status rt_dequantize(const rt_tensor* q, const rt_tensor* scales, const rt_tensor* out,
                               const rt_dequantize_options* options, const rt_launch* launch);

typedef struct rt_tensor_scale_options {
  uint32_t struct_size;
  float q_max; /* the largest code; 0 means e4m3's 448 */
  float amax_floor;
} rt_tensor_scale_options;

/* scale = max |x| / q_max, as one f32 for a recipe's static_scale. `options` and `launch` may be NULL. */
RT_API rt_status rt_tensor_scale(const rt_tensor* x, const rt_tensor* scale, const rt_tensor_scale_options* options,
                                 const rt_launch* launch);

typedef struct rt_quantized_layout_options {
  uint32_t struct_size;
  int32_t format;
  int64_t group;
  int32_t scale_layout;
  rt_dtype q_type;     /* 0: the format's, or RT_E4M3 */
  rt_dtype scale_type; /* 0: the format's, or the layout's, or RT_F32 */
  int64_t per_matrix;  /* non-zero: lay out the scales of each matrix of a batch by themselves */
} rt_quantized_layout_options;

/* A tensor that is yet to be allocated. */
typedef struct rt_tensor_layout {
  uint32_t struct_size;
  rt_dtype dtype;
  int32_t rank;
  int64_t shape[6];
  int64_t strides[6]; /* in elements */
  int64_t bytes;      /* to allocate, with any padding that a matrix product may read */
} rt_tensor_layout;

/* The q and scales for an input of this shape, laid out as matrix products take them. `options`, `q` and `scales` may
 * be NULL. */
RT_API rt_status rt_quantized_layout(int32_t rank, const int64_t* shape, const rt_quantized_layout_options* options,
                                     rt_tensor_layout* q, rt_tensor_layout* scales);

#ifdef __cplusplus
}
#endif

#endif

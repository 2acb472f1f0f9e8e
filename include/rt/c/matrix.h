/* The matrix of signs that a rotation mixes with, where its width is K times a power of two. docs/rotations.md defines
 * the transform and the default matrices. */
#ifndef RT_C_MATRIX_H
#define RT_C_MATRIX_H

#include "rt/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Equal signs give the same handle. It, and all that describes it, stay valid for the life of the process. */
typedef struct rt_hadamard_matrix rt_hadamard_matrix;

/* `signs` is K by K in host memory, of any integer or floating type and any strides. K is at most 256, every entry is
 * 1 or -1, and the rows are orthogonal. */
RT_API rt_status rt_hadamard_matrix_create(const rt_tensor* signs, const rt_hadamard_matrix** matrix);

/* Takes apart a checkpoint's dense rotation, the W of `x @ W`, into a sign for each input, which it writes to `pre`,
 * and the smallest matrix. Both tensors are in host memory. */
RT_API rt_status rt_hadamard_matrix_factor(const rt_tensor* dense, const rt_tensor* pre,
                                           const rt_hadamard_matrix** matrix);

/* The one that a rotation of this width takes by default. For a power of two that is [[1]]. */
RT_API rt_status rt_hadamard_matrix_for_width(int64_t width, const rt_hadamard_matrix** matrix);

/* From its name. */
RT_API rt_status rt_hadamard_matrix_parse(const char* name, const rt_hadamard_matrix** matrix);

/* Rotating with the transpose undoes a rotation. */
RT_API rt_status rt_hadamard_matrix_transpose(const rt_hadamard_matrix* matrix, const rt_hadamard_matrix** transposed);

typedef struct rt_hadamard_matrix_description {
  uint32_t struct_size;
  int32_t order;       /* K */
  const int8_t* signs; /* row after row */
  const char* name;    /* as it follows `matrix=` in problem text. It spells the signs out */
} rt_hadamard_matrix_description;

RT_API rt_status rt_hadamard_matrix_describe(const rt_hadamard_matrix* matrix,
                                             rt_hadamard_matrix_description* description);

#ifdef __cplusplus
}
#endif

#endif

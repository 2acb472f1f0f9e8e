// quantize: codes and their scales. What the host, the GPUs and the CPU share of it, and what dequantize does.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

struct ScalesParams {
  i64 group_stride;  // With the strides of `rows`, it gives the arguments of `scale_offset`.
  RowTensor rows;
  const f32* tensor_scale;  // inv_scale or static_scale. Null counts as 1.
  i64 groups;               // In a row.
  i64 matrices;             // Swizzled scales are laid out for each of so many runs of `matrix_rows` rows.
  i64 matrix_rows;
};

struct QuantizeParams {
  f32 amax_floor;
  bool pow2;
  RowTensor q;
  ScalesParams scales;
  f32 amax_ceiling;
  f32 q_max;
};

/// For a static or global scale that differs between rows.
struct TensorScaleParams {
  RowTensor rows;  // Its offset is that of a row's scale, or with `ends` the row's number.
  const void* ends;
  u32 experts;
  bool is_wide;
};

struct DequantizeParams {
  RowTeams teams;
  u32 token_shift;  // Rows that differ only in so many low bits share their scales.
  u32 head_shift;
  RowTensor q;
  RowTensor out;
  ScalesParams scales;
  RowWalk walk;

  RT_FN i64 scales_of(u64 token, u32 head) const {
    return scales.rows.offset(static_cast<i64>(token >> token_shift), head >> head_shift);
  }
};

}  // namespace rt::builtin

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

struct DequantizeParams {
  RowTeams teams;
  RowTensor q;
  RowTensor out;
  ScalesParams scales;
  RowWalk walk;
};

}  // namespace rt::builtin

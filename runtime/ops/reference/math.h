// The arithmetic of docs/recipes.md on rows of floats, step by step, for the ops' references.
#pragma once

#include <span>

#include "ops/rows/matrix/sign_matrix.h"

namespace rtk {

/// An element of an f16, bf16 or f32 tensor in host memory.
float load_float(const Tensor& tensor, i64 offset);

/// A pairwise tree over the column index, padded with zeros.
float reference_sum(std::span<const float> values);
float reference_sum_of_squares(std::span<const float> values);

/// 1 / (1 + e^-(x + tail)), by the steps of docs/recipes.md.
float reference_logistic(float x, float tail);

/// The other portable functions, likewise. The square of a 16-bit number is exact, and that of any other `has_tail`.
float reference_exp(float x);
float reference_log(float x);
float reference_tanh(float x);
float reference_erf(float x);
float reference_normal_cdf(float x, bool has_tail);

/// The unscaled transform of each run of `width` values.
void reference_transform(std::span<float> values, i64 width);

/// Views each run as [order, columns], and multiplies it by the matrix on the left.
void reference_mix(std::span<float> values, const SignMatrix& matrix, i64 columns);

}  // namespace rtk

// What the host and the row kernels agree on.
#pragma once

#include "common/format_names.h"

namespace rt::builtin {

/// The first stage: what a row is made from.
enum class SourceKind : u8 {
  plain,  // x
  norm,   // The RMS norm of x, or of x + residual.
  gated,  // act(gate) * up
};

enum class Activation : u8 { silu, gelu_tanh, swiglu_oai };

/// A row is cut into spans, the columns that must be worked on together. A team holds one span of one row at a time.
enum class TeamKind : u8 {
  lanes,   // Some lanes of a warp.
  block,   // A block or a cluster, with the span in its registers.
  looped,  // A block that reads a longer span several times: for its sum of squares, its maximum and its results.
};

/// A tensor with a row for each token and head. The strides count elements.
struct RowTensor {
  void* data;
  i64 token_stride;
  i64 head_stride;
  i64 trip_stride;  // From one of a walker's rows to its next.

  RT_FN i64 offset(i64 token, u32 head) const { return token * token_stride + head * head_stride; }

  template <typename T>
  RT_FN T* row(i64 token, u32 head) const {
    return static_cast<T*>(data) + token * token_stride + head * head_stride;
  }
};

/// Up to two vectors with a factor for each column. One that is as long as the rotation is wide `repeats`.
struct FactorVectors {
  const void* data[2];
  bool repeats[2];
};

/// A GPU's constant cache is cold when a kernel starts, and each line of 64 bytes that it misses costs 0.06 us. So the
/// fields are in the order of their use, and those that few kernels read come last.
struct RowParams {
  i64 walkers;             // Teams for each span and head. Walker w takes tokens w, w + walkers, ...
  bool starts_next_early;  // Under dependent launch, the next kernel may start before this one's blocks have ended.
  bool pow2;
  bool streaming;  // On the CPU: the output is too large to stay in the cache.
  f32 scale;
  RowTensor inputs[2];  // x and the residual, or gate and up.
  const void* weight;
  i64 n;
  f32 amax_floor;
  f32 eps;
  f32 weight_offset;
  f32 clamp;

  i64 span;
  Divisor spans;  // In a row.
  RowTensor residual_out;

  i64 scales_group_stride;  // With the strides of `scales`, it gives the arguments of `scale_offset`.
  RowTensor out;            // Or q.
  RowTensor scales;

  i64 trips;         // The most tokens that a walker takes.
  i64 full_walkers;  // So many take that many, and the rest one fewer.
  FactorVectors pre;
  i64 column_strides[2];  // Of the inputs. Only gate and up may have any but 1.

  Divisor heads;  // Rows of a token: the second of two leading axes that do not merge, or else 1.
  FactorVectors post;
  RowTensor normed;  // The norm's own result, beside a quantiser's.
  i64 tokens;
  i64 groups;            // In a row.
  const f32* inv_scale;  // Null counts as 1.
  f32 amax_ceiling;
  f32 q_max;
  i64 matrices;  // Swizzled scales are laid out for each of so many runs of `matrix_rows` rows.
  i64 matrix_rows;
};

/// The words in which the warps of a team leave their sums or maxima: a power of two, and whole Vectors.
RT_FN constexpr int reduction_words(int most_warps) { return 1 << log2(max(most_warps, 4)); }

/// Two mbarriers and two sets of those words, which are used in turn.
RT_FN constexpr int reduction_bytes(int most_warps) {
  return (16 + 2 * reduction_words(most_warps) * 4 + 127) / 128 * 128;
}

}  // namespace rt::builtin

// What the host and the row kernels agree on, whatever the stages.
//
// A kernel's parameter struct is written out in its Spec: the RowTeams, the inputs, a member for each stage that it
// has, and the RowWalk. A GPU's constant cache is cold when a kernel starts, and each line of 64 bytes that it misses
// costs 0.06 us. So fields are in the order of their use, and those that few kernels read come last.
#pragma once

#include "common/format_names.h"

namespace rt::builtin {

/// A row is cut into spans, the columns that must be worked on together. A team holds one span of one row at a time.
enum class TeamKind : u8 {
  lanes,   // Some lanes of a warp.
  block,   // A block or a cluster, with the span in its registers.
  looped,  // A block that reads a longer span several times: for each sum, for its maximum and for its results.
};

/// A tensor with a row for each token and head. The strides count elements.
struct RowTensor {
  void* data;
  i64 token_stride;
  i64 head_stride;
  i64 step_stride;  // From one of a team's rows to its next.

  RT_FN i64 offset(i64 token, u32 head) const { return token * token_stride + head * head_stride; }

  template <typename T>
  RT_FN T* row(i64 token, u32 head) const {
    return static_cast<T*>(data) + token * token_stride + head * head_stride;
  }
};

/// How a tensor that broadcasts against the rows varies.
enum class Shape : u8 {
  none,    // It is left out.
  vector,  // Along a row, and in the same way in each. Its parameter is a pointer, and that of the next two a
           // RowTensor.
  rows,    // Along a row, and from row to row.
  scalar,  // Not along a row.
};

template <typename T, Shape given_shape>
struct Given {
  using Type = T;
  static constexpr Shape shape = given_shape;
  static constexpr bool exists = shape != Shape::none;
  using Params = Conditional<shape <= Shape::vector, const void*, RowTensor>;
};

/// A tensor of i32 or i64 that broadcasts against the rows.
struct Indices {
  RowTensor tensor;
  u32 limit;  // An index is bad from here on. It is at most 2^31.
  u32 bytes;  // Of an index.
  u64* bad;   // Where a GPU counts the bad ones. It may be null.
};

/// What a GPU's thread needs before it can ask for its first row. With the first input, it fills the first line.
struct RowTeams {
  i64 walkers;             // Teams for each span and head. Number w takes tokens w, w + walkers, ...
  bool starts_next_early;  // Under dependent launch, the next kernel may start before this one's blocks have ended.
};

/// The rest of how the rows are shared out. A sized kernel that takes one row has most of it compiled in.
struct RowWalk {
  i64 n;
  i64 steps;         // The most tokens that a team takes.
  i64 full_walkers;  // So many teams take that many tokens, and the rest one fewer.
  i64 span;
  Divisor spans;  // In a row.
  Divisor heads;  // Rows of a token: the second of two leading axes that do not merge, or else 1.
  i64 tokens;
  bool streaming;  // On the CPU: the output is too large to stay in the cache.
};

/// Which rows share a static or global scale. A scattered row's page may be its expert.
enum class TensorScale : u8 { one, broadcast, by_ends, by_expert };

/// The most experts that `counts` or `ends` may describe.
constexpr int most_experts = 1024;

/// What a Spec has where it lacks the stage that would set it.
struct RowSpec {
  static constexpr bool has_column_strides = false;
  static constexpr bool counted = false;       // Only some of each expert's rows are live.
  static constexpr bool reads_x = true;        // Otherwise the first stage does, by index.
  static constexpr bool has_wide_sum = false;  // The residual's sum is kept unrounded.
  static constexpr bool norm_follows_wide_sum = false;
  static constexpr bool turns = false;  // There is a rope stage.
  static constexpr bool stores_early = false;

  // The rows that a sink writes for each of its own: 0 if it does not scatter.
  static constexpr int store_copies = 0;
  static constexpr int quantize_copies = 0;
  static constexpr auto tensor_scale = TensorScale::one;
  static constexpr int q_alignment = 16;  // In bytes, of a row of codes in an aligned kernel.

  /// Where a router has left the slots in shared memory, or -1 if they are in their tensor.
  static constexpr int routed_slots = -1;

  static constexpr bool rotates = false;
  static constexpr int width = 1;
  static constexpr int butterflies = 1;
  static constexpr int order = 0;
  using Pre0 = None;
  using Pre1 = None;
  using Post0 = None;
  using Post1 = None;

  static constexpr bool stores = false;
  static constexpr bool quantizes = false;
  static constexpr int group = 0;
  static constexpr auto scale_layout = ScaleLayout::strided;
};

/// The words in which the warps of a team leave their sums or maxima: a power of two, and whole Vectors.
RT_FN constexpr int reduction_words(int most_warps) { return 1 << log2(max(most_warps, 4)); }

/// Two mbarriers and two sets of those words, which are used in turn.
RT_FN constexpr int reduction_bytes(int most_warps) {
  return (16 + 2 * reduction_words(most_warps) * 4 + 127) / 128 * 128;
}

}  // namespace rt::builtin

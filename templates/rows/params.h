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

/// What a Spec has where it lacks the stage that would set it.
struct RowSpec {
  static constexpr bool has_column_strides = false;
  static constexpr bool stores_early = false;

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

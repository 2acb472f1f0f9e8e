// What the host and the row kernels agree on.
#pragma once

#include "common/base.h"

namespace rt::device {

/// A row is cut into spans, the columns that must be worked on together. A team holds one span of one row at a time.
enum class TeamKind : u8 {
  lanes,   // Some lanes of a wave.
  block,   // A block or a cluster, with the span in its registers.
  looped,  // A block that goes over a longer span twice: for its maximum, and then for its bytes.
};

struct RowParams {
  const void* x;
  void* out;
  f32* scales;
  const void* pre[2];
  const void* post[2];
  i64 m;
  i64 n;
  i64 x_stride;
  i64 out_stride;
  i64 scales_row_stride;
  i64 scales_group_stride;

  i64 span;
  Divisor spans;     // In a row.
  i64 walkers;       // Teams for each span. Walker w takes rows w, w + walkers, ...
  i64 trips;         // The most rows that a walker takes.
  i64 full_walkers;  // So many take that many, and the rest one fewer.
  i64 x_step;        // From one of a walker's rows to the next.
  i64 out_step;

  f32 scale;
  f32 amax_floor;
  bool pow2;
  bool streaming;  // On the CPU: the output is too large to stay in the cache.
};

/// Where the waves of a cluster leave their maxima: two mbarriers and two sets of words, used in turn.
RT_FN constexpr int maxima_bytes(int most_waves) { return (16 + 2 * most_waves * 4 + 127) / 128 * 128; }

}  // namespace rt::device

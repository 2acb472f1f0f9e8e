// Where a CPU row kernel is: its row, the chunk of that row, and the memory that it will read next.
#pragma once

#include "common/cpu.h"
#include "rows/params.h"

namespace rt::builtin {

/// The rows and columns of one task.
struct CpuTask {
  RT_FN CpuTask(const RowWalk& walk, i64 task) {
    const Division place = divide(task, walk.spans);
    begin = place.remainder * walk.span;
    end = min(begin + walk.span, walk.n);
    first_row = place.quotient * walk.steps;
    end_row = min<i64>(first_row + walk.steps, walk.tokens * walk.heads.value);
  }

  i64 begin;
  i64 end;
  i64 first_row;
  i64 end_row;
};

/// Where one row lies in every tensor.
struct RowIndex {
  i64 token;
  u32 head;

  template <typename T>
  RT_FN T* in(const RowTensor& tensor) const {
    return tensor.row<T>(token, head);
  }
};

/// The columns that go through the stages together. They stay in the first-level cache from one to the next.
struct Chunk {
  i64 first;
  int count;
};

template <typename Spec>
RT_FN i64 column_stride(const typename Spec::Params& params, int input) {
  if constexpr (Spec::has_column_strides) return params.column_strides[input];
  return 1;
}

/// Finds the input that lies some way ahead, in this row or a later one. Left to the processor's own prefetcher, memory
/// would stand idle while a chunk is worked on.
template <typename Spec>
class Lookahead {
  using T = typename Spec::In;

 public:
  /// A sum reads a whole row at once, so with one it looks at least a row ahead.
  RT_FN explicit Lookahead(const typename Spec::Params& params) : params_(params) {
    const i64 n = max<i64>(params.walk.n, 1);
    const i64 distance = max<i64>(Spec::Stages::sums > 0 ? n : Spec::chunk, least_bytes / sizeof(T));
    tokens_ = distance / n;
    columns_ = distance % n;
  }

  /// Call it before each chunk.
  RT_FN void aim(RowIndex row, Chunk chunk) {
    const bool wraps = chunk.first + columns_ >= params_.walk.n;
    const i64 column = chunk.first + columns_ - (wraps ? params_.walk.n : 0);
    row.token += tokens_ + wraps;
    for (int i = 0; i < Spec::inputs; ++i) next_[i] = row.in<const T>(params_.inputs[i]) + column * stride(i);
  }

  /// Asks for what lies ahead of the chunk's column `at`. That may be past a tensor's end, where asking does no harm.
  RT_FN void prefetch(i64 at) const {
    for (int i = Spec::reads_x ? 0 : 1; i < Spec::inputs; ++i) __builtin_prefetch(next_[i] + at * stride(i), 0, 2);
  }

  /// With no stage before the rotation, whatever reads the chunk asks, once for each cache line.
  RT_FN void prefetch_if_plain(i64 at) const {
    if (!Spec::is_fused && at * sizeof(T) % line_bytes == 0) prefetch(at);
  }

 private:
  static constexpr int least_bytes = 2048;  // 100 ns of one core's reading, which is about the latency of memory.

  RT_FN i64 stride(int input) const { return column_stride<Spec>(params_, input); }

  const typename Spec::Params& params_;
  i64 tokens_;
  i64 columns_;
  const T* next_[Spec::inputs] = {};
};

}  // namespace rt::builtin

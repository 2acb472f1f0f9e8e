// A row kernel on the CPU: a source, a rotation and a sink. A task is one span of a few rows.
//
// Arithmetic is the limit, not memory. So a row goes a short chunk at a time, with the next on its way meanwhile.
#pragma once

#include "rows/cpu/rotation.h"
#include "rows/cpu/sinks.h"
#include "rows/cpu/sources.h"

namespace rt::builtin {

template <typename Spec>
class CpuRows {
  using In = typename Spec::In;
  using Source = CpuSource<Spec>;
  using Rotation = CpuRotation<Spec>;
  using Sink = CpuSink<Spec>;

 public:
  using Params = RowParams;

  struct Buffers {
    typename Source::Buffers source;
    typename Sink::Buffers sink;
  };

  static void run(const Params& shared, i64 task, Buffers& __restrict buffers) {
    const Params params = shared;  // The compiler knows that no store can change a copy, and keeps it in registers.
    const CpuTask part(params, task);
    CpuRows stages(params, buffers);
    for (i64 row = part.first_row; row < part.end_row; ++row) {
      const auto [token, head] = divide(row, params.heads);
      stages.walk({static_cast<i64>(token), static_cast<u32>(head)}, part.begin, part.end);
    }
    if constexpr (Spec::scale_layout != ScaleLayout::strided) {
      if (task == 0) for_each_padding<Spec>(params, 0, 1, [](u8* to, u64 bytes) { __builtin_memset(to, 0, bytes); });
    }
    if (params.streaming) finish_streaming();
  }

 private:
  RT_FN CpuRows(const Params& params, Buffers& buffers)
      : params_(params), ahead_(params), source_(params, buffers.source), sink_(params, buffers.sink) {}

  RT_FN void walk(RowIndex row, i64 begin, i64 end) {
    source_.start(row);
    sink_.start(row);
    for_each_chunk(begin, end, [&](Chunk chunk, bool writes) RT_INLINE {
      ahead_.aim(row, chunk);
      const In* const x = source_.read(chunk, writes, ahead_);
      if (write_unrotated(x, chunk, writes)) return;
      Rotation::apply(params_, x, chunk, ahead_, sink_);
      sink_.finish(chunk, writes);
    });
  }

  /// Calls `visit(chunk, writes)`.
  template <typename Visit>
  RT_FN void for_each_chunk(i64 begin, i64 end, const Visit& visit) const {
    for (i64 first = begin; first < end; first += sink_.stretch()) {
      const i64 last = min(first + sink_.stretch(), end);
#pragma nounroll
      for (int pass = sink_.measures_first() ? 0 : 1; pass < 2; ++pass) {
        for (i64 column = first; column < last; column += Spec::chunk)
          visit(Chunk{column, static_cast<int>(min<i64>(Spec::chunk, last - column))}, pass == 1);
      }
    }
  }

  /// Returns whether the sink could take the chunk as it is.
  RT_FN bool write_unrotated(const In* x, Chunk chunk, bool writes) {
    if constexpr (Sink::takes_unrotated) {
      if (Rotation::changes_nothing(params_)) {
        for (int at = 0; at < chunk.count; at += line_bytes / sizeof(In)) ahead_.prefetch_if_plain(at);
        sink_.write(chunk, x, writes);
        return true;
      }
    }
    return false;
  }

  const Params& params_;
  Lookahead<Spec> ahead_;
  Source source_;
  Sink sink_;
};

}  // namespace rt::builtin

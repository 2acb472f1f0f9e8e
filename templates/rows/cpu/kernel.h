// A row kernel on the CPU: the stages of a recipe. A task is one span of a few rows.
//
// Arithmetic is the limit, not memory. So a row goes a short chunk at a time, with the next on its way meanwhile.
//
// The last stage is a sink, which has `start(row)`. For each chunk it lends the rotation its `room()`, gets every Pair
// through `take`, and then hears `finish`. Without a rotation, one that `takes_unrotated` gets the chunk through
// `write` instead. One that `measures_first()` is shown each of its `stretch()`es twice, at first without `writes`.
#pragma once

#include "rows/cpu/stages/quantize.h"
#include "rows/cpu/stages/rope.h"
#include "rows/cpu/stages/rotate.h"
#include "rows/cpu/stages/store.h"

namespace rt::builtin {

/// The sink of a recipe that stores its rotated values and quantises them too.
template <typename Spec>
class StoreAndQuantize : public Quantize<Spec> {
 public:
  static constexpr bool takes_unrotated = false;

  struct Buffers {
    typename Store<Spec>::Buffers store;
    typename Quantize<Spec>::Buffers quantize;
  };

  RT_FN StoreAndQuantize(const typename Spec::Params& params, Buffers& buffers)
      : Quantize<Spec>(params, buffers.quantize), store_(params, buffers.store) {}

  RT_FN void start(RowIndex row) {
    store_.start(row);
    Quantize<Spec>::start(row);
  }

  RT_FN void finish(Chunk chunk, bool writes) {
    if (writes) store_.write_floats(chunk, this->room());
    Quantize<Spec>::finish(chunk, writes);
  }

 private:
  Store<Spec> store_;
};

template <typename Spec>
class CpuRows {
  using In = typename Spec::In;
  using Sink =
      Conditional<Spec::quantizes, Conditional<Spec::stores, StoreAndQuantize<Spec>, Quantize<Spec>>, Store<Spec>>;

  static constexpr bool stores_after_rope = Spec::turns && Spec::stores_early;

 public:
  using Params = typename Spec::Params;

  struct Buffers {
    alignas(line_bytes) In packed[Spec::chunk];
    typename Sink::Buffers sink;
  };

  static void run(const Params& shared, i64 task, Buffers& __restrict buffers) {
    const Params params = shared;  // The compiler knows that no store can change a copy, and keeps it in registers.
    const CpuTask part(params.walk, task);
    CpuRows rows(params, buffers);
    for (i64 row = part.first_row; row < part.end_row; ++row) {
      const auto [token, head] = divide(row, params.walk.heads);
      if constexpr (Spec::counted) {
        if (token >= Index(params.counts, head).nearest_row(params.counts)) continue;
      }
      rows.walk({static_cast<i64>(token), static_cast<u32>(head)}, part.begin, part.end);
    }
    if constexpr (clears_all_padding<Spec>) {
      const auto clear = [](u8* to, u64 bytes) { __builtin_memset(to, 0, bytes); };
      if (task == 0) for_each_padding<Spec>(params.quantize.scales, params.walk, 0, 1, clear);
    }
    if (params.walk.streaming) finish_streaming();
  }

 private:
  RT_FN CpuRows(const Params& params, Buffers& buffers)
      : params_(params),
        packed_(buffers.packed),
        ahead_(params),
        stages_(params),
        rope_(params),
        store_after_rope_(params),
        sink_(params, buffers.sink) {}

  RT_FN void walk(RowIndex row, i64 begin, i64 end) {
    stages_.start(row);
    rope_.start(row);
    store_after_rope_.start(row);
    sink_.start(row);
    for_each_chunk(begin, end, [&](Chunk chunk, bool writes) RT_INLINE {
      ahead_.aim(row, chunk);
      const In* const x = read(chunk, writes);
      if constexpr (Sink::takes_unrotated && !Spec::rotates) {
        for (int at = 0; at < chunk.count; at += line_bytes / sizeof(In)) ahead_.prefetch_if_plain(at);
        sink_.write(chunk, x, writes);
      } else {
        Rotate<Spec>::apply(params_, x, chunk, ahead_, sink_);
        sink_.finish(chunk, writes);
      }
    });
  }

  /// The chunk as the stages before the rotation leave it.
  RT_FN const In* read(Chunk chunk, bool writes) const {
    if constexpr (!Spec::is_fused) return stages_.inputs().row(0) + chunk.first;
    const auto run = [&]() RT_INLINE {
      in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
        ahead_.prefetch(at);
        store(packed_ + at, stages_.at(chunk.first + at, count, writes));
      });
    };
    // The usual strides each get a copy of the loop, in which they are constants. That saves a tenth of the time.
    const auto strides_are = [&](i64 stride) {
      return column_stride<Spec>(params_, 0) == stride && column_stride<Spec>(params_, 1) == stride;
    };
    if (strides_are(1)) {
      run();
    } else if (strides_are(2)) {
      run();
    } else {
      run();
    }
    if constexpr (Spec::turns) rope_.apply(packed_, chunk);
    if constexpr (stores_after_rope) {
      in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
        store_after_rope_.apply(load_packed(packed_ + at, count), stages_.inputs(), {chunk.first + at, count, writes});
      });
    }
    return packed_;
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

  const Params& params_;
  In* packed_;
  Lookahead<Spec> ahead_;
  typename Spec::Stages stages_;
  Conditional<Spec::turns, Rope<Spec>, Stage<Spec>> rope_;
  Conditional<stores_after_rope, EarlyStore<Spec>, Stage<Spec>> store_after_rope_;
  Sink sink_;
};

}  // namespace rt::builtin

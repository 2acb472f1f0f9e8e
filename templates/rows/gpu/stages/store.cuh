// store on a GPU: the values so far, as f16, bf16 or f32.
#pragma once

#include "rows/gpu/chain.cuh"
#include "rows/gpu/exchange.cuh"
#include "rows/gpu/factors.cuh"
#include "rows/gpu/output.cuh"

namespace rt::builtin {

/// Before the rotation, or before a quantiser that has none.
template <typename Spec>
class EarlyStore : public Stage<Spec> {
  using Base = Stage<Spec>;
  using typename Base::Params;

 public:
  RT_FN EarlyStore(const Params& params, const Tile& tile, Shared shared)
      : Base(params, tile, shared), tile_(tile), out_(params.store, tile, shared) {}

  RT_FN void prepare(const Params& params, Step /*step*/) { destinations_.read(store_slots<Spec>(params), tile_); }

  RT_FN void apply(const Params& params, typename Base::Rows& rows, Step step) {
    destinations_.for_each_row(store_slots<Spec>(params), step,
                               [&](Step own, i64 shift) { out_.write(rows[0], own, shift); });
    destinations_.count_bad(store_slots<Spec>(params), tile_, step);
    out_.end_row(params.store);
  }

 private:
  const Tile& tile_;
  RowWriter<Spec, typename Spec::Out> out_;
  Destinations<Spec, Spec::store_copies> destinations_;
};

/// After the rotation, or last.
template <typename Spec>
class Store {
  using Params = typename Spec::Params;
  using Out = typename Spec::Out;
  using Values = f32[Spec::elements];
  using Post0 = typename Spec::Post0;
  using Post1 = typename Spec::Post1;

 public:
  RT_FN Store(const Params& params, const Tile& tile, Shared scratch) : out_(params.store, tile, scratch) {
    destinations_.read(store_slots<Spec>(params), tile);
  }

  RT_FN void write(const Params& params, Values& values, Step step) {
    if constexpr (Spec::finishes_in_columns) {
      finish_in_columns(params, values);
    } else {
      constexpr int piece = min(Output<Spec, Out>::piece, vector_length<Out>);
      destinations_.for_each_row(store_slots<Spec>(params), step, [&](Step own, i64 shift) {
#pragma unroll
        for (int i = 0; i < Spec::elements; i += piece) out_.put(i, narrow_run<piece, Out>(values + i), own, shift);
      });
      destinations_.count_bad(store_slots<Spec>(params), out_.tile, step);
    }
    out_.end_row(params.store, step);
  }

  /// For aligned rows that are not rotated.
  RT_FN void write_packed(const Params& params, const PackedRow<Spec, typename Spec::In>& row, Step step) {
    if constexpr (is_same<Out, typename Spec::In>) {
      destinations_.for_each_row(store_slots<Spec>(params), step,
                                 [&](Step own, i64 shift) { row.write(out_.to + shift, out_.columns, own.writes); });
      destinations_.count_bad(store_slots<Spec>(params), out_.tile, step);
      out_.end_row(params.store, step);
    } else {
      Values values;
      row.widen_into(values);
      write(params, values, step);
    }
  }

 private:
  /// The last strides, the factors and the stores of a wide rotation, whose tile is one transform.
  RT_FN void finish_in_columns(const Params& params, Values& values) const {
    using Segment = SegmentOf<Spec>;
    constexpr int piece = Spec::elements * Segment::columns / Spec::width;
    const u32 first = thread_index_here() * piece;
    auto* const to = out_.to.get() - out_.columns.first + first;
    finish_across_segments<Segment, Spec::width>(values, out_.scratch);
    // All the factors are read before any store, since a load cannot overtake one.
#pragma unroll
    for (int at = 0; at < Spec::elements && !is_same<Post0, None>; at += piece) {
      f32 factors[piece];
      read_product<Spec, Post0, Post1, piece>(params.rotate.post, out_.tile, first + at / piece * Segment::columns,
                                              factors);
#pragma unroll
      for (int i = 0; i < piece; ++i) values[at + i] *= factors[i];
    }
#pragma unroll
    for (int at = 0; at < Spec::elements; at += piece)
      store_run<piece>(to + at / piece * Segment::columns, values + at);
  }

  Output<Spec, Out> out_;
  Destinations<Spec, Spec::store_copies> destinations_;
};

}  // namespace rt::builtin

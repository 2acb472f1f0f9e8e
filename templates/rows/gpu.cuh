// Scale, rotate, and then scale again or quantise: one read of x and one write, with the row in registers between.
//
// Teams:    a team keeps its columns and walks down the rows, so its factors are read once and stay in registers.
// Bytes:    with `buffers`, the next rows are already on their way to shared memory while one is worked on.
// Barriers: none for a team of lanes. A block needs one a row for its maximum, and two if the transform is wider than a
//           wave.
//
// Shared memory holds the waves' maxima, then `scratch` floats for each thread, then the rows ahead.
#pragma once

#include "common/quantize.h"
#include "rows/columns.cuh"
#include "rows/exchange.cuh"
#include "rows/maxima.cuh"

namespace rt::device {

template <typename Spec>
class RowKernel {
 public:
  using Params = RowParams;
  static constexpr u32 threads = Spec::most_threads;
  static constexpr bool many_registers = Spec::run == 1;  // Every element has an address and a bound of its own.

  RT_FN static void run(const Params& params) {
    GroupMaxima maxima;
    const u64 teams = params.walkers * (by_row ? 1 : params.spans.value);
    if constexpr (team == TeamKind::lanes) {
      // Teams beyond the last go through the motions, since their lanes take part in the wave's shuffles.
      constexpr u32 per_block = threads / Spec::lanes;
#pragma unroll 1
      for (u64 first = u64{block_index()} * per_block; first < teams; first += u64{block_count()} * per_block) {
        walk(params, first + thread_index() / Spec::lanes, 0, maxima);
      }
    } else {
      const u32 thread = block_index() % Spec::cluster * block_threads() + thread_index();
#pragma unroll 1
      for (u64 index = block_index() / Spec::cluster; index < teams; index += block_count() / Spec::cluster) {
        const u32 begin = thread / Spec::lanes * Layout::columns;
        if constexpr (team == TeamKind::block) {
          walk(params, index, begin, maxima);
        } else {
          go_over_twice(params, index, begin, maxima);
        }
      }
    }
  }

 private:
  using Out = typename Spec::Out;
  using Layout = SegmentOf<Spec>;
  using Values = f32[Spec::elements];
  using Rows = Conditional<(Spec::buffers > 0), RowsAhead<Spec>, RowsOnDemand<Spec>>;
  using Pre = Factors<Spec, typename Spec::Pre0, typename Spec::Pre1, Side::in>;
  using Post = Factors<Spec, typename Spec::Post0, typename Spec::Post1, Side::out>;

  /// Where a lane's results go.
  struct Output {
    Columns<Spec, Side::out> columns;
    const Patch& patch;
    int trip = 0;
    Out* to;

    RT_FN Output(const Params& params, const Patch& whole, u32 begin)
        : columns(whole, begin),
          patch(whole),
          to(static_cast<Out*>(params.out) + patch.row * params.out_stride + patch.column + columns.first) {}

    RT_FN bool has(int k) const { return (team != TeamKind::lanes || trip < patch.rows) && columns.has(k); }
  };

  static constexpr bool by_row = Spec::quantize && Spec::group == 0;
  static constexpr auto team = static_cast<TeamKind>(Spec::team);
  static constexpr u32 most_waves = threads / wave_size * Spec::cluster;
  static constexpr u32 scratch_offset = Spec::quantize && team != TeamKind::lanes ? maxima_bytes(most_waves) : 0;

  /// A group of 0 is the whole row.
  static constexpr bool group_spans_waves =
      Spec::quantize && team != TeamKind::lanes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements);
  static constexpr auto spread = Layout::spread_of(Spec::group == 0 ? Layout::columns : Spec::group);
  static constexpr u32 group_waves =
      team == TeamKind::block && Spec::group != 0 ? max(Spec::group / (wave_size * Spec::elements), 1) : most_waves;
  using GroupMaxima = Conditional<group_spans_waves, Maxima<most_waves, group_waves, Spec::cluster>, None>;

  RT_FN static void transform(Values& values, const typename Layout::Signs& signs) {
    Layout::transform(values, signs);
    if constexpr (Spec::width > Layout::columns && !Spec::finish_in_columns) {
      transform_across_waves<Spec::width / Layout::columns, Spec::scratch>(values, Shared{scratch_offset});
    }
  }

  /// The last strides, the factors and the stores of a wide rotation, whose patch is one transform.
  RT_FN static void finish_in_columns(const Params& params, const Output& output, Values& values) {
    constexpr int piece = Spec::elements * Layout::columns / Spec::width;
    const u32 first = thread_index_here() * piece;
    Out* const to = output.to - output.columns.first + first;
    finish_across_segments<Layout, Spec::width>(values, Shared{scratch_offset});
    // All the factors before any store, since a load cannot overtake one.
#pragma unroll
    for (int at = 0; at < Spec::elements && !is_same<typename Spec::Post0, None>; at += piece) {
      f32 factors[piece];
      read_product<typename Spec::Post0, typename Spec::Post1, piece>(params.post, output.patch,
                                                                      first + at / piece * Layout::columns, factors);
#pragma unroll
      for (int i = 0; i < piece; ++i) values[at + i] *= factors[i];
    }
#pragma unroll
    for (int at = 0; at < Spec::elements; at += piece) store_run<piece>(to + at / piece * Layout::columns, values + at);
  }

  /// The largest magnitude among those runs of a lane that differ from run `first` only in `run_bits`.
  RT_FN static f32 lane_maximum(const Values& values, u32 first, u32 run_bits) {
    f32 chains[2] = {};  // Two, to halve the length of the dependency.
#pragma unroll
    for (u32 i = 0; i < Spec::elements; ++i) {
      if ((i / Spec::run & ~run_bits) == first) chains[i % 2] = max_magnitude(chains[i % 2], values[i]);
    }
    return max_magnitude(chains[0], chains[1]);
  }

  RT_FN static void store_runs(const Output& output, const Values& values, u32 first, u32 run_bits) {
#pragma unroll
    for (u32 k = 0; k < Layout::runs; ++k) {
      if ((k & ~run_bits) == first)
        store_run<Spec::run>(output.to + output.columns.offset(k), values + k * Spec::run, output.has(k));
    }
  }

  /// Quantises and stores the runs that `lane_maximum` looks at. The lane with a group's first column stores its scale.
  RT_FN static void store_group(const Params& params, const Output& output, Values& values, u32 first, u32 run_bits,
                                f32 largest) {
    const GroupScale<Out> scale(largest, params.amax_floor, params.pow2);
    const f32 multiplier = scale.multiplier();
#pragma unroll
    for (u32 i = 0; i < Spec::elements; ++i) {
      if ((i / Spec::run & ~run_bits) == first) values[i] *= multiplier;
    }
    store_runs(output, values, first, run_bits);

    const u64 column = output.patch.column + output.columns.first + output.columns.offset(first);
    if (output.has(first) && (by_row ? column : column % max(Spec::group, 1)) == 0) {
      const i64 row = output.patch.row + output.trip * params.walkers;
      const i64 group = by_row ? 0 : column / max(Spec::group, 1);
      store(params.scales + row * params.scales_row_stride + group * params.scales_group_stride, scale.scale());
    }
  }

  RT_FN static void quantize(const Params& params, const Output& output, Values& values, GroupMaxima& maxima) {
    if constexpr (group_spans_waves) {
      store_group(params, output, values, 0, ~0U, maxima(lane_maximum(values, 0, ~0U)));
    } else {
#pragma unroll
      for (u32 first = 0; first < Layout::runs; ++first) {
        if ((first & spread.run_bits) != 0) continue;
        f32 largest = lane_maximum(values, first, spread.run_bits);
#pragma unroll
        for (int mask = 1; mask < Spec::lanes; mask *= 2) {
          if ((mask & spread.lane_bits) != 0) largest = max_magnitude(largest, shuffle_xor(largest, mask));
        }
        store_group(params, output, values, first, spread.run_bits, largest);
      }
    }
  }

  /// The quotient is the team's first row, and the remainder its span.
  RT_FN static Division locate(const Params& params, u64 index) {
    return by_row ? Division{index, 0} : divide(index, params.spans);
  }

  /// `begin` is where the thread's segment lies within the team's span.
  RT_FN static void walk(const Params& params, u64 index, u32 begin, GroupMaxima& maxima) {
    const Division place = locate(params, index);
    const bool exists = team != TeamKind::lanes || place.quotient < params.walkers;
    const int trips = static_cast<int>(params.trips);
    Patch patch{exists ? static_cast<i64>(place.quotient) : 0, static_cast<i64>(place.remainder) * params.span};
    patch.rows = kept(!exists ? 0 : patch.row < params.full_walkers ? trips : trips - 1);
    patch.columns = static_cast<int>(by_row ? params.n : min(params.n - patch.column, params.span));

    Rows rows(params, patch, begin, Shared{scratch_offset} + block_threads() * Spec::scratch * sizeof(f32));
    Pre pre;
    Post post;
    if constexpr (Spec::keep_factors) {
      if constexpr (Spec::stage_factors) {
        pre.read_staged(patch, begin, params.pre, params.scale,
                        Shared{scratch_offset} + thread_index() / wave_size * Staging<Spec, f32>::bytes);
      } else {
        pre.read(patch, begin, params.pre, params.scale);
      }
      if constexpr (!Spec::finish_in_columns) post.read(patch, begin, params.post);
    }

    // Lanes of one wave may belong to different walkers, so they all make as many trips as the first walker does.
    Output output(params, patch, begin);
    const typename Layout::Signs signs(thread_index() % Spec::lanes);
#pragma unroll 1
    do {
      Values values;
      rows.take(params, values);
      if constexpr (!Spec::keep_factors) pre.read(patch, begin, params.pre, params.scale);
      pre.apply(values);
      transform(values, signs);
      if constexpr (Spec::quantize) {
        quantize(params, output, values, maxima);
      } else if constexpr (Spec::finish_in_columns) {
        finish_in_columns(params, output, values);
      } else {
        if constexpr (!Spec::keep_factors) post.read(patch, begin, params.post);
        post.apply(values);
        store_runs(output, values, 0, ~0U);
      }
      output.to += params.out_step;
    } while (++output.trip < (team == TeamKind::lanes ? trips : patch.rows));
  }

  /// Here a team has one row, and recomputes rather than spills.
  RT_FN static void go_over_twice(const Params& params, u64 index, u32 begin, GroupMaxima& maxima) {
    const Division place = locate(params, index);
    const i64 end = (place.remainder + 1) * params.span;
    const i64 step = block_threads() * Spec::elements;
    f32 largest = 0;
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
#pragma unroll 1
      for (i64 column = end - params.span; column < end; column += step) {
        const Patch patch{static_cast<i64>(place.quotient), column, 1, static_cast<int>(min(end - column, step))};
        Values values;
        Rows(params, patch, begin, {}).take(params, values);
        Pre pre;
        pre.read(patch, begin, params.pre, params.scale);
        pre.apply(values);
        transform(values, typename Layout::Signs(thread_index_here() % Spec::lanes));
        if (pass == 0) {
          largest = max_magnitude(largest, lane_maximum(values, 0, ~0U));
        } else {
          store_group(params, Output(params, patch, begin), values, 0, ~0U, largest);
        }
      }
      if (pass == 0) largest = maxima(largest);
    }
  }
};

}  // namespace rt::device

// Scale, rotate, and then scale again or quantise: one read of x and one write, with the row in registers between.
//
// Teams:    a team keeps its columns and walks down the rows, so its factors are read once and stay in registers.
// Bytes:    with `buffers`, the next rows are already on their way to shared memory while one is worked on.
// Barriers: none for a team of lanes. A block needs one a row for its maximum, and two if the transform is wider than a
//           wave. In a cluster each wave sends its maximum to every block, and an mbarrier counts them in.
//
// Shared memory holds the waves' maxima, then `scratch` floats for each thread, then the rows ahead.
#pragma once

#include "common/quantize.h"
#include "hadamard/columns.cuh"
#include "hadamard/exchange.cuh"

namespace rt::device {

template <typename Spec>
class Hadamard {
 public:
  using Params = HadamardParams;
  static constexpr u32 threads = Spec::most_threads;

  RT_FN static void run(const Params& params) {
    if constexpr (Spec::cluster > 1) {
      if (thread_index() < 2) arrivals(thread_index()).init(1);
      cluster_arrive();
    }
    const u64 teams = params.walkers * params.spans.value;
    u32 turn = 0;
    if constexpr (team == Team::lanes) {
      // Teams beyond the last go through the motions, since their lanes take part in the wave's shuffles.
      constexpr u32 per_block = threads / Spec::lanes;
#pragma unroll 1
      for (u64 first = u64{block_index()} * per_block; first < teams; first += u64{block_count()} * per_block) {
        walk(params, first + thread_index() / Spec::lanes, 0, turn);
      }
    } else {
      const u32 thread = block_index() % Spec::cluster * block_threads() + thread_index();
#pragma unroll 1
      for (u64 index = block_index() / Spec::cluster; index < teams; index += block_count() / Spec::cluster) {
        const u32 offset = thread / Spec::lanes * Layout::columns;
        if constexpr (team == Team::block) {
          walk(params, index, offset, turn);
        } else {
          go_over_twice(params, index, offset, turn);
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
    i64 row;
    Out* to;

    RT_FN Output(const Params& params, i64 first_row, i64 begin, i64 end)
        : columns(begin, end),
          row(first_row),
          to(static_cast<Out*>(params.out) + row * params.out_stride + columns.first) {}

    RT_FN bool has(const Params& params, int k) const {
      return (team != Team::lanes || row < params.m) && columns.has(k);
    }
  };

  static constexpr auto team = static_cast<Team>(Spec::team);
  static constexpr u32 most_waves = threads / wave_size * Spec::cluster;
  static constexpr u32 scratch_offset = Spec::quantize && team != Team::lanes ? maxima_bytes(most_waves) : 0;

  /// A group of 0 is the whole row.
  static constexpr bool group_spans_waves =
      team != Team::lanes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements);
  static constexpr auto spread = Layout::spread_of(Spec::group == 0 ? Layout::columns : Spec::group);

  RT_FN static void transform(Values& values) {
    Layout::transform(values, thread_index() % Spec::lanes);
    if constexpr (Spec::width > Layout::columns && !Spec::finish_in_columns) {
      transform_across_waves<Spec::width / Layout::columns, Spec::scratch>(values, Shared{scratch_offset});
    }
  }

  /// The last strides, the factors and the stores of a wide rotation. `first` is the transform's first column.
  RT_FN static void finish_in_columns(const Params& params, i64 row, i64 first, Values& values) {
    constexpr int piece = Spec::elements * Layout::columns / Spec::width;
    first += thread_index() * piece;
    Out* const to = static_cast<Out*>(params.out) + row * params.out_stride + first;
    finish_across_segments<Layout, Spec::width>(values, Shared{scratch_offset}, [&](int column, f32* results) {
      f32 factors[piece];
      read_product<typename Spec::Post0, typename Spec::Post1, piece>(params.post, first + column, factors);
#pragma unroll
      for (int i = 0; i < piece && !is_same<typename Spec::Post0, None>; ++i) results[i] *= factors[i];
      store_run<piece>(to + column, results);
    });
  }

  RT_FN static Mbarrier arrivals(u32 turn) { return {Shared{} + turn % 2 * 8}; }

  /// The largest magnitude among those runs of a lane that differ from run `first` only in `run_bits`.
  RT_FN static f32 lane_maximum(const Values& values, u32 first, u32 run_bits) {
    f32 chains[2] = {};  // Two, to halve the length of the dependency.
#pragma unroll
    for (u32 i = 0; i < Spec::elements; ++i) {
      if ((i / Spec::run & ~run_bits) == first) chains[i % 2] = max_magnitude(chains[i % 2], values[i]);
    }
    return max_magnitude(chains[0], chains[1]);
  }

  /// Over the waves of a group. Magnitudes are ordered as their bits are.
  RT_FN static f32 maximum_across_waves(f32 mine, u32& turn) {
    const u32 lane = thread_index() % wave_size;
    const u32 waves = block_threads() / wave_size;
    const u32 wave = block_index() % Spec::cluster * waves + thread_index() / wave_size;
    const Shared maxima = Shared{16} + turn % 2 * most_waves * sizeof(u32);
    const u32 top = wave_max(bit_cast<u32>(mine));
    if constexpr (Spec::cluster > 1) {
      if (turn == 0) cluster_wait();  // Every block has set up its mbarriers.
      if (thread_index() == 0) arrivals(turn).arrive(waves * Spec::cluster * sizeof(u32));
      if (lane < Spec::cluster) arrivals(turn).send(lane, maxima + wave * sizeof(u32), top);
      arrivals(turn).wait(turn / 2);
    } else {
      if (lane == 0) (maxima + wave * sizeof(u32)).store(top);
      block_barrier();
    }
    turn = turn % 4 + 1;

    constexpr bool part_of_block = team == Team::block && Spec::group != 0;
    constexpr u32 group_waves = part_of_block ? max(Spec::group / (wave_size * Spec::elements), 1) : most_waves;
    const u32 first = wave - wave % group_waves;
    u32 largest = 0;
#pragma unroll
    for (u32 at = 0; at < group_waves; at += wave_size) {
      if (at + lane < min(group_waves, waves * Spec::cluster)) {
        largest = max(largest, (maxima + (first + at + lane) * sizeof(u32)).template load<u32>());
      }
    }
    return bit_cast<f32>(wave_max(largest));
  }

  RT_FN static void store_runs(const Params& params, const Output& output, const Values& values, u32 first,
                               u32 run_bits) {
#pragma unroll
    for (u32 k = 0; k < Layout::runs; ++k) {
      if ((k & ~run_bits) == first && output.has(params, k)) {
        store_run<Spec::run>(output.to + output.columns.offset(k), values + k * Spec::run);
      }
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
    store_runs(params, output, values, first, run_bits);

    const u64 column = output.columns.first + output.columns.offset(first);
    if (output.has(params, first) && (Spec::group == 0 ? column : column % max(Spec::group, 1)) == 0) {
      const i64 group = column / max(Spec::group, 1);
      store(params.scales + output.row * params.scales_row_stride + group * params.scales_group_stride, scale.scale());
    }
  }

  RT_FN static void quantize(const Params& params, const Output& output, Values& values, u32& turn) {
    if constexpr (group_spans_waves) {
      store_group(params, output, values, 0, ~0U, maximum_across_waves(lane_maximum(values, 0, ~0U), turn));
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

  /// `offset` is that of the thread's segment within the team's span.
  RT_FN static void walk(const Params& params, u64 index, u32 offset, u32& turn) {
    const Division place = divide(index, params.spans);
    const i64 begin = place.remainder * params.span + offset;
    const i64 end = min(begin - offset + params.span, params.n);
    Output output(params, place.quotient < params.walkers ? place.quotient : params.m, begin, end);
    Rows rows(params, output.row, begin, end, Shared{scratch_offset} + block_threads() * Spec::scratch * sizeof(f32));
    Pre pre;
    Post post;
    if constexpr (Spec::keep_factors) {
      if constexpr (Spec::stage_factors) {
        pre.read_staged(begin, end, params.pre, params.scale,
                        Shared{scratch_offset} + thread_index() / wave_size * Staging<Spec, f32>::bytes);
      } else {
        pre.read({begin, end}, params.pre, params.scale);
      }
      if constexpr (!Spec::finish_in_columns) post.read(output.columns, params.post);
    }

    // Lanes of one wave may belong to different walkers, so they all make as many trips as the first walker does.
#pragma unroll 1
    for (int trip = 0; team == Team::lanes ? trip < params.trips : output.row < params.m; ++trip) {
      Values values;
      rows.take(params, output.row, values);
      if constexpr (!Spec::keep_factors) pre.read({begin, end}, params.pre, params.scale);
      pre.apply(values);
      transform(values);
      if constexpr (Spec::quantize) {
        quantize(params, output, values, turn);
      } else if constexpr (Spec::finish_in_columns) {
        finish_in_columns(params, output.row, begin - offset, values);
      } else {
        if constexpr (!Spec::keep_factors) post.read(output.columns, params.post);
        post.apply(values);
        store_runs(params, output, values, 0, ~0U);
      }
      output.row += params.walkers;
      output.to += params.walkers * params.out_stride;
    }
  }

  /// Here a team has one row, and recomputes rather than spills.
  RT_FN static void go_over_twice(const Params& params, u64 index, u32 offset, u32& turn) {
    const Division place = divide(index, params.spans);
    const i64 row = place.quotient;
    const i64 end = (place.remainder + 1) * params.span;
    f32 largest = 0;
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
#pragma unroll 1
      for (i64 chunk = end - params.span; chunk < end; chunk += block_threads() * Spec::elements) {
        Values values;
        Rows(params, row, chunk + offset, end, {}).take(params, row, values);
        Pre pre;
        pre.read({chunk + offset, end}, params.pre, params.scale);
        pre.apply(values);
        transform(values);
        if (pass == 0) {
          largest = max_magnitude(largest, lane_maximum(values, 0, ~0U));
        } else {
          store_group(params, Output(params, row, chunk + offset, end), values, 0, ~0U, largest);
        }
      }
      if (pass == 0) largest = maximum_across_waves(largest, turn);
    }
  }
};

}  // namespace rt::device

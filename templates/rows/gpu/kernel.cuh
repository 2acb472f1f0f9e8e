// A row kernel on a GPU: a source, a rotation and a sink, with the row in registers between them. So it reads its
// inputs once and writes its outputs once, whatever it is put together from. docs/rows.md has a picture.
//
// Teams:    a team keeps its columns and walks down the rows, so its factors are read once and stay in registers.
// Bytes:    with `rows_ahead`, the next rows are already on their way to shared memory while one is worked on.
// Barriers: none for a team of lanes. A block needs one a row for a norm, one for a maximum that crosses warps, and two
//           for butterflies that do, or for mixing.
//
// Shared memory holds the words in which the warps meet, then `scratch` floats for each thread, then the rows ahead.
// A kernel for unaligned rows may have the warps' windows in place of those two.
#pragma once

#include "rows/gpu/prefetch.cuh"
#include "rows/gpu/rotation.cuh"
#include "rows/gpu/sinks.cuh"
#include "rows/gpu/sources.cuh"

namespace rt::builtin {

template <typename Spec>
class RowKernel {
 public:
  using Params = RowParams;
  static constexpr u32 threads = Spec::most_threads;
  static constexpr int least_blocks = Spec::least_blocks;
  static constexpr bool many_registers = Spec::many_registers;
  static constexpr bool waits_for_inputs = true;  // Its index arithmetic overlaps the previous kernel.

  RT_FN static void run(const Params& params) {
    Team team;
    if constexpr (Spec::grid_has_every_team) {
      work(params, block_index() / Spec::cluster * teams_in_block, team);
    } else {
      const u64 walkers = Spec::takes_tile_rows ? round_up_to_tiles(params.walkers) : params.walkers;
      const u64 teams = walkers * (Spec::has_heads ? params.heads.value : 1) * (whole_row ? 1 : Sizes::spans(params));
      const u64 step = u64{block_count() / Spec::cluster} * teams_in_block;
#pragma unroll 1
      for (u64 first = u64{block_index() / Spec::cluster} * teams_in_block; first < teams; first += step)
        work(params, first, team);
    }
    if constexpr (Spec::scale_layout != ScaleLayout::strided) Sink<Spec>::clear_padding(params);
  }

 private:
  using Sizes = RowSizes<Spec>;
  using Values = f32[Spec::elements];
  using Index = Conditional<Spec::grid_has_every_team, u32, u64>;

  static constexpr u32 teams_in_block = Spec::team == TeamKind::lanes ? threads / Spec::lanes : 1;
  static constexpr bool normalises = Spec::source == SourceKind::norm;
  static constexpr bool whole_row = normalises || (Spec::quantizes && Spec::group == 0);

  static constexpr u32 most_warps = threads / wave_size * Spec::cluster;
  static constexpr u32 group_warps =
      Spec::group != 0 ? min<u32>(max(Spec::group / (wave_size * Spec::elements), 1), most_warps) : most_warps;
  static constexpr bool warps_meet =
      Spec::team != TeamKind::lanes && (whole_row || Spec::group > wave_size * Spec::elements);
  using Team = Conditional<warps_meet, AcrossWarps<most_warps, group_warps, Spec::cluster, Spec::block_threads>, None>;

  RT_FN static Shared scratch() { return {Spec::reduction_bytes}; }
  RT_FN static Shared ring() { return scratch() + Sizes::threads() * Spec::scratch * sizeof(f32); }

  RT_FN static u64 round_up_to_tiles(u64 rows) { return (rows + scale_tile_rows - 1) & -u64{scale_tile_rows}; }

  /// The block's work, from its `first` team on. Teams beyond the last go through the motions, since their lanes take
  /// part in the warp's shuffles.
  RT_FN static void work(const Params& params, Index first, Team& team) {
    if constexpr (Spec::team == TeamKind::lanes) {
      walk(params, locate(params, first + thread_index() / Spec::lanes, 0), team);
    } else {
      const u32 thread = block_index() % Spec::cluster * Sizes::threads() + thread_in_block<Spec>();
      const Tile tile = locate(params, first, thread / Spec::lanes * SegmentOf<Spec>::columns);
      if constexpr (Spec::team == TeamKind::block) {
        walk(params, tile, team);
      } else {
        go_over_in_chunks(params, tile, team);
      }
    }
  }

  /// Neighbouring teams take neighbouring spans, and then rows, which is the order of memory. But rows 32 apart have
  /// neighbouring swizzled scales, so four teams that take such rows store theirs in a quarter of the sectors.
  RT_FN static Division row_and_span(const Params& params, Index index) {
    if constexpr (whole_row) {
      return {index, 0};
    } else if constexpr (Spec::takes_tile_rows) {
      const auto [four, span] = Sizes::locate_span(params, index / 4);
      return {four / 32 * scale_tile_rows + four % 32 + index % 4 * 32, span};
    } else {
      return Sizes::locate_span(params, index);
    }
  }

  RT_FN static Tile locate(const Params& params, Index index, u32 segment) {
    const auto [row, span] = row_and_span(params, index);
    const auto [token, head] = Spec::has_heads ? divide(row, params.heads) : Division{row, 0};
    const bool exists = Spec::team != TeamKind::lanes || token < params.walkers;
    const int trips = Spec::walks ? static_cast<int>(params.trips) - (token < params.full_walkers ? 0 : 1) : 1;
    const i64 column = static_cast<i64>(span) * Sizes::span(params);
    return {.token = exists ? static_cast<i64>(token) : 0,
            .head = static_cast<u32>(head),
            .column = column,
            .rows = kept(exists ? trips : 0),
            .columns = whole_row ? static_cast<int>(Sizes::n(params)) : Sizes::columns_from(params, column),
            .segment = segment};
  }

  RT_FN static f32 sum_over_team(f32 of_segment, Team& team) {
    if constexpr (Spec::team == TeamKind::lanes) {
      return of_segment;
    } else {
      return team.sum(sum_across_lanes<Spec::lanes, wave_size>(of_segment));
    }
  }

  RT_FN static void walk(const Params& params, const Tile& tile, Team& team) {
    const int trips = Spec::team == TeamKind::lanes ? static_cast<int>(params.trips) : tile.rows;
    Source<Spec> source(params, tile, ring());
    if constexpr (Spec::prefetches) prefetch_inputs<Spec>(params, tile);
    wait_for_inputs<RowKernel>(params.starts_next_early);
    source.start(params);
    Rotation<Spec> rotation(params, tile, scratch());
    Sink<Spec> sink(params, tile, scratch());
#pragma unroll 1
    do {
      Values values;
      source.read(params, sink.row_exists());
      if constexpr (normalises) source.normalise(params, sum_over_team(source.squares(), team), sink.row_exists());
      source.widen_into(values);
      rotation.apply(params, values);
      sink.write(params, values, team);
    } while (Spec::walks && sink.next_row(params) < trips);
  }

  // ---- A span that the team's registers cannot hold. It is computed again for each pass, and only the last one
  // writes.

  /// The sum's tree takes chunks that are a power of two, and a rotation takes whole periods.
  static constexpr i64 chunk = i64{threads} * Spec::elements;
  static constexpr i64 rotated_chunk = Spec::order != 0 ? chunk / Spec::period * Spec::period : chunk;

  /// Calls `visit(tile)` for each chunk of the `count` columns from `first` on, as far as the row goes.
  template <i64 length, typename Visit>
  RT_FN static void for_each_chunk(const Params& params, Tile tile, i64 first, i64 count, const Visit& visit) {
    const i64 end = min(first + count, params.n);
#pragma unroll 1
    for (tile.column = first; tile.column < end; tile.column += length) {
      tile.columns = static_cast<int>(min(end - tile.column, length));
      visit(tile);
    }
  }

  RT_FN static f32 squares_of_row(const Params& params, const Tile& row, Team& team) {
    RunningSum sum;
    if constexpr (normalises) {
      for_each_chunk<chunk>(params, row, 0, params.n, [&](const Tile& tile) {
        Source<Spec> source(params, tile, {});
        source.start(params);
        source.read(params, false);
        sum.add(sum_over_team(source.squares(), team));
      });
    }
    return sum.total();
  }

  RT_FN static void go_over_in_chunks(const Params& params, const Tile& span, Team& team) {
    constexpr bool group_spans_chunks = Spec::quantizes && (Spec::group == 0 || Spec::group > chunk);
    const i64 together = group_spans_chunks && Spec::group != 0 ? Spec::group : params.span;
    wait_for_inputs<RowKernel>(params.starts_next_early);
    if constexpr (Spec::quantizes && Spec::group == 0) {
      if (params.n == 0) Sink<Spec>::write_scale_of_nothing(params, span);
    }
    const f32 squares = squares_of_row(params, span, team);
#pragma unroll 1
    for (i64 first = span.column; first < span.column + params.span; first += together) {
      f32 largest = 0;
#pragma unroll 1
      for (int pass = group_spans_chunks ? 0 : 1; pass < 2; ++pass) {
        for_each_chunk<rotated_chunk>(params, span, first, together, [&](const Tile& tile) {
          Values values;
          Source<Spec> source(params, tile, {});
          source.start(params);
          source.read(params, pass == 1);
          if constexpr (normalises) source.normalise(params, squares, pass == 1);
          source.widen_into(values);
          Rotation<Spec>(params, tile, scratch()).apply(params, values);
          Sink<Spec> sink(params, tile, scratch());
          if constexpr (!group_spans_chunks) {
            sink.write(params, values, team);
          } else if (pass == 0) {
            largest = Spec::Quantizer::larger(largest, sink.lane_maximum(values));
          } else {
            sink.write_group(params, values, largest);
          }
        });
        if constexpr (group_spans_chunks) {
          if (pass == 0) largest = team.maximum(largest);
        }
      }
    }
  }
};

}  // namespace rt::builtin

// A row kernel on a GPU: the stages of a recipe, with the row in registers between them. So it reads its inputs once
// and writes its outputs once, whatever it is put together from. docs/architecture.md has a picture.
//
// Teams:    a team keeps its columns and walks down the rows, so its factors are read once and stay in registers.
// Bytes:    with `rows_ahead`, the next rows are already on their way to shared memory while one is worked on.
// Barriers: none for a team of lanes. A block needs one a row for each sum, one for a maximum that crosses warps, and
//           two for butterflies that do, or for mixing.
//
// Shared memory holds the words in which the warps meet, then `scratch` floats for each thread, then the rows ahead.
// A kernel for unaligned rows may have the warps' windows in place of those two.
#pragma once

#include "rows/gpu/stages/quantize.cuh"
#include "rows/gpu/stages/rotate.cuh"
#include "rows/gpu/stages/store.cuh"

namespace rt::builtin {

/// In the place of a stage that the recipe lacks.
struct NoStage {
  template <typename Params>
  RT_FN NoStage(const Params& /*params*/, const Tile& /*tile*/, Shared /*scratch*/) {}
};

template <typename Spec>
class RowKernel {
 public:
  using Params = typename Spec::Params;
  static constexpr u32 threads = Spec::most_threads;
  static constexpr int least_blocks = Spec::least_blocks;
  static constexpr bool many_registers = Spec::many_registers;
  static constexpr bool waits_for_inputs = true;  // Its index arithmetic overlaps the previous kernel.

  RT_FN static void run(const Params& params) { run(params, {block_index(), block_count()}); }

  RT_FN static void run(const Params& params, Blocks blocks) {
    run(params, blocks, [](u32, u32, Blocks) {});
  }

  /// While a block's rows are on their way, all its threads call `meanwhile(first token, end token, share)`, where the
  /// share is those rows' place among all the blocks' turns. That is for rows with no heads, in teams that do not loop.
  template <typename Meanwhile>
  RT_FN static void run(const Params& params, Blocks blocks, const Meanwhile& meanwhile) {
    Team team;
    if constexpr (Spec::grid_has_every_team) {
      work(params, blocks.index / Spec::cluster * teams_in_block, team, meanwhile);
    } else {
      const u64 teams = count_rows(params, blocks) * spans(params);
      const u64 step = u64{blocks.count / Spec::cluster} * teams_in_block;
#pragma unroll 1
      for (u64 first = u64{blocks.index / Spec::cluster} * teams_in_block; first < teams; first += step)
        work(params, first, team, meanwhile);
    }
    if constexpr (clears_all_padding<Spec>) Quantize<Spec>::clear_padding(params, blocks);
  }

 private:
  using Sizes = RowSizes<Spec>;
  using Values = f32[Spec::elements];

  /// A row that needs no stage is read as the others are if it has to wait for something, such as its slots.
  static constexpr bool is_packed = Spec::is_fused || Spec::rows_ahead > 0 || Spec::windowed || Spec::reads_early;

  /// Then the sinks take it as it is, which saves a store all its arithmetic, and a quantiser half of its maximum's.
  static constexpr bool stays_packed = is_packed && Spec::aligned && !Spec::rotates && sizeof(typename Spec::In) == 2;

  using Stages = Conditional<is_packed, typename Spec::Stages, WideInput<Spec>>;
  using Index = Conditional<Spec::grid_has_every_team, u32, u64>;

  static constexpr u32 teams_in_block = Spec::team == TeamKind::lanes ? threads / Spec::lanes : 1;
  static constexpr bool whole_row = Stages::sums > 0 || Spec::turns || (Spec::quantizes && Spec::group == 0);

  static constexpr u32 most_warps = threads / wave_size * Spec::cluster;
  static constexpr u32 group_warps =
      Spec::group != 0 ? min<u32>(max(Spec::group / (wave_size * Spec::elements), 1), most_warps) : most_warps;
  static constexpr bool warps_meet =
      Spec::team != TeamKind::lanes &&
      (Stages::sums > 0 || (Spec::quantizes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements)));
  using Team = Conditional<warps_meet, AcrossWarps<most_warps, group_warps, Spec::cluster, Spec::block_threads>, None>;

  RT_FN static Shared scratch() { return {Spec::reduction_bytes}; }
  RT_FN static Shared ring() { return scratch() + Sizes::threads() * Spec::scratch * sizeof(f32); }

  RT_FN static u64 round_up_to_tiles(u64 rows) { return (rows + scale_tile_rows - 1) & -u64{scale_tile_rows}; }

  RT_FN static u64 spans(const Params& params) { return whole_row ? 1 : Sizes::spans(params.walk); }
  RT_FN static u32 experts(const Params& params) { return static_cast<u32>(params.walk.heads.value); }

  /// Those that teams start on.
  RT_FN static u64 count_rows(const Params& params, Blocks blocks) {
    if constexpr (Spec::counted) {
      wait_for_inputs<RowKernel>(params.teams.starts_next_early);
      LiveRows<Spec>::count(params.counts, experts(params), blocks.index == 0);
      return LiveRows<Spec>::total(experts(params));
    } else {
      const u64 walkers = Spec::takes_tile_rows ? round_up_to_tiles(params.teams.walkers) : params.teams.walkers;
      return walkers * (Spec::has_heads ? params.walk.heads.value : 1);
    }
  }

  /// The thread's, in a block that has the teams from `first` on.
  RT_FN static Tile tile_of(const Params& params, Index first) {
    if constexpr (Spec::team == TeamKind::lanes) return locate(params, first + thread_index() / Spec::lanes, 0);
    const u32 thread = block_index() % Spec::cluster * Sizes::threads() + thread_in_block<Spec>();
    return locate(params, first, thread / Spec::lanes * SegmentOf<Spec>::columns);
  }

  /// Teams beyond the last go through the motions, since their lanes take part in the warp's shuffles.
  template <typename Meanwhile>
  RT_FN static void work(const Params& params, Index first, Team& team, const Meanwhile& meanwhile) {
    if constexpr (Spec::team == TeamKind::looped) {
      go_over_in_chunks(params, tile_of(params, first), team);
    } else {
      walk(params, tile_of(params, first), team, [&] {
        const auto token = [&](Index index) { return static_cast<u32>(row_and_span(params, index).quotient); };
        const auto tokens = static_cast<u32>(params.teams.walkers);
        const Blocks share{static_cast<u32>(first / teams_in_block),
                           static_cast<u32>((tokens * spans(params) + teams_in_block - 1) / teams_in_block)};
        meanwhile(token(first), min(token(first + teams_in_block - 1) + 1, tokens), share);
      });
    }
  }

  /// Neighbouring teams take neighbouring spans, and then rows, which is the order of memory. But rows 32 apart have
  /// neighbouring swizzled scales, so four teams that take such rows store theirs in a quarter of the sectors.
  RT_FN static Division row_and_span(const Params& params, Index index) {
    if constexpr (whole_row) {
      return {index, 0};
    } else if constexpr (Spec::takes_tile_rows) {
      const auto [four, span] = Sizes::locate_span(params.walk, index / 4);
      return {four / 32 * scale_tile_rows + four % 32 + index % 4 * 32, span};
    } else {
      return Sizes::locate_span(params.walk, index);
    }
  }

  RT_FN static Tile locate(const Params& params, Index index, u32 segment) {
    const auto [row, span] = row_and_span(params, index);
    const auto [token, head] = Spec::counted               ? LiveRows<Spec>::locate(row, experts(params))
                               : !Spec::has_heads          ? Division{row, 0}
                               : Spec::grid_has_every_team ? divide_short(static_cast<u32>(row), params.walk.heads)
                                                           : divide(row, params.walk.heads);
    const bool exists = Spec::team != TeamKind::lanes ||
                        (Spec::counted ? row < LiveRows<Spec>::total(experts(params)) : token < params.teams.walkers);
    const int steps =
        Spec::walks ? static_cast<int>(params.walk.steps) - (token < params.walk.full_walkers ? 0 : 1) : 1;
    const i64 column = static_cast<i64>(span) * Sizes::span(params.walk);
    // Left to itself, the compiler divides again for each tensor.
    constexpr bool keeps_row = Spec::has_heads && Spec::grid_has_every_team;
    const u64 own_token = exists ? token : 0;
    return {.token = static_cast<i64>(keeps_row ? kept(static_cast<u32>(own_token)) : own_token),
            .head = keeps_row ? kept(static_cast<u32>(head)) : static_cast<u32>(head),
            .column = column,
            .rows = kept(exists ? steps : 0),
            .columns = whole_row ? static_cast<int>(Sizes::n(params.walk)) : Sizes::columns_from(params.walk, column),
            .segment = segment};
  }

  RT_FN static f32 sum_over_team(f32 of_segment, Team& team) {
    if constexpr (Spec::team == TeamKind::lanes) {
      return of_segment;
    } else {
      return team.sum(sum_across_lanes<Spec::lanes, wave_size>(of_segment));
    }
  }

  /// The stages that work on f32.
  struct WideStages {
    RT_FN WideStages(const Params& params, const Tile& tile)
        : rotate(params, tile, scratch()), store(params, tile, scratch()), quantize(params, tile, scratch()) {}

    RT_FN void rotate_and_store(const Params& params, Values& values, Step step) {
      if constexpr (Spec::rotates) rotate.apply(params, values);
      if constexpr (Spec::stores) store.write(params, values, step);
    }

    Conditional<Spec::rotates, Rotate<Spec>, NoStage> rotate;
    Conditional<Spec::stores, Store<Spec>, NoStage> store;
    Conditional<Spec::quantizes, Quantize<Spec>, NoStage> quantize;
  };

  /// The teams of one warp all take as many steps as the first does, so that they stay together for the shuffles.
  template <typename Meanwhile>
  RT_FN static void walk(const Params& params, const Tile& tile, Team& team, const Meanwhile& meanwhile) {
    const int steps = Spec::team == TeamKind::lanes ? static_cast<int>(params.walk.steps) : tile.rows;
    Stages stages(params, tile, ring());
    if constexpr (Spec::prefetches) stages.prefetch(params, tile);
    wait_for_inputs<RowKernel>(params.teams.starts_next_early);
    stages.start(params);
    meanwhile();
    WideStages wide(params, tile);
    int index = 0;
#pragma unroll 1
    do {
      const Step step{index, Spec::team != TeamKind::lanes || index < tile.rows};
      stages.run(params, step, [&](int /*k*/, const auto& terms) { return sum_over_team(terms(), team); });
      Values values;
      stages.widen_into(values);
      if constexpr (stays_packed) {
        if constexpr (Spec::stores) wide.store.write_packed(params, stages.rows()[0], step);
        if constexpr (Spec::quantizes) wide.quantize.write(params, values, stages.rows()[0], step, team);
      } else {
        wide.rotate_and_store(params, values, step);
        if constexpr (Spec::quantizes) wide.quantize.write(params, values, values, step, team);
      }
    } while (Spec::walks && ++index < steps);
  }

  // ---- A span that the team's registers cannot hold. It is computed again for each pass, and only the last one
  // writes.

  /// The sum's tree takes chunks that are a power of two, and mixing and rope take whole periods.
  static constexpr i64 chunk = i64{threads} * Spec::elements;
  static constexpr i64 rotated_chunk = Spec::order != 0 || Spec::turns ? chunk / Spec::period * Spec::period : chunk;

  /// Calls `visit(tile)` for each chunk of the `count` columns from `first` on, as far as the row goes.
  template <i64 length, typename Visit>
  RT_FN static void for_each_chunk(const Params& params, Tile tile, i64 first, i64 count, const Visit& visit) {
    const i64 end = min(first + count, params.walk.n);
#pragma unroll 1
    for (tile.column = first; tile.column < end; tile.column += length) {
      tile.columns = static_cast<int>(min(end - tile.column, length));
      visit(tile);
    }
  }

  /// The row's sums, once a pass for each has found them.
  struct Totals {
    template <typename Terms>
    RT_FN f32 operator()(int k, const Terms& /*terms*/) const {
      return values[k];
    }

    f32 values[max(Stages::sums, 1)];
  };

  template <int k = 0>
  RT_FN static void find_totals(const Params& params, const Tile& row, Team& team, Totals& totals) {
    if constexpr (k < Stages::sums) {
      RunningSum sum;
      for_each_chunk<chunk>(params, row, 0, params.walk.n, [&](const Tile& tile) {
        Stages stages(params, tile, {});
        stages.start(params);
        sum.add(sum_over_team(stages.template terms<k>(params, totals), team));
      });
      totals.values[k] = sum.total();
      find_totals<k + 1>(params, row, team, totals);
    }
  }

  RT_FN static void go_over_in_chunks(const Params& params, const Tile& span, Team& team) {
    constexpr bool group_spans_chunks = Spec::quantizes && (Spec::group == 0 || Spec::group > chunk);
    const i64 together = group_spans_chunks && Spec::group != 0 ? Spec::group : params.walk.span;
    wait_for_inputs<RowKernel>(params.teams.starts_next_early);
    if constexpr (Spec::quantizes && Spec::group == 0) {
      if (params.walk.n == 0) Quantize<Spec>::write_scale_of_nothing(params, span);
    }
    Totals totals{};
    find_totals(params, span, team, totals);
#pragma unroll 1
    for (i64 first = span.column; first < span.column + params.walk.span; first += together) {
      f32 largest = 0;
#pragma unroll 1
      for (int pass = group_spans_chunks ? 0 : 1; pass < 2; ++pass) {
        for_each_chunk<rotated_chunk>(params, span, first, together, [&](const Tile& tile) {
          const Step step{0, pass == 1};
          Stages stages(params, tile, {});
          stages.start(params);
          stages.run(params, step, totals);
          Values values;
          stages.widen_into(values);
          WideStages wide(params, tile);
          wide.rotate_and_store(params, values, step);
          if constexpr (group_spans_chunks) {
            if (pass == 0) {
              largest = Spec::Quantizer::larger(largest, wide.quantize.lane_maximum(values));
            } else {
              wide.quantize.write_group(params, values, step, largest);
            }
          } else if constexpr (Spec::quantizes) {
            wide.quantize.write(params, values, values, step, team);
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

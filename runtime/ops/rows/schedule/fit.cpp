#include "ops/rows/schedule/fit.h"

#include <algorithm>

namespace rtk::rows {
namespace {

constexpr int float_bytes = 4;
constexpr int least_elements = 8;
constexpr int least_run = 4;  // One word of fp8.

/// The most columns that have to be worked on together.
i64 longest_span(const RowKind& kind) {
  const Cost& cost = kind.cost;
  if (!cost.needs_whole_row()) return cost.period();
  // A block of a shared launch has all the threads that it was fitted with, whatever the row needs.
  if (cost.shares_launch && kind.n != 0) return std::max<i64>(cost.period(), kind.n);
  return std::max<i64>(cost.period(), kind.longest != 0 ? kind.longest : INT32_MAX);
}

/// A thread has a register for each output that it computes. Beside the rest of the kernel, there is room for 64 of
/// them in a block of up to 512 threads, and for 28 in the largest.
int slices_for(const Cost& cost, int threads) {
  return static_cast<int>(ceil_div(std::max<int>(cost.order, 1), threads <= 512 ? 64 : 28));
}

/// Counted rows have each expert's end beside the words in which the warps meet.
int counting_bytes(const Cost& cost) { return cost.is_counted ? rt::device::most_experts * int{sizeof(u32)} : 0; }

/// Mixing takes shared memory in trips, each with a share of the butterflies' columns. With few of those, the block's
/// elements have to fit at once, as they do where rope's pairs meet.
int most_threads_for(const RowKind& kind, int elements, const Target& target) {
  const Cost& cost = kind.cost;
  if ((!cost.mixes() || cost.butterflies >= 8) && !kind.exchanges_pairs()) return max_block_threads;
  const auto fitting = static_cast<u32>((target.shared_bytes - 1024 - counting_bytes(cost)) / (elements * float_bytes));
  return std::min(static_cast<int>(std::bit_floor(fitting)), max_block_threads);
}

int reduction_bytes(const Cost& cost, const Team& team, const Target& target) {
  const bool warps_meet = team.kind != TeamKind::lanes && (cost.quantizes || cost.needs_whole_row());
  return (warps_meet ? rt::device::reduction_bytes(team.threads / target.wave_size * team.cluster) : 0) +
         counting_bytes(cost);
}

/// The lanes that share a window: a warp, or as many as a short row fills.
int window_lanes(const RowKind& kind, const Team& team, int warp) {
  if (team.kind != TeamKind::lanes || kind.longest == 0) return warp;
  const u64 needed = std::bit_ceil<u64>(ceil_div(std::max<i64>(kind.longest, longest_span(kind)), team.elements));
  return std::clamp(static_cast<int>(needed), lanes_in_line, warp);
}

/// A thread's share of its segment's windows, or 0 if the row has to go element by element. Each window has one
/// more Vector, which a shifted row reaches into.
int window_bytes(const RowKind& kind, const Team& team, const Target& target) {
  const Cost& cost = kind.cost;
  if (!kind.windowed || team.kind == TeamKind::looped || team.thread_step > target.wave_size) return 0;
  const int spare =
      static_cast<int>(ceil_div(std::max(cost.inputs, 2) * vector_bytes, window_lanes(kind, team, target.wave_size)));
  const int bytes = team.elements * std::max(cost.input_bytes * cost.inputs, cost.output_bytes) + spare;
  return reduction_bytes(cost, team, target) + team.threads * bytes <= target.shared_bytes ? bytes : 0;
}

/// Whether a block that held the whole row would spill. An element that moves by itself has registers for its address
/// and its factors too, and an address takes more of them on AMD's GPUs.
bool overloads_block(const RowKind& kind, const Team& team, const Target& target) {
  const Cost& cost = kind.cost;
  if (kind.aligned || !cost.needs_whole_row() || window_bytes(kind, team, target) != 0) return false;
  if (target.kind == DeviceKind::hip) return longest_span(kind) > short_row;
  return team.threads == max_block_threads && !cost.mixes() && (cost.has_factors() || team.elements > 16);
}

/// More than the usual slices where a thread's registers are short, provided that the block has a warp for each.
int choose_slices(const Cost& cost, const Team& team, const Target& target) {
  const int slices = slices_for(cost, team.threads), warp = target.wave_size;
  if (!cost.mixes() || 2 * slices * warp > team.threads) return slices;
  // Between two trips through shared memory, a thread still holds its elements.
  const bool takes_trips =
      reduction_bytes(cost, team, target) + team.threads * team.elements * float_bytes > target.shared_bytes;
  const bool holds_elements = takes_trips && team.threads > 512 && cost.order > 16;
  // The largest block has 64 registers a thread, in which 32 elements leave no room for half of 28 outputs.
  const bool is_full = team.threads == max_block_threads && team.elements == usual_elements;
  if (holds_elements && is_full && slices == 1 && cost.order > 24) return 4;
  // Beyond four warps of 64, a thread has 256 registers, and AMD's compiler needs more for 52 outputs.
  const bool is_crowded = warp == 64 && team.threads > 4 * warp && slices <= 2 && cost.order > 48 * slices;
  return holds_elements || is_crowded ? 2 * slices : slices;
}

Team choose_team(const RowKind& kind, const RowConfig& asked, const Target& target) {
  const int warp = target.wave_size;
  const Cost& cost = kind.cost;
  const auto rotation =
      static_cast<int>(cost.mixes() || cost.turns() ? std::bit_ceil<u64>(cost.period()) : cost.width());
  const i64 span = longest_span(kind);
  const bool clustered = may_share_rows(cost, target) && asked.cluster > 1;

  // A transform has to fit in a block. And a row that the threads can hold is not read twice for the sake of fewer
  // elements.
  const int wanted_elements =
      std::clamp(asked.elements, std::max(least_elements, rotation / max_block_threads), most_elements);
  int elements = wanted_elements;
  const i64 most_threads = i64{max_block_threads} * (clustered ? most_cluster : 1);
  while (span > elements * most_threads && span <= kind.elements_without_spills() * most_threads) elements *= 2;

  // Each slice of a matrix takes a warp, and all those have to fit.
  while (slices_for(cost, 0) * warp > most_threads_for(kind, elements, target)) elements /= 2;

  const int most_in_block = most_threads_for(kind, elements, target);
  const int threads = std::clamp(asked.threads, warp, most_in_block);
  const auto step_of = [&](int each) { return std::max(cost.butterflies / each, warp); };
  const int step = step_of(elements);
  if (span <= i64{elements} * warp && slices_for(cost, 0) == 1)
    return {TeamKind::lanes, elements, slices_for(cost, threads) == 1 ? threads : 512, step, 1};

  int cluster = clustered ? asked.cluster : 1;
  const auto needed = [&] { return round_up(ceil_div(span, i64{elements} * cluster), step); };
  while (needed() > max_block_threads && cluster > 1 && cluster < most_cluster) cluster *= 2;
  Team team{TeamKind::block, elements, static_cast<int>(needed()), step, cluster};
  if (needed() > most_in_block || overloads_block(kind, team, target)) {
    const int each = needed() > most_in_block ? elements : std::min(elements, wanted_elements);
    team = {TeamKind::looped, each, std::max({threads, step_of(each), rotation / each}), step_of(each), 1};
  }

  team.slices = choose_slices(cost, team, target);
  if (team.slices > 1) {
    const auto least = static_cast<u32>(round_up(i64{team.slices} * warp, team.thread_step));
    team.least_threads = static_cast<int>(team.kind == TeamKind::looped ? std::bit_ceil(least) : least);
    team.threads = std::max(team.threads, team.least_threads);
  }
  if (cost.shares_launch && team.kind == TeamKind::block)
    team.least_threads = team.threads = std::max(team.threads, threads);
  return team;
}

/// A rotation that is wider than a run gives a lane pairs of runs.
int choose_run(const RowKind& kind, const Team& team, bool windowed) {
  const Cost& cost = kind.cost;
  if (windowed) return cost.butterflies <= cost.vector_length() ? cost.vector_length() : least_run;
  const int in_byte = cost.codes_in_byte;
  const bool is_packed = cost.is_fused() || kind.reads_early();
  if (!is_packed && !kind.aligned) return in_byte;
  if (!is_packed && in_byte == 1) return std::min(cost.longest_run(), team.elements / 2);
  // A lane with a whole rotation and its group of 4-bit codes needs no shuffles. That takes 8192 rows from 0.80 of a
  // copy to 0.84, but 512 rows from 5.9 us to 7.9.
  const bool fits_lane = cost.width() == 32 && cost.group == 32 && team.elements >= 32;
  if (!is_packed && fits_lane && kind.batch == Batch::many) return 32;
  // The packed stages work on whole Vectors. A norm stores some too, which fills whole sectors only if neighbouring
  // lanes have neighbouring ones. That is worth less than the shuffles which longer runs save a group's maximum. An
  // unaligned row comes out of its window one Vector at a time.
  const bool has_plain_groups = cost.group > 1 && cost.width() == 1 && kind.batch == Batch::many;
  const bool one_vector = !kind.aligned || cost.turns() ||
                          ((cost.sums > 0 || cost.early_stores > 0) && !has_plain_groups && !kind.is_light_norm());
  const int single = std::min(one_vector ? cost.vector_length() : cost.longest_run(), team.elements);
  if (cost.butterflies <= single) return single;
  return one_vector ? least_run : std::min(single, team.elements / 2);
}

SharedLayout choose_shared_memory(const RowKind& kind, const RowConfig& asked, const Team& team, int run,
                                  const Target& target) {
  const Cost& cost = kind.cost;
  const int warps = team.threads / target.wave_size;
  SharedLayout shared{.reduction_bytes = reduction_bytes(cost, team, target)};
  const int room = (target.shared_bytes - shared.reduction_bytes) / team.threads;

  // Where there is no room for all of a thread's elements, a transform crosses the warps in several trips.
  if (team.thread_step > target.wave_size || cost.mixes() || kind.exchanges_pairs())
    shared.scratch = std::min(team.elements, static_cast<int>(std::bit_floor(static_cast<u32>(room / float_bytes))));
  shared.finishes_in_columns = shared.scratch == team.elements && !cost.quantizes && !cost.needs_whole_row() &&
                               kind.aligned && warps <= team.elements && !cost.mixes() && !cost.takes_one_row;

  const int row_bytes = team.elements * cost.input_bytes * cost.inputs;
  const bool whole_vectors = kind.aligned && (cost.is_fused() || run >= cost.vector_length());
  if (team.kind != TeamKind::looped && whole_vectors && !kind.interleaved && !cost.takes_one_row)
    shared.rows_ahead = std::min(asked.rows_ahead, (room - shared.scratch * float_bytes) / row_bytes);

  shared.keeps_factors =
      shared.rows_ahead > 0 && team.threads * std::max(team.elements, usual_elements) <= most_columns_with_factors;
  shared.stages_factors =
      cost.has_pre && shared.keeps_factors && room - shared.rows_ahead * row_bytes >= team.elements * float_bytes;
  if (shared.stages_factors) shared.scratch = team.elements;
  shared.window_bytes = window_bytes(kind, team, target);
  shared.thread_bytes = shared.rows_ahead * row_bytes + shared.scratch * float_bytes + shared.window_bytes;
  return shared;
}

/// The fewer lanes a segment has, the fewer shuffles a transform or a group's maximum takes.
int choose_lanes(const RowKind& kind, const Team& team, int run, const SharedLayout& shared, int warp) {
  if (shared.window_bytes != 0) return window_lanes(kind, team, warp);
  if (team.kind == TeamKind::lanes) {
    // Fewer lanes than a line's waste less on a short row.
    const int fill_row = kind.longest != 0 ? kind.longest / team.elements : lanes_in_line;
    const int least = run >= least_run ? std::min(fill_row, lanes_in_line) : warp;
    const u64 needed = std::bit_ceil<u64>(ceil_div(longest_span(kind), team.elements));
    return std::max(static_cast<int>(needed), least);
  }
  // A thread ends with the same columns of every segment, and should have at least two neighbouring ones.
  if (shared.finishes_in_columns)
    return std::clamp(2 * team.threads / team.elements, std::max(lanes_in_line, 32 / run), warp);
  // A norm of many rows gains 0.5 to 1% where a whole warp touches one stretch of each tensor. With fewer rows, the
  // extra shuffles of its sum cost 0.1 us.
  const Cost& cost = kind.cost;
  const bool streams = cost.sums > 0 && kind.batch == Batch::many && !kind.is_light_norm();
  if (streams && (cost.group <= 1 || cost.width() == 1)) return warp;
  const int together = std::max({cost.butterflies, cost.group, cost.pairs_within});
  return std::clamp(together / team.elements, run >= least_run ? lanes_in_line : warp, warp);
}

/// Two columns at a time halve the accesses to shared memory, which gains 3% of a copy. Their outputs have to fit in 40
/// registers: with 28 rows, an SM would hold fewer blocks, and lose more.
int columns_mixed_together(const Cost& cost, const Team& team, const SharedLayout& shared) {
  const int most_order = team.threads <= 512 ? 20 : 12;
  const bool in_pairs = cost.order <= most_order && cost.butterflies > 1 && shared.scratch == team.elements;
  return cost.mixes() && in_pairs ? 2 : 1;
}

/// Only a kernel with no packed stage can take one row after another with none ahead, and mixing leaves it no registers
/// to.
bool may_walk(const Cost& cost, const Team& team, const SharedLayout& shared) {
  return team.kind != TeamKind::looped && !cost.takes_one_row &&
         ((!cost.is_fused() && !cost.mixes()) || shared.rows_ahead > 0);
}

}  // namespace

RowConfig RowConfig::of(const Config& config, const Target& target) {
  return {config.block_m, config.block_n / target.wave_size, config.num_warps * target.wave_size, config.num_stages - 1,
          config.num_ctas};
}

Config RowConfig::config(const Target& target) const {
  return {most_steps, elements * target.wave_size, threads / target.wave_size, rows_ahead + 1, cluster};
}

Schedule fit(const RowKind& kind, const RowConfig& asked, const Target& target) {
  const Team team = choose_team(kind, asked, target);
  const bool windowed = window_bytes(kind, team, target) != 0;
  const int run = choose_run(kind, team, windowed);
  const SharedLayout shared = choose_shared_memory(kind, asked, team, run, target);
  // The loop takes up to 16 registers, and moves work before the first load, so a kernel has it only on request. One
  // that goes element by element always has it: without, some compilers spill.
  const bool wants_loop = shared.rows_ahead > 0 || asked.most_steps > 1 || (!kind.aligned && !windowed);
  const bool walks = may_walk(kind.cost, team, shared) && wants_loop;
  return {team,
          {run, choose_lanes(kind, team, run, shared, target.wave_size)},
          shared,
          columns_mixed_together(kind.cost, team, shared),
          walks};
}

Config granted(const RowKind& kind, const RowConfig& asked, const Schedule& schedule, const Target& target) {
  const Team& team = schedule.team;
  const bool may_cluster = may_share_rows(kind.cost, target) && team.kind != TeamKind::lanes;
  return RowConfig{.most_steps = may_walk(kind.cost, team, schedule.shared) ? asked.most_steps : 0,
                   .elements = team.elements,
                   .threads = team.kind != TeamKind::block ? team.threads : 0,
                   .rows_ahead = schedule.shared.rows_ahead,
                   .cluster = may_cluster ? team.cluster : 0}
      .config(target);
}

}  // namespace rtk::rows

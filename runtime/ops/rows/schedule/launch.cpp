#include "ops/rows/schedule/launch.h"

#include "ops/rows/rows.h"

namespace rtk::rows {
namespace {

using device::RowWalk;

/// Beyond this, a CPU's cache would not keep the output for its next reader.
constexpr i64 streaming_bytes = 8 << 20;

/// The columns that go through the stages together on the CPU. A mixing rotation's are also whole blocks of its
/// butterflies, at every width of register.
i64 cpu_chunk(const Cost& cost) {
  return round_up(512, cost.mixes() || cost.turns() ? std::lcm<i64>(cost.period(), 128) : cost.width());
}

/// Such a kernel asks for all that it will need at once, whatever that takes in registers. That saves a sum of eight
/// rows 0.6 us for as long as each block has an SM to itself.
bool is_bound_by_latency(const RowKind& kind) {
  return kind.batch == Batch::few || (kind.batch == Batch::several && kind.cost.terms > 2);
}

/// Left to itself, the assembler asks for a norm's weights only after its sum, and for a gate's second input only after
/// the activation. Sparing that second trip to memory saves up to 15%. It costs as much where registers are short: in
/// the longest rows, beside factors, and in a sum of experts' rows. A sandwich norm would wait for its residual.
bool loads_at_once(const RowKind& kind, const Schedule& schedule, const Target& target) {
  const Cost& cost = kind.cost;
  const bool gains = cost.codes_in_byte == 2 ? cost.sums > 0 || cost.inputs > 1 : cost.sums > 0 && !cost.sums_early;
  const bool is_plain = kind.aligned && cost.input_bytes == 2 && !kind.has_heads && !cost.takes_one_row &&
                        !cost.has_factors() && !cost.mixes() && !cost.turns();
  const bool is_short = schedule.team.kind != TeamKind::looped && kind.longest <= short_row && !schedule.walks;
  // 64 registers hold four weights of 16 bits for 16 elements, or one for 32. The latter gains only with many rows.
  const int elements = schedule.team.elements;
  const int room = elements <= 16 ? 8 : elements == usual_elements && kind.batch == Batch::many ? 2 : 0;
  return gains && is_plain && is_short && cost.weight_bytes <= room && !is_bound_by_latency(kind) &&
         target.arch == "sm_90a";
}

/// Asking for 1024 threads on an SM holds a thread to 64 registers. A fused or mixing kernel that reads on demand needs
/// that many threads to keep memory busy, and would otherwise take up to 80.
int least_blocks(const RowKind& kind, const Schedule& schedule, const Target& target) {
  const Cost& cost = kind.cost;
  const bool is_heavy = cost.is_fused() || cost.mixes();
  if (is_heavy && is_bound_by_latency(kind)) return 1;
  // Left to itself, the assembler spills in these three to fit in more blocks.
  if (cost.writes_fnuz && target.kind == DeviceKind::cuda) return 1;
  if (is_heavy && !kind.aligned && cost.has_factors()) return 1;
  if (cost.mixes() && cost.quantizes_by_row() && schedule.team.kind == TeamKind::lanes && schedule.walks) return 1;
  // A gate of 16-bit rows fits 32 registers, and so two of the largest blocks. With f16, it would otherwise take 38.
  const bool is_plain_gate = cost.packed_stages == 1 && cost.inputs == 2 && cost.sums == 0 && cost.input_bytes == 2 &&
                             cost.instructions == activation_instructions && cost.width() == 1 && !cost.takes_one_row;
  if (is_plain_gate && !cost.has_factors() && kind.n != 0 && schedule.team.elements == 16 && !schedule.walks &&
      schedule.team.threads == max_block_threads && cost.outputs == 1 && target.arch == "sm_90a")
    return 2;
  const bool mixing_fits = cost.order * schedule.mixed_together <= 28 && schedule.team.kind == TeamKind::block;
  const bool fits = is_heavy && (!cost.mixes() || mixing_fits) && kind.elements_without_spills() == usual_elements &&
                    schedule.team.elements == usual_elements && schedule.team.kind != TeamKind::looped &&
                    schedule.shared.rows_ahead == 0 && !cost.has_factors() && cost.weight_bytes <= 2;
  return fits ? max_block_threads / schedule.team.threads : 0;
}

/// A window fills the columns beyond a row's end with zeros, which stay if no stage computes with them.
bool ends_in_zeros(const Cost& cost, const Schedule& schedule) {
  return schedule.shared.window_bytes != 0 && !cost.is_fused() && cost.width() == 1 && !cost.has_factors();
}

/// A router's rows would otherwise leave memory idle while the experts are chosen and put in order.
bool prefetches(const RowKind& kind) {
  return (kind.batch == Batch::few || (kind.cost.is_routed && kind.aligned)) && !kind.interleaved;
}

/// An unaligned element has an address and a bound of its own. 32 values and their kept factors fill 64 registers.
bool needs_many_registers(const RowKind& kind, const Schedule& schedule) {
  const bool keeps_factors = kind.cost.has_factors() && schedule.shared.keeps_factors;
  return !kind.aligned || (keeps_factors && schedule.team.elements >= 32);
}

/// Whether neighbouring teams take the four rows whose swizzled scales are neighbours. That takes NVFP4 from 0.90 of a
/// copy to 0.94. It needs whole tiles of rows, which would leave most teams of a smaller batch idle.
bool takes_tile_rows(const RowKind& kind, const Team& team) {
  return kind.cost.scale_layout == device::ScaleLayout::swizzled && team.kind == TeamKind::lanes && kind.aligned &&
         !kind.has_heads && kind.longest == 0 && kind.batch == Batch::many && !kind.cost.takes_one_row;
}

/// A span is as many periods as there is `room` for, and at least one. A row with no columns is one span, since it may
/// have a scale.
void cut_into_spans(const Grid& grid, i64 room, RowWalk& walk) {
  walk.span = grid.needs_whole_row ? walk.n : grid.period >= room ? grid.period : room - room % grid.period;
  walk.spans = divisor(grid.needs_whole_row ? 1 : ceil_div(walk.n, walk.span));
}

/// Cuts rows of `walk.n` into a GPU's spans, and returns the threads that a block then has.
int fit_to_row(const Grid& grid, RowWalk& walk) {
  const Team& team = grid.team;
  cut_into_spans(grid, i64{team.elements} * std::max(grid.lanes, team.least_threads), walk);
  if (team.kind != TeamKind::block) return team.threads;
  const i64 needed = round_up(ceil_div(walk.span, i64{team.elements} * team.cluster), team.thread_step);
  return std::max(static_cast<int>(needed), team.least_threads);
}

/// The constants of rows/gpu/sizes.cuh. They are all 0 if `n` is.
void add_sizes(Spec& spec, const RowKind& kind, const Schedule& schedule, int n, const Target& target) {
  const Team& team = schedule.team;
  RowWalk walk{};
  walk.n = n;
  const int threads = n != 0 ? fit_to_row(Grid::on_gpu(kind, schedule, 1), walk) : 0;
  const i64 lanes = team.kind == TeamKind::lanes ? schedule.arrangement.lanes : threads * team.cluster;
  spec.constant("n", n).constant("span", walk.span).constant("spans", static_cast<i64>(walk.spans.value));
  spec.constant("block_threads", threads)
      .flag("grid_has_every_team", n != 0 && target.max_blocks >= most_sized_teams && !kind.cost.is_counted);
  // Without its bounds, the loop of a block that keeps factors is scheduled worse: 0.86 of a copy in place of 0.90.
  const bool keeps_bounds = team.kind == TeamKind::block && kind.cost.has_factors() && schedule.shared.keeps_factors;
  spec.flag("spans_are_full", n != 0 && n % walk.span == 0 && walk.span == lanes * team.elements && !keeps_bounds);
}

/// A team walks down several rows only as far as leaves every SM busy. `at_once` teams are resident for each span and
/// head.
i64 choose_walkers(i64 at_once, i64 most_steps, RowWalk& walk) {
  const i64 tokens = walk.tokens;
  const i64 rounds = ceil_div(tokens, at_once);
  const i64 walkers = rounds <= most_steps ? std::min(tokens, at_once)
                                           : ceil_div(tokens, ceil_div(rounds, ceil_div(rounds, most_steps)));
  walk.steps = ceil_div(tokens, walkers);
  walk.full_walkers = tokens - (walk.steps - 1) * walkers;
  return walkers;
}

/// Under dependent launch, the next kernel's blocks take whatever room there is, and then each place that falls free.
/// If only some of them fit at first, the SMs that finish early get more than their share, which costs up to 12%. That
/// cannot happen to a grid that fills the GPU, or to one that fits twice, and kernels in a row mostly have like grids.
/// Teams of lanes wait for memory, wherever they are, unless they rotate and round to 4 bits.
bool may_start_next_early(const Grid& grid, i64 blocks, int blocks_on_sm, const Target& target) {
  if (grid.team.kind == TeamKind::lanes && !grid.is_heaviest) return true;
  const i64 share = ceil_div(blocks, std::max(target.multiprocessors, 1));
  return share >= blocks_on_sm || (grid.is_heaviest ? 4 : 2) * share <= blocks_on_sm;
}

}  // namespace

void add_cpu_schedule(Spec& spec, const Cost& cost) { spec.constant("chunk", cpu_chunk(cost)); }

void add_gpu_schedule(Spec& spec, const RowKind& kind, const Schedule& schedule, int n, const Target& target) {
  const Cost& cost = kind.cost;
  const auto& [team, arrangement, shared, mixed_together, walks] = schedule;
  spec.flag("has_heads", kind.has_heads).flag("reads_early", kind.reads_early());
  spec.flag("aligned", kind.aligned).flag("interleaved", kind.interleaved);
  spec.flag("few_rows", is_bound_by_latency(kind)).flag("loads_at_once", loads_at_once(kind, schedule, target));
  spec.member("static constexpr auto team = TeamKind::", name_of(team.kind));
  spec.constant("elements", team.elements).constant("most_threads", team.threads).constant("cluster", team.cluster);
  spec.constant("least_blocks", least_blocks(kind, schedule, target)).flag("walks", walks);
  spec.flag("prefetches", prefetches(kind) && target.has_pdl);
  spec.flag("ends_in_zeros", ends_in_zeros(kind.cost, schedule));
  spec.flag("takes_tile_rows", takes_tile_rows(kind, team));
  spec.flag("many_registers", needs_many_registers(kind, schedule));
  spec.constant("run", arrangement.run).constant("lanes", arrangement.lanes);
  spec.constant("reduction_bytes", shared.reduction_bytes).constant("scratch", shared.scratch);
  spec.constant("rows_ahead", shared.rows_ahead).flag("finishes_in_columns", shared.finishes_in_columns);
  spec.flag("windowed", shared.window_bytes != 0).constant("window_bytes", shared.window_bytes);
  spec.flag("keeps_factors", shared.keeps_factors).flag("stages_factors", shared.stages_factors);
  if (cost.mixes()) spec.constant("slices", team.slices).constant("mixed_together", mixed_together);
  add_sizes(spec, kind, schedule, n, target);
}

Grid Grid::on_cpu(const Cost& cost, int task_elements) {
  return {.period = std::max(cost.period(), cpu_chunk(cost)),
          .needs_whole_row = cost.needs_whole_row(),
          .output_bytes = cost.output_bytes,
          .team = {TeamKind::looped, task_elements, 1, 1, 1}};
}

Grid Grid::on_gpu(const RowKind& kind, const Schedule& schedule, int most_steps) {
  return {.period = kind.cost.period(),
          .needs_whole_row = kind.cost.needs_whole_row(),
          .output_bytes = kind.cost.output_bytes,
          .team = schedule.team,
          .lanes = schedule.arrangement.lanes,
          .reduction_bytes = schedule.shared.reduction_bytes,
          .thread_bytes = schedule.shared.thread_bytes,
          .most_steps = schedule.walks ? most_steps : 1,
          .takes_tile_rows = rows::takes_tile_rows(kind, schedule.team),
          .is_heaviest = kind.cost.width() > 1 && kind.cost.codes_in_byte == 2,
          .is_counted = kind.cost.is_counted};
}

void Grid::share_among_tasks(bool in_place, RowWalk& walk, Plan& plan) const {
  const i64 rows = walk.tokens * static_cast<i64>(walk.heads.value);
  cut_into_spans(*this, team.elements, walk);
  walk.steps = std::max<i64>(team.elements / std::clamp<i64>(walk.n, 1, std::max<i64>(walk.span, 1)), 1);
  walk.streaming = !in_place && rows * walk.n * output_bytes > streaming_bytes;
  plan.blocks = ceil_div(rows, walk.steps) * static_cast<i64>(walk.spans.value);
}

device::RowTeams Grid::share_among_teams(const Function& function, const Target& target, int max_sms, RowWalk& walk,
                                         Plan& plan) const {
  plan.block.threads = fit_to_row(*this, walk);
  plan.block.shared_bytes = reduction_bytes + plan.block.threads * thread_bytes;

  const auto side_by_side = static_cast<i64>(walk.spans.value * walk.heads.value);
  const i64 teams_in_block = team.kind == TeamKind::lanes ? team.threads / lanes : 1;
  const int blocks_on_sm = function.blocks_of(plan.block.threads / target.wave_size);
  const i64 resident_teams =
      std::max<i64>(resident_blocks(blocks_on_sm, target, max_sms) / team.cluster, 1) * teams_in_block;
  const i64 together = takes_tile_rows ? device::scale_tile_rows : 1;
  const i64 walkers =
      choose_walkers(std::max<i64>(resident_teams / side_by_side / together, 1) * together, most_steps, walk);
  const i64 teams = round_up(walkers, together) * side_by_side;
  const i64 wanted = ceil_div(is_counted ? std::min(teams, resident_teams) : teams, teams_in_block) * team.cluster;
  plan.blocks = std::max<i64>(blocks_for(wanted, target, max_sms) / team.cluster, 1) * team.cluster;
  return {walkers, plan.is_dependent && may_start_next_early(*this, plan.blocks, blocks_on_sm, target)};
}

}  // namespace rtk::rows

#include "ops/rows/kernel.h"

#include "ops/common.h"
#include "ops/rows/geometry.h"

namespace rtk::rows {
namespace {

using device::RowParams;

/// Beyond this, a CPU's cache would not keep the output for its next reader.
constexpr i64 streaming_bytes = 8 << 20;

Spec spec_of(const Recipe& recipe) {
  Spec spec;
  spec.type("In", recipe.in.dtype()).type("Out", recipe.out.dtype());
  spec.type("Pre0", recipe.pre[0].dtype()).type("Pre1", recipe.pre[1].dtype());
  spec.type("Post0", recipe.post[0].dtype()).type("Post1", recipe.post[1].dtype());
  spec.constant("width", recipe.width()).flag("quantize", recipe.quantizes).constant("group", recipe.group());
  return spec;
}

/// As "hadamard_quantize_bf16_e4m3_h128_g128".
std::string name_of(std::string_view op, const Recipe& recipe) {
  return cat(op, '_', recipe.in.dtype(), '_', recipe.out.dtype(), recipe.width() > 1 ? cat("_h", recipe.width()) : "",
             recipe.group() != 0 ? cat("_g", recipe.group()) : "");
}

void add_geometry(Spec& spec, const Geometry& geometry) {
  const auto& [team, arrangement, shared] = geometry;
  spec.constant("team", static_cast<int>(team.kind)).constant("elements", team.elements);
  spec.constant("run", arrangement.run).constant("lanes", arrangement.lanes);
  spec.constant("most_threads", team.threads).constant("cluster", team.cluster);
  spec.flag("finish_in_columns", shared.finishes_in_columns).flag("stage_factors", shared.stages_factors);
  spec.constant("scratch", shared.scratch).constant("buffers", shared.rows_ahead);
  spec.flag("keep_factors", shared.keeps_factors);
}

void share_out_tasks(const Recipe& recipe, int task_elements, RowParams& params, Plan& plan) {
  params.span = recipe.needs_whole_row() ? params.n : std::max({task_elements, recipe.group(), recipe.width()});
  params.spans = divisor(ceil_div(params.n, params.span));
  params.trips = std::max<i64>(task_elements / std::min(params.span, params.n), 1);
  params.streaming = params.x != params.out && params.m * params.n * recipe.out.bytes() > streaming_bytes;
  plan.blocks = ceil_div(params.m, params.trips) * static_cast<i64>(params.spans.value);
}

/// A team walks down several rows only as far as leaves every SM busy. `at_once` teams are resident for each span.
void choose_walkers(i64 at_once, i64 most_trips, RowParams& params) {
  const i64 rounds = ceil_div(params.m, at_once);
  params.walkers = rounds <= most_trips ? std::min(params.m, at_once)
                                        : ceil_div(params.m, ceil_div(rounds, ceil_div(rounds, most_trips)));
  params.trips = ceil_div(params.m, params.walkers);
  params.full_walkers = params.m - (params.trips - 1) * params.walkers;
  params.x_step = params.trips > 1 ? params.walkers * params.x_stride : 0;
  params.out_step = params.trips > 1 ? params.walkers * params.out_stride : 0;
}

}  // namespace

Instance instantiate(std::string_view op, const RowVariant& variant, const Config& config, const Target& target) {
  Spec spec = spec_of(variant.recipe);
  std::string name = name_of(op, variant.recipe);
  if (!target.is_gpu()) return {{.block_n = config.block_n}, name, spec.instantiate("rows/cpu.h", "CpuRows", name)};

  const Wishes wishes = Wishes::of(config, target);
  const Geometry geometry = fit(variant, wishes, target);
  const Team& team = geometry.team;
  add_geometry(spec, geometry);
  const Config used = granted(variant, wishes, geometry, target);
  Config compiled_in = used;
  compiled_in.block_m = 0;
  constexpr std::string_view teams[] = {"_lanes", "_block", "_looped"};
  name += cat(teams[static_cast<int>(team.kind)], variant.aligned ? "" : "_unaligned", name_suffix(compiled_in));
  return {used,
          name,
          spec.instantiate("rows/gpu.cuh", "RowKernel", name),
          {team.threads, geometry.shared.bytes(team.threads), team.cluster}};
}

void share_out(const Kernel& kernel, const Target& target, int max_sms, RowParams& params, Plan& plan) {
  const auto variant = kernel.variant.as<RowVariant>();
  const Recipe& recipe = variant.recipe;
  if (!target.is_gpu()) return share_out_tasks(recipe, kernel.config.block_n, params, plan);

  const Wishes wishes = Wishes::of(kernel.config, target);
  const auto [team, arrangement, shared] = fit(variant, wishes, target);
  params.span = recipe.needs_whole_row()
                    ? params.n
                    : std::max({recipe.width(), recipe.group(), team.elements * arrangement.lanes});
  const i64 spans = ceil_div(params.n, params.span);
  params.spans = divisor(spans);
  if (team.kind == TeamKind::block) {
    plan.block.threads =
        static_cast<int>(round_up(ceil_div(params.span, i64{team.elements} * team.cluster), team.thread_step));
    plan.block.shared_bytes = shared.bytes(plan.block.threads);
  }

  const i64 teams_in_block = team.kind == TeamKind::lanes ? team.threads / arrangement.lanes : 1;
  const int blocks_on_sm = kernel.function.blocks_per_multiprocessor * team.threads / plan.block.threads;
  const i64 resident_teams =
      std::max<i64>(resident_blocks(blocks_on_sm, target, max_sms) / team.cluster, 1) * teams_in_block;
  choose_walkers(std::max<i64>(resident_teams / spans, 1), std::max(wishes.most_trips, 1), params);
  const i64 wanted = ceil_div(params.walkers * spans, teams_in_block) * team.cluster;
  plan.blocks = std::max<i64>(blocks_for(wanted, target, max_sms) / team.cluster, 1) * team.cluster;
}

}  // namespace rtk::rows

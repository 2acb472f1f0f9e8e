#include "ops/rows/kernel.h"

#include <numeric>

#include "ops/reference/floats.h"
#include "ops/common.h"
#include "ops/rows/geometry.h"

namespace rtk::rows {
namespace {

using device::RowParams;

/// Beyond this, a CPU's cache would not keep the output for its next reader.
constexpr i64 streaming_bytes = 8 << 20;

constexpr std::string_view team_names[] = {"lanes", "block", "looped"};

/// The columns that go through the stages together on the CPU. A mixing rotation's are also whole blocks of its
/// butterflies, at every width of register.
i64 cpu_chunk(const Recipe& recipe) {
  return round_up(512, recipe.mixes() ? std::lcm<i64>(recipe.period(), 128) : recipe.width());
}

/// As `signs_of` in rows/fours.h reads them.
std::string letters_of(const SignMatrix& matrix) {
  std::string letters;
  for (int first = 0; first < matrix.order; first += 4) {
    for (int row = 0; row < matrix.order; ++row) letters += static_cast<char>('a' + matrix.four_signs(row, first));
  }
  return letters;
}

Spec spec_of(const Recipe& recipe) {
  constexpr std::string_view sources[] = {"plain", "norm", "gated"};
  Spec spec;
  spec.member("static constexpr auto source = SourceKind::", sources[static_cast<int>(recipe.source)]);
  spec.type("In", recipe.in.dtype());
  if (recipe.source == SourceKind::norm) {
    spec.type("Weight", recipe.weight.dtype()).flag("has_residual", recipe.has_residual);
    spec.flag("round_before_weight", recipe.round_before_weight).flag("keeps_normed", recipe.keeps_normed);
  } else if (recipe.source == SourceKind::gated) {
    spec.member("static constexpr auto activation = Activation::",
                activation_names[static_cast<int>(recipe.activation)]);
    spec.flag("clamps", recipe.clamps);
  }
  spec.type("Pre0", recipe.pre[0].dtype()).type("Pre1", recipe.pre[1].dtype()).constant("width", recipe.width());
  spec.constant("butterflies", recipe.butterflies())
      .constant("order", recipe.order)
      .constant("period", recipe.period());
  if (recipe.mixes()) spec.member("RT_FN static const char* signs() { return \"", letters_of(recipe.signs()), "\"; }");
  spec.type("Post0", recipe.post[0].dtype()).type("Post1", recipe.post[1].dtype());
  spec.type("Out", recipe.quantizes() ? cat(element_name(recipe.quantizer)) : cat(recipe.out.dtype()));
  add_quantizer(spec.flag("quantizes", recipe.quantizes()), recipe.quantizer);
  return spec;
}

/// Whether the hardware's approximate logistic gives the bits of the portable one, for every input. Only what a test
/// has shown on the hardware itself may be listed here: Activations.EveryInputGivesTheReferenceBits.
bool may_approximate(const Recipe& recipe, const Target& target) {
  // With swiglu_oai they differ for the gate -11.6875.
  return target.arch == "sm_90a" && recipe.in.dtype() == DType::bf16 && recipe.activation != Activation::swiglu_oai;
}

/// As "hadamard_quantize_bf16_h128_e4m3_g128". The Spec's fingerprint tells apart what this leaves out.
std::string kernel_name(std::string_view op, const Recipe& recipe) {
  const bool is_gated = recipe.source == SourceKind::gated;
  return cat(op, '_', recipe.in.dtype(),
             is_gated ? cat('_', activation_names[static_cast<int>(recipe.activation)]) : "",
             recipe.has_residual ? "_residual" : "", recipe.width() > 1 ? cat("_h", recipe.width()) : "",
             recipe.mixes() ? cat("_k", recipe.order) : "", '_',
             recipe.quantizes() ? name_of(recipe.quantizer) : cat(recipe.out.dtype()));
}

/// Asking for 1024 threads on an SM holds a thread to 64 registers. A fused or mixing kernel that reads on demand needs
/// that many threads to keep memory busy, and would otherwise take up to 80.
int least_blocks(const RowVariant& variant, const Geometry& geometry) {
  const Recipe& recipe = variant.recipe;
  const bool is_heavy = recipe.source != SourceKind::plain || recipe.mixes();
  if (is_heavy && variant.batch == Batch::few) return 1;
  // Left to itself, the assembler spills in these two to fit in more blocks.
  if (is_heavy && !variant.aligned && recipe.has_factors()) return 1;
  if (recipe.mixes() && recipe.quantizes_by_row() && geometry.team.kind == TeamKind::lanes && geometry.walks) return 1;
  const bool mixing_fits = recipe.order * geometry.mixed_together <= 28 && geometry.team.kind == TeamKind::block;
  const bool fits = is_heavy && (!recipe.mixes() || mixing_fits) && variant.elements_without_spills() == usual_elements &&
                    geometry.team.elements == usual_elements && geometry.team.kind != TeamKind::looped &&
                    geometry.shared.rows_ahead == 0 && !recipe.has_factors() && recipe.weight.bytes() <= 2;
  return fits ? max_block_threads / geometry.team.threads : 0;
}

/// An unaligned element has an address and a bound of its own. 32 values and their kept factors fill 64 registers.
bool needs_many_registers(const RowVariant& variant, const Geometry& geometry) {
  const bool keeps_factors = variant.recipe.has_factors() && geometry.shared.keeps_factors;
  return !variant.aligned || (keeps_factors && geometry.team.elements >= 32);
}

/// Even factors of 1 clear the columns beyond a row's end, which the maximum of a short group of fp8 counts on. A
/// window has cleared them already.
bool multiplies(const Preset& preset, const Quantizer& quantizer, const Geometry& geometry) {
  const bool is_fp8 = FloatFormat::of(quantizer.element.dtype()) != nullptr;
  return preset.has(Option::scale) ||
         (is_fp8 && quantizer.rule <= ScaleRule::divide && geometry.shared.window_bytes == 0);
}

/// Whether neighbouring teams take the four rows whose swizzled scales are neighbours. That takes NVFP4 from 0.90 of a
/// copy to 0.94. It needs whole tiles of rows, which would leave most teams of a smaller batch idle.
bool takes_tile_rows(const RowVariant& variant, const Team& team) {
  return variant.recipe.quantizer.layout == device::ScaleLayout::swizzled && team.kind == TeamKind::lanes &&
         variant.aligned && !variant.has_heads && variant.longest == 0 && variant.batch == Batch::many;
}

void add_geometry(Spec& spec, const RowVariant& variant, const Geometry& geometry, const Target& target) {
  const Recipe& recipe = variant.recipe;
  const auto& [team, arrangement, shared, mixed_together, walks] = geometry;
  spec.flag("has_heads", variant.has_heads);
  spec.flag("aligned", variant.aligned)
      .flag("interleaved", variant.interleaved)
      .flag("few_rows", variant.batch == Batch::few);
  spec.member("static constexpr auto team = TeamKind::", team_names[static_cast<int>(team.kind)]);
  spec.constant("elements", team.elements).constant("most_threads", team.threads).constant("cluster", team.cluster);
  spec.constant("least_blocks", least_blocks(variant, geometry)).flag("walks", walks);
  spec.flag("prefetches", variant.batch == Batch::few && !variant.interleaved && target.has_pdl);
  spec.flag("takes_tile_rows", takes_tile_rows(variant, team));
  spec.flag("many_registers", needs_many_registers(variant, geometry));
  spec.constant("run", arrangement.run).constant("lanes", arrangement.lanes);
  spec.constant("reduction_bytes", shared.reduction_bytes).constant("scratch", shared.scratch);
  spec.constant("rows_ahead", shared.rows_ahead).flag("finishes_in_columns", shared.finishes_in_columns);
  spec.flag("windowed", shared.window_bytes != 0).constant("window_bytes", shared.window_bytes);
  spec.flag("keeps_factors", shared.keeps_factors).flag("stages_factors", shared.stages_factors);
  if (recipe.mixes()) spec.constant("slices", team.slices).constant("mixed_together", mixed_together);
  // Weights that take up to 16 registers are asked for with the row, and so arrive while its squares are added up.
  // Shifting a row out of its window takes half of those.
  const int early_bytes = shared.window_bytes != 0 ? 32 : 64;
  if (recipe.source == SourceKind::norm)
    spec.flag("weights_early", team.elements * recipe.weight.bytes() <= early_bytes);
  if (recipe.source == SourceKind::gated) spec.flag("approximates", may_approximate(recipe, target));
}

/// A span is as many times `step` as there is `room` for, and at least once. A row with no columns is one span, since
/// it may have a scale.
void cut_into_spans(const Recipe& recipe, i64 step, i64 room, RowParams& params) {
  params.span = recipe.needs_whole_row() ? params.n : step >= room ? step : room - room % step;
  params.spans = divisor(recipe.needs_whole_row() ? 1 : ceil_div(params.n, params.span));
}

/// Cuts rows of `params.n` into a GPU's spans, and returns the threads that a block then has.
int fit_to_row(const Recipe& recipe, const Geometry& geometry, RowParams& params) {
  const Team& team = geometry.team;
  const i64 room = i64{team.elements} * std::max(geometry.arrangement.lanes, team.least_threads);
  cut_into_spans(recipe, recipe.period(), room, params);
  if (team.kind != TeamKind::block) return team.threads;
  const i64 needed = round_up(ceil_div(params.span, i64{team.elements} * team.cluster), team.thread_step);
  return std::max(static_cast<int>(needed), team.least_threads);
}

/// The constants of rows/gpu/sizes.cuh. They are all 0 if `n` is.
void add_sizes(Spec& spec, const Recipe& recipe, const Geometry& geometry, int n, const Target& target) {
  const Team& team = geometry.team;
  RowParams params{};
  params.n = n;
  const int threads = n != 0 ? fit_to_row(recipe, geometry, params) : 0;
  const i64 lanes = team.kind == TeamKind::lanes ? geometry.arrangement.lanes : threads * team.cluster;
  spec.constant("n", n).constant("span", params.span).constant("spans", static_cast<i64>(params.spans.value));
  spec.constant("block_threads", threads).flag("grid_has_every_team", n != 0 && target.max_blocks >= most_sized_teams);
  // Without its bounds, the loop of a block that keeps factors is scheduled worse: 0.86 of a copy in place of 0.90.
  const bool keeps_bounds = team.kind == TeamKind::block && recipe.has_factors() && geometry.shared.keeps_factors;
  spec.flag("spans_are_full", n != 0 && n % params.span == 0 && params.span == lanes * team.elements && !keeps_bounds);
}

/// A team walks down several rows only as far as leaves every SM busy. `at_once` teams are resident for each span and
/// head.
void choose_walkers(i64 at_once, i64 most_trips, RowParams& params) {
  const i64 tokens = params.tokens;
  const i64 rounds = ceil_div(tokens, at_once);
  params.walkers = rounds <= most_trips ? std::min(tokens, at_once)
                                        : ceil_div(tokens, ceil_div(rounds, ceil_div(rounds, most_trips)));
  params.trips = ceil_div(tokens, params.walkers);
  params.full_walkers = tokens - (params.trips - 1) * params.walkers;
  if (params.trips == 1) return;
  for (device::RowTensor* tensor :
       {&params.inputs[0], &params.inputs[1], &params.out, &params.scales, &params.residual_out, &params.normed}) {
    tensor->trip_stride = params.walkers * tensor->token_stride;
  }
}

/// Under dependent launch, the next kernel's blocks take whatever room there is, and then each place that falls free.
/// If only some of them fit at first, the SMs that finish early get more than their share, which costs up to 12%. That
/// cannot happen to a grid that fills the GPU, or to one that fits twice, and kernels in a row mostly have like grids.
/// Teams of lanes wait for memory, wherever they are, unless they rotate and round to 4 bits.
bool may_start_next_early(const Recipe& recipe, const Team& team, i64 blocks, int blocks_on_sm, const Target& target) {
  const bool is_heaviest = recipe.width() > 1 && recipe.quantizer.codes_in_byte() == 2;
  if (team.kind == TeamKind::lanes && !is_heaviest) return true;
  const i64 share = ceil_div(blocks, std::max(target.multiprocessors, 1));
  return share >= blocks_on_sm || (is_heaviest ? 4 : 2) * share <= blocks_on_sm;
}

}  // namespace

Instance instantiate(const Preset& preset, const RowVariant& variant, const Config& config, const Target& target) {
  Spec spec = spec_of(variant.recipe);
  std::string name = kernel_name(preset.name(), variant.recipe);
  if (!target.is_gpu()) {
    spec.constant("chunk", cpu_chunk(variant.recipe));
    name += '_' + spec.fingerprint();
    return {{.block_n = config.block_n}, name, spec.instantiate("rows/cpu/kernel.h", "CpuRows", name)};
  }

  const Wishes wishes = Wishes::of(config, target);
  const Geometry geometry = fit(variant, wishes, target);
  const Team& team = geometry.team;
  add_geometry(spec.flag("multiplies", multiplies(preset, variant.recipe.quantizer, geometry)), variant, geometry,
               target);
  const int n = team.kind != TeamKind::looped ? variant.n : 0;  // A config may leave a team too few registers.
  add_sizes(spec, variant.recipe, geometry, n, target);
  const Config used = granted(variant, wishes, geometry, target);
  Config compiled_in = used;
  compiled_in.block_m = 0;
  name += cat('_', team_names[static_cast<int>(team.kind)],
              geometry.shared.window_bytes != 0 ? "_windowed"
              : !variant.aligned                ? "_unaligned"
              : variant.has_heads               ? "_heads"
                                                : "",
              name_suffix(compiled_in), n != 0 ? cat("_n", n) : "", '_', spec.fingerprint());
  return {used,
          name,
          spec.instantiate("rows/gpu/kernel.cuh", "RowKernel", name),
          {team.threads, geometry.shared.bytes(team.threads), team.cluster}};
}

void share_out_tasks(const Recipe& recipe, int task_elements, RowParams& params, Plan& plan) {
  const i64 rows = params.tokens * static_cast<i64>(params.heads.value);
  cut_into_spans(recipe, std::max<i64>(recipe.period(), cpu_chunk(recipe)), task_elements, params);
  params.trips = std::max<i64>(task_elements / std::clamp<i64>(params.n, 1, std::max<i64>(params.span, 1)), 1);
  params.streaming = params.inputs[0].data != params.out.data && rows * params.n * recipe.out.bytes() > streaming_bytes;
  plan.blocks = ceil_div(rows, params.trips) * static_cast<i64>(params.spans.value);
}

void share_out(const Kernel& kernel, const Target& target, int max_sms, RowParams& params, Plan& plan) {
  const auto variant = kernel.variant.as<RowVariant>();
  const Recipe& recipe = variant.recipe;
  if (!target.is_gpu()) return share_out_tasks(recipe, kernel.config.block_n, params, plan);

  const Wishes wishes = Wishes::of(kernel.config, target);
  const Geometry geometry = fit(variant, wishes, target);
  const auto& [team, arrangement, shared, mixed_together, walks] = geometry;
  plan.block.threads = fit_to_row(recipe, geometry, params);
  plan.block.shared_bytes = shared.bytes(plan.block.threads);

  const auto side_by_side = static_cast<i64>(params.spans.value * params.heads.value);
  const i64 teams_in_block = team.kind == TeamKind::lanes ? team.threads / arrangement.lanes : 1;
  const int blocks_on_sm = kernel.function.blocks_of(plan.block.threads / target.wave_size);
  const i64 resident_teams =
      std::max<i64>(resident_blocks(blocks_on_sm, target, max_sms) / team.cluster, 1) * teams_in_block;
  const i64 together = takes_tile_rows(variant, team) ? device::scale_tile_rows : 1;
  choose_walkers(std::max<i64>(resident_teams / side_by_side / together, 1) * together, walks ? wishes.most_trips : 1,
                 params);
  const i64 wanted = ceil_div(round_up(params.walkers, together) * side_by_side, teams_in_block) * team.cluster;
  plan.blocks = std::max<i64>(blocks_for(wanted, target, max_sms) / team.cluster, 1) * team.cluster;
  params.starts_next_early = plan.is_dependent && may_start_next_early(recipe, team, plan.blocks, blocks_on_sm, target);
}

}  // namespace rtk::rows

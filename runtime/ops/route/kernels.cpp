// The router's kernels: which one a problem gets, its source, and its launches. templates/route/gpu/kernel.cuh says
// what each launch does.
#include "ops/route/op.h"
#include "ops/rows/tensors/indices.h"

namespace rtk::route {
namespace {

using device::RouteStep;
using device::tokens_at_once;

/// The most tokens of each class of batch but the last. Few take one launch. Up to the last bound, the blocks that
/// write the rows can each afford to count all the choices.
constexpr std::array<i64, 5> batch_bounds{8, 16, tokens_at_once, 128, 512};
constexpr u8 last_few = 2, many = batch_bounds.size();

struct Traits {
  int n;  // In a sized variant.
  std::uint16_t experts, recipe;
  u8 k, groups, keep_groups, batch;
  rows::TypeCode logits, bias;
  ExpertLayout layout;
  u8 scoring : 3, renormalizes : 1, has_map : 1, has_padding : 1, pads : 1, gains_from_size : 1;

  bool has_few_tokens() const { return batch <= last_few; }
};

struct Notes {
  rows::RowNotes recipe;
  bool scatters;
  bool routes_within;  // The recipe's blocks find their own slots.
};

u8 flag(bool value) { return value ? 1 : 0; }

Traits traits_of(const Declared& op, const Problem& problem, u8 batch) {
  const auto byte = [&](Option option) { return static_cast<u8>(std::max<i64>(option.of(problem), 1)); };
  return {0,
          static_cast<std::uint16_t>(op.experts.of(problem)),
          0,
          byte(op.k),
          byte(op.groups),
          byte(op.keep_groups),
          batch,
          op.dtype.dtype(problem),
          op.bias_type.dtype(problem),
          op.layout.choice<ExpertLayout>(problem),
          static_cast<u8>(op.scoring.of(problem)),
          flag(op.renormalize.is_set(problem)),
          flag(op.has_map.is_set(problem)),
          flag(op.has_padding.is_set(problem)),
          flag(op.align.of(problem) > 1),
          0};
}

Spec spec_of(const Traits& traits) {
  constexpr std::string_view layouts[] = {"none", "packed", "masked", "sorted"};
  Spec spec;
  spec.type("Logit", traits.logits.dtype()).type("Bias", traits.bias.dtype()).constant("experts", traits.experts);
  spec.constant("k", traits.k).constant("groups", traits.groups).constant("keep_groups", traits.keep_groups);
  spec.member("static constexpr auto scoring = Scoring::", traits.scoring == 0 ? "softmax" : "sigmoid");
  spec.member("static constexpr auto layout = ExpertLayout::", layouts[static_cast<int>(traits.layout)]);
  spec.flag("renormalizes", traits.renormalizes != 0).flag("has_map", traits.has_map != 0);
  spec.flag("has_padding", traits.has_padding != 0).flag("pads", traits.pads != 0);
  return spec;
}

/// A scale that goes by `ends` would be looked up while another block writes those.
bool may_route_within(const Traits& traits, const rows::RowKernel& recipe) {
  const rows::Grid& grid = recipe.notes.grid;
  const int teams = grid.team.kind == rows::TeamKind::lanes ? grid.team.threads / grid.lanes : 1;
  return recipe.cost.copies != 0 && !recipe.cost.reads_ends && grid.team.kind != rows::TeamKind::looped &&
         (traits.has_few_tokens() || (traits.batch != many && teams <= tokens_at_once));
}

}  // namespace

Variant RouteOp::classify(const Problem& problem, const Target& target) const {
  const i64 tokens = m.of(problem);
  if (!target.is_gpu() || tokens == 0) return general(problem, target);
  auto batch = static_cast<u8>(std::ranges::lower_bound(batch_bounds, tokens) - batch_bounds.begin());
  // One SM takes longer to choose among so many experts for so many tokens than a second launch does.
  if (batch == last_few && experts.of(problem) > 256) ++batch;
  Traits traits = traits_of(*this, problem, batch);
  if (recipe) {
    const Problem own = recipe->problem(problem, tokens);
    if (own.is_empty()) return general(problem, target);
    const Variant variant = recipe->op().classify(own, target, rows::Role::routed);
    traits.recipe = rows::number_of(variant);
    traits.gains_from_size = flag(rows::RowOp::gains_from_size(variant));
  }
  return Variant::of(traits);
}

std::optional<Variant> RouteOp::sized(const Variant& variant, const Problem& problem) const {
  auto traits = variant.as<Traits>();
  if (traits.gains_from_size == 0) return {};
  const Problem own = recipe->problem(problem, m.of(problem));
  if (!rows::may_be_sized(recipe->op().declared, own)) return {};
  traits.n = static_cast<int>(recipe->op().declared.n.of(own));
  return Variant::of(traits);
}

Variant RouteOp::general(const Problem& problem, const Target& /*target*/) const {
  Traits traits = traits_of(*this, problem, many);
  if (recipe) traits.recipe = rows::number_of(recipe->op().general(recipe->problem(problem, 0), rows::Role::routed));
  return Variant::of(traits);
}

std::vector<i64> RouteOp::sizes_to_try(const Problem& /*problem*/, int /*field*/) const {
  std::vector<i64> sizes = rows::row_counts_to_try(1);
  std::ranges::copy(sizes_across({{batch_bounds.begin(), batch_bounds.end()}}), std::back_inserter(sizes));
  return sizes;
}

/// Where block_n is 0, the recipe takes the elements that its own rules give it.
std::vector<Config> RouteOp::candidates(const Variant& variant, const Target& target) const {
  if (!target.is_gpu()) return {{.block_n = 32768}};
  const auto traits = variant.as<Traits>();
  const int warp = target.wave_size;
  // Each of a few tokens has a warp, up to 16. Twice as many lose more at their barriers than they gain.
  const int warps =
      traits.has_few_tokens() ? fit_warps(std::min<int>(batch_bounds[traits.batch], 16), target) : 256 / warp;
  if (!recipe) return {{.num_warps = warps}};
  return {{.num_warps = warps}, {.block_n = 16 * warp, .num_warps = fit_warps(2 * warps, target)}};
}

Instance RouteOp::instantiate(const Variant& variant, const Config& config, const Target& target) const {
  const auto traits = variant.as<Traits>();
  Spec spec = spec_of(traits);
  Instance instance{.config = {.block_n = recipe ? config.block_n : 0},
                    .name = {},
                    .source = {},
                    .counts_bad_indices = target.is_gpu()};
  if (target.is_gpu()) instance.block.threads = fit_warps(config.num_warps, target) * target.wave_size;
  Notes notes{};
  if (recipe) {
    const rows::PartOfKernel part{&recipe->op(), rows::RowOp::with_size(rows::numbered(traits.recipe), traits.n)};
    rows::RowKernel own = rows::fit_together({&part, 1}, config, target).front();
    notes = {own.notes, own.cost.copies != 0, target.is_gpu() && may_route_within(traits, own)};
    instance.block = own.block;
    if (notes.routes_within)
      own.spec.constant("routed_slots", own.block.shared_bytes + 4 * device::words_before_slots(traits.experts));
    spec.nest("Recipe", own.spec);
  }
  spec.flag("has_recipe", recipe.has_value());
  spec.member("struct Params { u32 blocks; bool starts_next_early; RouteParams route;",
              recipe ? " Recipe::Params recipe;" : "", " }");
  instance.name = cat("route_", traits.logits.dtype(), '_', int{traits.k}, "_of_", traits.experts, '_');
  instance.notes = KernelNotes::of(notes);
  if (!target.is_gpu()) {
    instance.name += spec.fingerprint();
    instance.source = spec.instantiate("route/cpu.h", "CpuRouter", instance.name);
    return instance;
  }
  spec.constant("threads", instance.block.threads).constant("router_memory", instance.block.shared_bytes);
  spec.flag("has_few_tokens", traits.has_few_tokens()).flag("has_many_tokens", traits.batch == many);
  spec.flag("routes_within", notes.routes_within)
      .flag("grid_has_every_block", traits.n != 0 && target.max_blocks >= rows::most_sized_teams);
  instance.block.shared_bytes += 4 * device::router_words(traits.experts, traits.k);
  if (instance.block.shared_bytes > target.shared_bytes)
    refuse("its recipe leaves it no shared memory; call that by itself, with expert_slots");
  instance.config.num_warps = instance.block.threads / target.wave_size;
  instance.name += cat(traits.has_few_tokens() ? "few_" : "", spec.fingerprint());
  instance.source = spec.instantiate("route/gpu/kernel.cuh", "Router", instance.name);
  return instance;
}

device::RouteParams RouteOp::pass(const Call& call, u64* bad_indices) const {
  const Tensor& sizes = (ends.of(call).given() ? ends : counts).of(call);
  const auto indices = [&](TensorAt at) { return static_cast<int*>(at.of(call).data); };
  return {.logits = logits.of(call).data,
          .logits_stride = logits.of(call).strides[0],
          .tokens = static_cast<u32>(logits.of(call).shape[0]),
          .step = RouteStep::choose,
          .map_is_wide = expert_map.of(call).dtype == DType::i64,
          .sizes_are_wide = sizes.dtype == DType::i64,
          .router_blocks = 0,
          .factor = factor.real(call.options),
          .bias = bias.of(call).data,
          .weights = static_cast<float*>(weights.of(call).data),
          .ids = indices(ids),
          .rows = indices(rows),
          .sizes = sizes.data,
          .local_experts = static_cast<u32>(local_experts_of(call)),
          .capacity = static_cast<u32>(capacity_of(call)),
          .align = divisor(align.of(call.options)),
          .expert_map = expert_map.of(call).data,
          .is_padding = static_cast<const u8*>(is_padding.of(call).data),
          .sorted_ids = indices(sorted_ids),
          .block_experts = indices(block_experts),
          .padded_total = indices(padded_total),
          .bad = bad_indices};
}

/// On the CPU, once the experts have been chosen.
void RouteOp::check_rows_fit(const Call& call) const {
  std::array<i64, device::most_experts> sizes{};
  for (const int id :
       std::span(static_cast<const int*>(ids.of(call).data), rows::count_along(ids.of(call).shape, 0, 2))) {
    const i64 expert = id >= 0 && expert_map.of(call).given() ? rows::load_index(expert_map.of(call), id) : id;
    if (expert >= 0) ++sizes.at(expert);
  }
  const bool is_masked = layout_of(call.options) == ExpertLayout::masked;
  i64 needed = 0;
  for (const i64 size : sizes)
    needed = is_masked ? std::max(needed, size) : needed + round_up(size, align.of(call.options));
  if (needed > capacity_of(call))
    refuse(is_masked ? "an expert gets " : "the experts get ", needed, " rows, and the capacity is ",
           capacity_of(call));
}

void RouteOp::plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const {
  const auto notes = kernel.notes.as<Notes>();
  const bool is_few = kernel.variant.as<Traits>().has_few_tokens(),
             orders = layout_of(call.options) != ExpertLayout::none;

  // The steps that have a launch of their own. The recipe's blocks are in the last.
  const bool orders_apart = orders && !is_few;
  const bool rows_apart = recipe && (!target.is_gpu() || (notes.scatters && !notes.routes_within));
  const int last = (orders_apart ? 1 : 0) + (rows_apart ? 1 : 0);
  const RouteStep step = plan.phase == 0                   ? RouteStep::choose
                         : plan.phase == 1 && orders_apart ? RouteStep::order
                                                           : RouteStep::rows;
  plan.is_last = plan.phase == last;
  const bool has_rows = recipe && plan.is_last;

  auto& blocks = plan.append(u32{});
  plan.append(plan.starts_next_early());
  auto& params = plan.append(pass(call, kernel.bad_indices));
  params.step = step;
  if (!target.is_gpu() && step == RouteStep::choose) {
    rows::check_indices(call, expert_map, params.local_experts, "local_experts");
  } else if (!target.is_gpu() && step == RouteStep::order) {
    check_rows_fit(call);
  }
  if (recipe && (has_rows || target.is_gpu()))
    recipe->op().plan(call_of_recipe(call), notes.recipe, kernel, target, 0, plan);

  // A block that orders takes one turn of tokens, or as many as leave one block to each multiprocessor.
  const i64 turns = ceil_div(params.tokens, tokens_at_once);
  const i64 choosers = is_few            ? 1
                       : target.is_gpu() ? ceil_div(params.tokens, kernel.block.threads / target.wave_size)
                                         : turns;
  const i64 orderers = target.is_gpu() ? std::clamp<i64>(turns, 1, std::max(target.multiprocessors, 1)) : 1;
  const bool routes = step != RouteStep::rows && (is_few || !(notes.routes_within && has_rows));
  params.router_blocks = static_cast<u32>(!routes ? 0 : step == RouteStep::choose ? choosers : orderers);
  blocks = params.router_blocks + static_cast<u32>(has_rows ? plan.blocks : 0);
  plan.block = kernel.block;
  plan.blocks = blocks_for(blocks, target, max_sms);
}

}  // namespace rtk::route

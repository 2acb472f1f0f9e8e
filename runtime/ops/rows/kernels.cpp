// A row op's kernels: which one a problem gets, its source, and the parameters of a launch.
#include "ops/rows/op.h"
#include "ops/rows/schedule/defaults.h"
#include "ops/rows/tensors/counts.h"

namespace rtk::rows {
namespace {

/// Every bound on a row's length is a multiple of this.
constexpr int longest_unit = 64;

std::string identifier(std::string_view name) {
  std::vector<std::string_view> words = split(name, '|');
  std::ranges::transform(words, words.begin(), trim);
  return join(words, "_");
}

}  // namespace

/// A RowKind as a Variant.
struct RowOp::Packed {
  int n;
  std::uint16_t longest;
  StageSet stages;  // Those that have something to do.
  TypeCode input;
  u8 aligned : 1, interleaved : 1, has_heads : 1, windowed : 1, very_many : 1, gains_from_size : 1, batch : 2;
  u8 is_counted : 1, role : 7;
  std::array<u8, 53> traits;  // Those stages', one after another.

  static Variant with_kind(Packed packed, const RowKind& kind) {
    packed.longest = static_cast<std::uint16_t>(kind.longest / longest_unit);
    packed.aligned = kind.aligned ? 1 : 0;
    packed.interleaved = kind.interleaved ? 1 : 0;
    packed.has_heads = kind.has_heads ? 1 : 0;
    packed.windowed = kind.windowed ? 1 : 0;
    packed.very_many = kind.very_many ? 1 : 0;
    packed.gains_from_size = rows::gains_from_size(kind) ? 1 : 0;
    packed.batch = static_cast<u8>(kind.batch) & 3;
    return Variant::of(packed);
  }

  /// A router runs while its rows are on their way, so those go through the chain even if no stage does.
  Cost cost_of_input() const {
    const auto own = static_cast<Role>(role);
    return {.input_bytes = input.bytes(),
            .takes_one_row = is_counted != 0 || own != Role::alone,
            .is_counted = is_counted != 0,
            .shares_launch = own != Role::alone,
            .is_routed = own == Role::routed,
            .packed_stages = own == Role::routed ? 1 : 0,
            .least_bytes = input.bytes()};
  }
};

Cost RowOp::pack_stages(const Problem& problem, Role role, Packed& packed) const {
  packed.role = static_cast<u8>(role);
  packed.is_counted = declared.is_counted.is_set(problem) ? 1 : 0;
  packed.input = declared.dtype.dtype(problem);
  Cost cost = packed.cost_of_input();
  u8* next = packed.traits.data();
  for (const Member& member : members) {
    if (next + member.traits_bytes > packed.traits.end())
      fail(ErrorKind::internal, name, ": a variant has no room for its traits");
    if (member.is_present.is_set(problem) && member.stage->write_traits(problem, next, cost))
      packed.stages |= member.bit;
  }
  return cost;
}

Cost RowOp::cost_of(const Problem& problem) const {
  Packed unused{};
  return pack_stages(problem, Role::alone, unused);
}

RowKind RowOp::unpack(const Packed& packed) const {
  Cost cost = packed.cost_of_input();
  const u8* next = packed.traits.data();
  for (const Member& member : members) {
    if ((packed.stages & member.bit) != 0) member.stage->read_cost(next, cost);
  }
  return {.cost = cost,
          .aligned = packed.aligned != 0,
          .interleaved = packed.interleaved != 0,
          .has_heads = packed.has_heads != 0,
          .batch = static_cast<Batch>(packed.batch),
          .windowed = packed.windowed != 0,
          .very_many = packed.very_many != 0,
          .longest = packed.longest * longest_unit,
          .n = packed.n};
}

Variant RowOp::classify(const Problem& problem, const Target& target, Role role) const {
  Packed packed{};
  const Cost cost = pack_stages(problem, role, packed);
  const RowSizes sizes{declared.m.of(problem), declared.heads.of(problem), declared.n.of(problem)};
  return Packed::with_kind(packed, rows::classify(cost, sizes, problem.layout.value_or(Layout::dense), target));
}

bool RowOp::gains_from_size(const Variant& variant) { return variant.as<Packed>().gains_from_size != 0; }

Variant RowOp::with_size(const Variant& variant, int n) {
  auto packed = variant.as<Packed>();
  packed.n = packed.gains_from_size != 0 ? n : 0;
  return Variant::of(packed);
}

std::optional<Variant> RowOp::sized(const Variant& variant, const Problem& problem) const {
  if (!gains_from_size(variant) || !may_be_sized(declared, problem)) return {};
  return with_size(variant, static_cast<int>(declared.n.of(problem)));
}

bool RowOp::serves(const Variant& variant, const Problem& problem, const Target& target) const {
  const RowKind kernel = unpack(variant.as<Packed>());
  const i64 n = declared.n.of(problem);
  if (kernel.n != 0 && (kernel.n != n || !may_be_sized(declared, problem))) return false;
  return differs_only_in_speed(
      kernel, unpack(classify(problem, target, static_cast<Role>(variant.as<Packed>().role)).as<Packed>()), n);
}

Variant RowOp::general(const Problem& problem, Role role) const {
  Packed packed{};
  const RowKind kind{pack_stages(problem, role, packed)};
  return Packed::with_kind(packed, kind);
}

std::vector<i64> RowOp::sizes_to_try(const Problem& problem, int field) const {
  if (field == declared.m.at) return row_counts_to_try(declared.heads.of(problem));
  if (field == declared.heads.at) return row_counts_to_try(declared.m.of(problem));
  return row_lengths_to_try(cost_of(problem), row_step(problem));
}

std::vector<Config> RowOp::candidates(const Variant& variant, const Target& target) const {
  return rows::candidates(unpack(variant.as<Packed>()), target);
}

RowKernel RowOp::kernel(const Variant& variant, const Config& config, const Target& target) const {
  const auto packed = variant.as<Packed>();
  const RowKind kind = unpack(packed);
  const Cost& cost = kind.cost;
  const RowConfig asked = target.is_gpu() ? RowConfig::of(config, target) : RowConfig{};
  const Schedule schedule = target.is_gpu() ? fit(kind, asked, target) : Schedule{};

  KernelSource source{target, kind, target.is_gpu() ? &schedule : nullptr, packed.input.dtype()};
  Spec& spec = source.spec.base("RowSpec").type("In", packed.input.dtype());
  if (cost.is_counted) {
    spec.flag("counted", true);
    source.parameter("Indices", "counts");
    source.name += "_counted";
    source.reads_indices = true;
  }
  const u8* next = packed.traits.data();
  for (const Member& member : members) {
    if ((packed.stages & member.bit) != 0) member.stage->read_source(next, source);
  }
  spec.constant("inputs", source.inputs).flag("has_column_strides", cost.has_gaps).flag("is_fused", cost.is_fused());
  spec.constant("period", cost.period()).type("Stages", source.stages);
  spec.member("struct Params { RowTeams teams; RowTensor inputs[", source.inputs, "];", source.parameters,
              " RowWalk walk;", cost.has_gaps ? cat(" i64 column_strides[", source.inputs, "];") : "", " }");
  std::string entry_point = cat(identifier(name), '_', packed.input.dtype(), source.name);

  if (!target.is_gpu()) {
    add_cpu_schedule(spec, cost);
    return {spec,
            entry_point,
            {.block_n = config.block_n},
            {},
            {Grid::on_cpu(cost, config.block_n), packed.stages, cost.has_gaps},
            cost,
            false};
  }

  const Team& team = schedule.team;
  const int n = team.kind != TeamKind::looped ? kind.n : 0;  // A config may leave a team too few registers.
  add_gpu_schedule(spec, kind, schedule, n, target);
  const Config used = granted(kind, asked, schedule, target);
  Config compiled_in = used;
  compiled_in.block_m = 0;
  const char* const access = schedule.shared.window_bytes != 0 ? "_windowed"
                             : !kind.aligned                   ? "_unaligned"
                             : kind.has_heads                  ? "_heads"
                                                               : "";
  entry_point += cat('_', name_of(team.kind), access, name_suffix(compiled_in), n != 0 ? cat("_n", n) : "");
  return {spec,
          entry_point,
          used,
          {team.threads, schedule.shared.bytes(team.threads), team.cluster},
          {Grid::on_gpu(kind, schedule, used.block_m), packed.stages, cost.has_gaps},
          cost,
          source.reads_indices};
}

Instance RowOp::instantiate(const Variant& variant, const Config& config, const Target& target) const {
  const RowKernel own = kernel(variant, config, target);
  const std::string entry_point = cat(own.name, '_', own.spec.fingerprint());
  return {.config = own.config,
          .name = entry_point,
          .source = target.is_gpu() ? own.spec.instantiate("rows/gpu/kernel.cuh", "RowKernel", entry_point)
                                    : own.spec.instantiate("rows/cpu/kernel.h", "CpuRows", entry_point),
          .block = own.block,
          .counts_bad_indices = own.reads_indices,
          .notes = KernelNotes::of(own.notes)};
}

void RowOp::plan(const Call& call, const RowNotes& notes, const Kernel& kernel, const Target& target, int max_sms,
                 Plan& plan) const {
  viewed(call, [&](const Call& view) { plan_view(view, notes, kernel, target, max_sms, plan); });
}

/// It appends the members of the Spec's Params in their order.
void RowOp::plan_view(const Call& call, const RowNotes& notes, const Kernel& kernel, const Target& target, int max_sms,
                      Plan& plan) const {
  const Tensor& x = call.tensors[0];
  Rows rows(call, declared, [&](int outer, int inner) { return keeps_apart(call, outer, inner); });
  rows.are_on_cpu = !target.is_gpu();
  rows.bad_indices = kernel.bad_indices;
  device::RowWalk walk = rows.start_walk();
  auto& teams = plan.emplace<device::RowTeams>();
  if (walk.tokens == 0 || (walk.n == 0 && !notes.grid.needs_whole_row)) {
    plan.blocks = 0;  // A cache that is scattered to has elements even so.
  } else if (target.is_gpu()) {
    teams = notes.grid.share_among_teams(kernel.function, target, max_sms, walk, plan);
    rows.follow(teams, walk);
  } else {
    notes.grid.share_among_tasks(members.back().tensors.all.front().of(call).data == x.data, walk, plan);
  }

  const auto for_each_input = [&](const auto& visit) {
    visit(x);
    for (const Member& member : members) {
      if ((notes.stages & member.bit) == 0) continue;
      for (const TensorAt input : member.tensors.inputs) {
        if (input.of(call).dtype == x.dtype) visit(input.of(call));
      }
    }
  };
  for_each_input([&](const Tensor& input) { plan.append(rows.of(input)); });
  if (declared.counts.of(call).given()) pass_counts(declared, call, rows, plan);
  for (const Member& member : members) {
    if ((notes.stages & member.bit) != 0) member.stage->pass(call, rows, plan);
  }
  plan.append(walk);
  if (notes.has_column_strides) for_each_input([&](const Tensor& input) { plan.append(column_stride(input)); });
}

}  // namespace rtk::rows

// A row op's kernels: which one a problem gets, its source, and the parameters of a launch.
#include "ops/rows/op.h"
#include "ops/rows/schedule/defaults.h"
#include "ops/rows/schedule/launch.h"

namespace rtk::rows {
namespace {

/// What a launch needs to know of its kernel. A recipe may launch one that a named call has made.
struct Notes {
  Grid grid;
  StageSet stages;
  bool has_column_strides;
};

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
  std::array<u8, 30> traits;  // Those stages', one after another.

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

  Cost cost_of_input() const { return {.input_bytes = input.bytes(), .least_bytes = input.bytes()}; }
};

Cost RowOp::pack_stages(const Problem& problem, Packed& packed) const {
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
  return pack_stages(problem, unused);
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

Variant RowOp::classify(const Problem& problem, const Target& target) const {
  Packed packed{};
  const Cost cost = pack_stages(problem, packed);
  const RowSizes sizes{declared.m.of(problem), declared.heads.of(problem), declared.n.of(problem)};
  return Packed::with_kind(packed, rows::classify(cost, sizes, problem.layout.value_or(Layout::dense), target));
}

std::optional<Variant> RowOp::sized(const Variant& variant, const Problem& problem) const {
  auto packed = variant.as<Packed>();
  if (packed.gains_from_size == 0 || !may_be_sized(declared, problem)) return {};
  packed.n = static_cast<int>(declared.n.of(problem));
  return Variant::of(packed);
}

bool RowOp::serves(const Variant& variant, const Problem& problem, const Target& target) const {
  const RowKind kernel = unpack(variant.as<Packed>());
  const i64 n = declared.n.of(problem);
  if (kernel.n != 0 && (kernel.n != n || !may_be_sized(declared, problem))) return false;
  return differs_only_in_speed(kernel, unpack(classify(problem, target).as<Packed>()), n);
}

Variant RowOp::general(const Problem& problem, const Target& /*target*/) const {
  Packed packed{};
  const RowKind kind{pack_stages(problem, packed)};
  return Packed::with_kind(packed, kind);
}

std::vector<i64> RowOp::sizes_to_try(const Problem& problem, int field) const {
  if (field == declared.m.at) return row_counts_to_try();
  if (field == declared.heads.at) return head_counts_to_try(declared.m.of(problem));
  return row_lengths_to_try(cost_of(problem), row_step(problem));
}

std::vector<Config> RowOp::candidates(const Variant& variant, const Target& target) const {
  return rows::candidates(unpack(variant.as<Packed>()), target);
}

Instance RowOp::instantiate(const Variant& variant, const Config& config, const Target& target) const {
  const auto packed = variant.as<Packed>();
  const RowKind kind = unpack(packed);
  const Cost& cost = kind.cost;
  const RowConfig asked = target.is_gpu() ? RowConfig::of(config, target) : RowConfig{};
  const Schedule schedule = target.is_gpu() ? fit(kind, asked, target) : Schedule{};

  KernelSource source{target, kind, target.is_gpu() ? &schedule : nullptr, packed.input.dtype()};
  Spec& spec = source.spec.base("RowSpec").type("In", packed.input.dtype());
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
    entry_point += '_' + spec.fingerprint();
    return {.config = {.block_n = config.block_n},
            .name = entry_point,
            .source = spec.instantiate("rows/cpu/kernel.h", "CpuRows", entry_point),
            .notes = KernelNotes::of(Notes{Grid::on_cpu(cost, config.block_n), packed.stages, cost.has_gaps})};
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
  entry_point += cat('_', name_of(team.kind), access, name_suffix(compiled_in), n != 0 ? cat("_n", n) : "", '_',
                     spec.fingerprint());
  return {.config = used,
          .name = entry_point,
          .source = spec.instantiate("rows/gpu/kernel.cuh", "RowKernel", entry_point),
          .block = {team.threads, schedule.shared.bytes(team.threads), team.cluster},
          .notes = KernelNotes::of(Notes{Grid::on_gpu(kind, schedule, used.block_m), packed.stages, cost.has_gaps})};
}

/// It appends the members of the Spec's Params in their order.
void RowOp::plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const {
  const auto notes = kernel.notes.as<Notes>();
  const Tensor& x = call.tensors[0];
  Rows rows(call, declared.x, [&](int outer, int inner) { return keeps_apart(call, outer, inner); });
  device::RowWalk walk = rows.start_walk();
  auto& teams = plan.emplace<device::RowTeams>();
  if (target.is_gpu()) {
    teams = notes.grid.share_among_teams(kernel.function, target, max_sms, walk, plan);
    rows.follow(teams, walk);
  } else {
    notes.grid.share_among_tasks(members.back().tensors.all.front().of(call).data == x.data, walk, plan);
  }

  const auto for_each_input = [&](const auto& visit) {
    visit(x);
    for (const Member& member : members) {
      if ((notes.stages & member.bit) == 0) continue;
      for (const TensorAt input : member.tensors.inputs) visit(input.of(call));
    }
  };
  for_each_input([&](const Tensor& input) { plan.append(rows.of(input)); });
  for (const Member& member : members) {
    if ((notes.stages & member.bit) != 0) member.stage->pass(call, rows, plan);
  }
  plan.append(walk);
  if (notes.has_column_strides) for_each_input([&](const Tensor& input) { plan.append(column_stride(input)); });
}

}  // namespace rtk::rows

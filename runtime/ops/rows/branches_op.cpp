#include "ops/rows/branches_op.h"

#include <numeric>

#include "rows/branches.h"

namespace rtk::rows {
namespace {

using device::most_branches;

struct Traits {
  std::array<int, most_branches> n;  // In a sized variant.
  std::array<std::uint16_t, most_branches> variants;
  bool gains_from_size;
  bool is_sized;
};

using Notes = std::array<RowNotes, most_branches>;

}  // namespace

DeclaredBranches::DeclaredBranches(const std::vector<NamedRecipe>& recipes) : m(add(Field::tokens("m"))) {
  for (const NamedRecipe& branch : recipes) {
    names.push_back(branch.name);
    parts.emplace_back(*this, branch.recipe, [&](std::string_view operand) { return cat(branch.name, '.', operand); });
  }
  title = join(names, ", ");
  for (Part& part : parts) {
    for (Operand operand : part.op().operands.subspan(1)) {
      if (operand.is_written()) continue;
      operand.optional = true;
      part.default_to(operand.name, find(operand.name).at >= 0 ? find(operand.name) : add(operand));
    }
  }
}

BranchesOp::BranchesOp(const std::vector<NamedRecipe>& recipes, const BranchesOp* shared)
    : DeclaredBranches(recipes), Op(signature(title)), shared_(shared != nullptr ? shared : this) {
  Problem options{this};
  for (std::size_t at = 0; at < parts.size(); ++at) {
    if (find(names[at]).at >= 0 || std::ranges::count(std::array{"stream", "config", "max_sms", "pdl"}, names[at]) > 0)
      rtk::refuse("a call has another use for the name ", quote(names[at]), "; call the branch something else");
    text_ += cat(at > 0 ? " ; " : "", names[at], ": ", parts[at].op().text());
    parts[at].put(parts[at].op().defaults(), options);
  }
  set_defaults(options);
}

template <typename Visit>
void BranchesOp::for_each_branch(const Visit& visit) const {
  for (std::size_t at = 0; at < parts.size(); ++at) {
    try {
      visit(at, parts[at]);
    } catch (const Error& error) {
      fail(error.kind(), names[at], ": ", error.what());
    }
  }
}

void BranchesOp::append_fields(std::string& out, const Problem& problem) const {
  for_each_branch([&](std::size_t at, const Part& part) {
    out += cat(at > 0 ? " ; " : "", names[at], ": ");
    part.op().append_fields(out, part.problem(problem, Field::unset));
  });
  append_field(out, problem, m.at);
}

/// The tokens are the rows that all the branches have in common, short of a last axis that could be heads.
Problem BranchesOp::describe(const Call& call) const {
  Problem problem = call.options;
  problem.layout = Layout::dense;
  std::array<i64, most_branches> rows{};
  i64 tokens = 0;
  for_each_branch([&](std::size_t at, const Part& part) {
    const Call own = part.call(call);
    const Problem described = part.describe(own);
    const Declarations& declared = part.op().declared;
    const Tensor& x = own.tensors[0];
    rows[at] = declared.m.of(described) * declared.heads.of(described);
    const bool may_have_heads = x.rank() > 2 && !part.op().reads_by_index();
    const i64 own_tokens = declared.is_counted.is_set(described) ? declared.m.of(described)
                           : may_have_heads && rows[at] != 0     ? rows[at] / x.shape[x.rank() - 2]
                                                                 : rows[at];
    tokens = std::gcd(tokens, own_tokens);
    part.put(described, problem);
    problem.layout = std::max(problem.layout, described.layout);
  });
  m.set(problem, tokens);
  for_each_branch(
      [&](std::size_t at, const Part& part) { part.put_heads(tokens != 0 ? rows[at] / tokens : 1, problem); });
  return problem;
}

Variant BranchesOp::classify(const Problem& problem, const Target& target) const {
  Traits traits{};
  for_each_branch([&](std::size_t at, const Part& part) {
    const Variant own = part.op().classify(part.problem(problem, m.of(problem)), target, Role::branch);
    traits.variants[at] = number_of(own);
    traits.gains_from_size |= RowOp::gains_from_size(own);
  });
  return Variant::of(traits);
}

std::optional<Variant> BranchesOp::sized(const Variant& variant, const Problem& problem) const {
  auto traits = variant.as<Traits>();
  traits.is_sized = traits.gains_from_size;
  for_each_branch([&](std::size_t at, const Part& part) {
    const Problem own = part.problem(problem, m.of(problem));
    traits.is_sized &= may_be_sized(part.op().declared, own);
    traits.n[at] = static_cast<int>(part.op().declared.n.of(own));
  });
  return traits.is_sized ? std::optional(Variant::of(traits)) : std::nullopt;
}

bool BranchesOp::serves(const Variant& variant, const Problem& problem, const Target& target) const {
  const auto traits = variant.as<Traits>();
  bool all_do = true;
  for_each_branch([&](std::size_t at, const Part& part) {
    all_do &= part.op().serves(RowOp::with_size(numbered(traits.variants[at]), traits.n[at]),
                               part.problem(problem, m.of(problem)), target);
  });
  return all_do;
}

void BranchesOp::plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const {
  const auto notes = kernel.notes.as<Notes>();
  auto& ends = plan.emplace<device::BranchEnds>();
  i64 blocks = 0;
  for_each_branch([&](std::size_t at, const Part& part) {
    part.op().plan(part.call(call), notes[at], kernel, target, 0, plan);
    blocks += plan.blocks;
    std::fill(ends.of + at, std::end(ends.of), blocks);
  });
  plan.block = kernel.block;
  plan.blocks = blocks_for(blocks, target, max_sms);
}

rt::TensorLayout BranchesOp::layout_of_output(const Call& call, int operand, DType wanted) const {
  rt::TensorLayout layout;
  for_each_branch([&](std::size_t /*at*/, const Part& part) {
    if (const int own = part.own_position(operand); own >= 0)
      layout = part.op().layout_of_output(part.call(call), own, wanted);
  });
  return layout;
}

Variant BranchesOp::general(const Problem& problem, const Target& /*target*/) const {
  Traits traits{};
  for_each_branch([&](std::size_t at, const Part& part) {
    traits.variants[at] = number_of(part.op().general(part.problem(problem, m.of(problem)), Role::branch));
  });
  return Variant::of(traits);
}

std::vector<i64> BranchesOp::sizes_to_try(const Problem& problem, int /*field*/) const {
  std::vector<i64> sizes;
  for (const Part& part : parts)
    std::ranges::copy(part.op().sizes_to_try(part.problem(problem, m.of(problem)), part.op().declared.m.at),
                      std::back_inserter(sizes));
  return sizes;
}

/// Where block_n is 0, each branch takes the elements that it would by itself.
std::vector<Config> BranchesOp::candidates(const Variant& /*variant*/, const Target& target) const {
  if (!target.is_gpu()) return {{.block_n = 32768}};
  const int warp = target.wave_size;
  return {{.num_warps = 128 / warp},
          {.block_n = 8 * warp, .num_warps = 128 / warp},
          {.block_n = 32 * warp, .num_warps = 128 / warp}};
}

Instance BranchesOp::instantiate(const Variant& variant, const Config& config, const Target& target) const {
  const auto traits = variant.as<Traits>();
  std::vector<PartOfKernel> wanted;
  for_each_branch([&](std::size_t at, const Part& part) {
    wanted.push_back({&part.op(), RowOp::with_size(numbered(traits.variants[at]), traits.n[at])});
  });

  Instance instance;
  Spec spec;
  Notes notes{};
  std::string params = "struct Params { BranchEnds ends;";
  for (std::size_t at = 0; const RowKernel& kernel : fit_together(wanted, config, target)) {
    spec.nest(cat("Branch", at), kernel.spec);
    params += cat(" Branch", at, "::Params branch", at, ';');
    notes[at++] = kernel.notes;
    instance.block = {kernel.block.threads, std::max(instance.block.shared_bytes, kernel.block.shared_bytes)};
    instance.counts_bad_indices |= kernel.reads_indices;
  }
  spec.member(params, " }").constant("branches", std::ssize(parts)).constant("threads", instance.block.threads);
  spec.flag("grid_has_every_block", traits.is_sized && target.max_blocks >= most_sized_teams);

  instance.config = {.block_n = config.block_n,
                     .num_warps = target.is_gpu() ? instance.block.threads / target.wave_size : 0};
  instance.name =
      cat("branches_", join(names, "_"), target.is_gpu() ? name_suffix(instance.config) : "", '_', spec.fingerprint());
  instance.source = target.is_gpu() ? spec.instantiate("rows/gpu/branches.cuh", "Branches", instance.name)
                                    : spec.instantiate("rows/cpu/branches.h", "CpuBranches", instance.name);
  instance.notes = KernelNotes::of(notes);
  return instance;
}

Call BranchesOp::arrange(const Problem& problem) const {
  Call call{problem, Operands(operands.size())};
  for (const Part& part : parts) {
    part.put(part.op().arrange(part.problem(problem, m.of(problem))), call);
  }
  return call;
}

bool BranchesOp::takes_any_strides(const Problem& problem, int operand) const {
  return std::ranges::any_of(parts, [&](const Part& part) {
    const int own = part.own_position(operand);
    return own >= 0 && part.op().takes_any_strides(part.problem(problem, m.of(problem)), own);
  });
}

void BranchesOp::fill_indices(const Call& on_host) const {
  for (const Part& part : parts) part.op().fill_indices(part.call(on_host));
}

void BranchesOp::reference(const Call& call) const {
  for (const Part& part : parts) part.op().reference(part.call(call));
}

}  // namespace rtk::rows

#include "ops/rows/op.h"

#include "ops/rows/defaults.h"
#include "ops/rows/kernel.h"
#include "ops/rows/reference.h"
#include "ops/rows/tensors.h"

namespace rtk::rows {
namespace {

/// A base, so that it exists before the Op that points into it.
struct HasPreset {
  Preset preset;
};

class RowOp final : private HasPreset, public Op {
 public:
  explicit RowOp(Preset::Definition definition) : HasPreset{Preset(std::move(definition))}, Op(preset.signature()) {}

  Problem describe(const Call& call) const override { return rows::describe(preset, call); }
  void check(const Problem& problem) const override { check_options(preset, problem); }
  void make_canonical(Problem& problem) const override { make_options_canonical(preset, problem); }

  Variant classify(const Problem& problem, const Target& target) const override {
    return Variant::of(rows::classify(preset, problem, target));
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    auto& params = plan.emplace<rt::device::RowParams>();
    pass_tensors(preset, call, params);
    params.scale = scale_of(preset, call.options);
    params.amax_floor = preset.real(call.options, Option::amax_floor);
    params.eps = preset.real(call.options, Option::eps);
    params.weight_offset = preset.real(call.options, Option::weight_offset);
    params.clamp = preset.real(call.options, Option::clamp);
    params.pow2 = preset.get(call.options, Option::pow2) != 0;
    share_out(kernel, target, max_sms, params, plan);
  }

  Variant general(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(RowVariant{recipe_of(preset, problem)});
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field == preset.position(Option::heads)) return head_counts_to_try();
    return field == preset.position(Option::m) ? row_counts_to_try() : row_lengths_to_try(recipe_of(preset, problem));
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return rows::candidates(variant.as<RowVariant>(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return rows::instantiate(name, variant.as<RowVariant>(), config, target);
  }

  Call arrange(const Problem& problem) const override { return rows::arrange(preset, problem); }

  bool interleaves(const Problem& problem) const override { return preset.get(problem, Option::interleaved) != 0; }

  Problem round_up_sizes(const Problem& problem) const override {
    Problem valid = problem;
    preset.set(valid, Option::n, round_up(preset.get(problem, Option::n), preset.get(problem, Option::width)));
    return valid;
  }

  void reference(const Call& call) const override { rows::reference(preset, call); }
  std::vector<std::string> samples() const override { return preset.samples(); }
};

}  // namespace

const Op& make_op(Preset::Definition definition) { return *new RowOp(std::move(definition)); }

}  // namespace rtk::rows

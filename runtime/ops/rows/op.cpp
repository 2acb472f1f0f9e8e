#include "ops/rows/op.h"

#include <numeric>

#include "ops/rows/defaults.h"
#include "ops/rows/dequantize.h"
#include "ops/rows/kernel.h"
#include "ops/rows/reference.h"
#include "ops/rows/tensors.h"

namespace rtk::rows {
namespace {

/// A base, so that it exists before the Op that points into it.
struct HasPreset {
  Preset preset;
};

/// What follows from the tensors and options alone, whatever the kernel.
class PresetOp : protected HasPreset, public Op {
 public:
  explicit PresetOp(Preset::Definition definition) : HasPreset{Preset(std::move(definition))}, Op(preset.signature()) {}

  Problem describe(const Call& call) const override { return rows::describe(preset, call); }
  void check(const Problem& problem) const override { check_options(preset, problem); }
  void make_canonical(Problem& problem) const override { make_options_canonical(preset, problem); }

  void check_spelt_out(const Call& call) const override {
    if (preset.choice<Format>(call.options, Option::format) == Format::nvfp4 &&
        !preset.tensor(call, Port::inv_scale).given()) {
      refuse(
          "format=nvfp4 needs inv_scale, the tensor's global scale, such as 448 * 6 / amax. ModelOpt's checkpoints "
          "hold its reciprocal");
    }
    if (preset.choice<Activation>(call.options, Option::activation) == Activation::swiglu_oai &&
        preset.real(call.options, Option::clamp) == 0)
      refuse("activation=swiglu_oai needs clamp, which is 7 for gpt-oss, or infinity for none");
  }

  /// Text with no inv_scale is for the same kernel as a call with NVFP4's. A static quantiser has a variant of its own.
  bool shows_in_call(int field) const override { return field != preset.position(Option::inv_scale); }

  Call arrange(const Problem& problem) const override { return rows::arrange(preset, problem); }

  bool interleaves(const Problem& problem) const override { return preset.get(problem, Option::interleaved) != 0; }

  bool takes_any_strides(const Problem& problem, int operand) const override {
    const bool is_swizzled = preset.choice<ScaleLayout>(problem, Option::scale_layout) == ScaleLayout::swizzled;
    return Op::takes_any_strides(problem, operand) && !(is_swizzled && operand == preset.position(Port::scales));
  }

  Problem round_up_sizes(const Problem& problem) const override {
    Problem valid = problem;
    preset.set(valid, Option::n, round_up(preset.get(problem, Option::n), row_step(problem)));
    return valid;
  }

  void reference(const Call& call) const override { rows::reference(preset, call); }
  std::vector<std::string> samples() const override { return preset.samples(); }

 protected:
  /// A row's length has to be known, and its teams, of 4 columns or more, few enough to count.
  bool may_be_sized(const Problem& problem) const {
    const auto size = [&](Option axis) { return static_cast<double>(std::max<i64>(preset.get(problem, axis), 1)); };
    const i64 n = preset.get(problem, Option::n);
    return n > 0 && n <= INT32_MAX && size(Option::m) * size(Option::heads) * size(Option::n) / 4 <= most_sized_teams;
  }

  i64 row_step(const Problem& problem) const {
    return std::lcm(preset.get(problem, Option::width), storage_of(preset, problem).row_step());
  }
};

class RowOp final : public PresetOp {
 public:
  using PresetOp::PresetOp;

  Variant classify(const Problem& problem, const Target& target) const override {
    return Variant::of(rows::classify(preset, problem, target));
  }

  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override {
    auto own = variant.as<RowVariant>();
    if (!gains_from_size(own) || !may_be_sized(problem)) return {};
    own.n = static_cast<int>(preset.get(problem, Option::n));
    return Variant::of(own);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    auto& params = plan.emplace<rt::device::RowParams>();
    const Quantizer quantizer = kernel.variant.as<RowVariant>().recipe.quantizer;
    pass_tensors(preset, call, quantizer, params);
    pass_quantizer(preset, call.options, quantizer, params);
    params.scale = scale_of(preset, call.options);
    params.eps = preset.real(call.options, Option::eps);
    params.weight_offset = preset.real(call.options, Option::weight_offset);
    params.clamp = preset.real(call.options, Option::clamp);
    share_out(kernel, target, max_sms, params, plan);
  }

  Variant general(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(RowVariant{recipe_of(preset, problem)});
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field == preset.position(Option::m)) return row_counts_to_try();
    if (field == preset.position(Option::heads)) return head_counts_to_try(preset.get(problem, Option::m));
    return row_lengths_to_try(recipe_of(preset, problem), row_step(problem));
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return rows::candidates(variant.as<RowVariant>(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return rows::instantiate(preset, variant.as<RowVariant>(), config, target);
  }
};

class DequantizeOp final : public PresetOp {
 public:
  using PresetOp::PresetOp;

  Variant classify(const Problem& problem, const Target& target) const override {
    return Variant::of(DequantizeVariant::of(preset, problem, target));
  }

  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override {
    auto own = variant.as<DequantizeVariant>();
    if (!own.aligned || preset.get(problem, Option::heads) > 1 || !may_be_sized(problem)) return {};
    own.n = static_cast<int>(preset.get(problem, Option::n));
    return Variant::of(own);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    auto& params = plan.emplace<rt::device::RowParams>();
    const auto variant = kernel.variant.as<DequantizeVariant>();
    pass_tensors(preset, call, variant.quantizer, params);
    variant.share_out(kernel.config, target, max_sms, params, plan);
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field != preset.position(Option::n)) return {1};
    return sizes_across(
        {.limits = {DequantizeVariant::longest_short_row}, .multiples = {vector_bytes}, .step = row_step(problem)});
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return variant.as<DequantizeVariant>().candidates(target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return variant.as<DequantizeVariant>().instantiate(config, target);
  }
};

}  // namespace

const Op& make_op(Preset::Definition definition) { return *new RowOp(std::move(definition)); }
const Op& make_dequantize_op(Preset::Definition definition) { return *new DequantizeOp(std::move(definition)); }

}  // namespace rtk::rows

// The plain streaming copy or add. Its operands are f32 vectors of a whole number of 16-byte Vectors.
#include "baseline/params.h"
#include "core/source.h"
#include "ops/common.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

enum : u8 { vectors_field, accumulate_field };
constexpr Field problem_fields[] = {{"vectors", Field::Kind::size}, {"accumulate", Field::Kind::flag, 0}};
constexpr Operand op_operands[] = {{"src"}, {"dst", Operand::Role::updated}};

constexpr int floats_in_vector = 4;

class Baseline final : public Op {
 public:
  Baseline() : Op({"baseline", 1, problem_fields, op_operands}) {}

  Problem describe(const Call& call) const override { return call.options; }
  void check(const Problem& /*problem*/) const override {}

  Variant classify(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(problem[accumulate_field] != 0);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const i64 vectors = call.options[vectors_field];
    plan.emplace<device::BaselineParams>() = {static_cast<const device::Vector*>(call.tensors[0].data),
                                              static_cast<device::Vector*>(call.tensors[1].data),
                                              static_cast<u64>(vectors)};
    plan.blocks =
        blocks_for(ceil_div(vectors, target.is_gpu() ? plan.block.threads : kernel.config.block_n), target, max_sms);
  }

  std::vector<Config> candidates(const Variant& /*variant*/, const Target& target) const override {
    return {target.is_gpu() ? Config{.num_warps = 256 / target.wave_size} : Config{.block_n = 16384}};
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    const std::string entry_point = variant.as<bool>() ? "baseline_add" : "baseline_copy";
    Spec spec;
    spec.flag("accumulate", variant.as<bool>())
        .constant("block_n", config.block_n)
        .constant("num_warps", config.num_warps);
    return {config,
            entry_point,
            spec.instantiate(target.is_gpu() ? "baseline/gpu.cuh" : "baseline/cpu.h", "Baseline", entry_point),
            {std::max(config.num_warps * target.wave_size, 1)}};
  }

  Call arrange(const Problem& problem) const override {
    const Tensor tensor = unplaced(DType::f32, {problem[vectors_field] * floats_in_vector});
    return {problem, {tensor, tensor}};
  }

  void reference(const Call& call) const override {
    const Tensor& src = call.tensors[0];
    const Tensor& dst = call.tensors[1];
    for (i64 at = 0; at < src.shape[0]; ++at) {
      const double value = load_number(src, at);
      store_number(dst, at, call.options[accumulate_field] != 0 ? load_number(dst, at) + value : value);
    }
  }

  std::vector<std::string> samples() const override { return {"vectors=100001", "vectors=100001 accumulate=true"}; }
};

}  // namespace

const Op& baseline_op() {
  static const auto& op = *new Baseline;
  return op;
}

}  // namespace rtk

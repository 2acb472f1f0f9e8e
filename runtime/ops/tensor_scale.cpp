// tensor_scale: max |x| / q_max, for a static quantiser. It crosses rows, so it is no stage.
#include <cmath>

#include "ops/ops.h"
#include "ops/rows/reference/row.h"
#include "tensor_scale/params.h"

namespace rtk {
namespace {

using namespace rows;
using Step = device::TensorScaleOpParams::Step;

constexpr float largest_e4m3 = 448;

/// With these bounds, the scale and its reciprocal are both normal numbers.
constexpr float least_amax = 0x1p-100F, most_q_max = 0x1p20F;

struct Traits {
  TypeCode input;
  bool aligned;
};

/// A base, so that it exists before the Op that points into it.
struct Declared {
  Declarations declared{{"x, scale, *, q_max, amax_floor", "dtype m heads n q_max amax_floor"}};
  TensorAt scale = declared.tensor({.name = "scale", .role = Operand::Role::output, .as_arranged = true});
  Option q_max = declared.option({"q_max", Field::Kind::real, as_field(0.0F)});
  Option amax_floor = declared.option({"amax_floor", Field::Kind::real, as_field(0.0F)});
};

TensorAt nothing_apart(int /*outer*/, int /*inner*/) { return {}; }

class FindTensorScale final : Declared, public Op {
 public:
  FindTensorScale() : Op(declared.signature("tensor_scale", true)) {}

  Problem describe(const Call& call) const override {
    Problem problem = call.options;
    const Tensor &x = rows_in(call, declared.x), &result = scale.of(call);
    if (result.dtype != DType::f32 || is_empty(result) || element_count(result) != 1)
      refuse("scale is ", result.dtype, " of shape ", result.shape, "; it should be one f32");
    declared.dtype.set(problem, as_field(x.dtype));
    declared.n.set(problem, columns_of(x));
    problem.layout = layout_of(x);
    Rows::describe(call, declared, nothing_apart, problem);
    return problem;
  }

  void check(const Problem& problem) const override {
    check_dtype(*this, "x", declared.dtype.dtype(problem), wide_floats);
    check_not_negative(problem, "amax_floor", amax_floor.real(problem));
    if (const float limit = limit_of(problem); std::isnan(limit) || limit < 1 || limit > most_q_max)
      refuse("q_max is ", limit, "; it should be from 1 to ", most_q_max, ", or 0 for ", largest_e4m3);
    check_config(*this, problem.config, 0);
  }

  Variant classify(const Problem& problem, const Target& target) const override {
    const DType input = declared.dtype.dtype(problem);
    const bool is_vectors = declared.n.of(problem) % (vector_bytes / size_of(input)) == 0 && !problem.is_empty();
    return Variant::of(Traits{input, target.is_gpu() && problem.layout == Layout::dense && is_vectors});
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const Tensor& x = declared.x.of(call);
    Rows rows(call, declared, nothing_apart);
    const device::RowWalk walk = rows.start_walk();
    const i64 in_row = walk.n / piece_of(kernel.variant.as<Traits>()), pieces = count_rows(x) * in_row;
    const i64 shares =
        ceil_div(pieces, target.is_gpu() ? plan.block.threads * device::pieces_in_flight : kernel.config.block_n);
    const Step step = shares <= 1 ? Step::whole : plan.phase == 0 ? Step::start : Step::fold;
    plan.is_last = step != Step::start;
    plan.append(device::TensorScaleOpParams{rows.of(x), static_cast<u64>(pieces),
                                            divisor(pieces == 0        ? 1
                                                    : is_contiguous(x) ? pieces
                                                                       : in_row),
                                            walk.heads, static_cast<float*>(scale.of(call).data),
                                            std::max(amax_floor.real(call.options), least_amax), limit_of(call.options),
                                            step, plan.starts_next_early()});
    plan.blocks = step == Step::fold ? shares : 1;
    if (step == Step::fold && target.is_gpu()) {
      // Once it takes two launches anyway, a small tensor is spread over all the multiprocessors.
      const i64 spread = std::min<i64>(ceil_div(pieces, plan.block.threads), target.multiprocessors);
      plan.blocks = std::min(std::max(shares, spread),
                             resident_blocks(kernel.function.blocks_per_multiprocessor, target, max_sms));
    }
  }

  rt::TensorLayout layout_of_output(const Call& /*call*/, int /*operand*/, DType /*wanted*/) const override {
    return layout_like(unplaced(DType::f32, {1}), DType::f32);
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field != declared.n.at) return {1};
    return sizes_across({.multiples = {vector_bytes / size_of(declared.dtype.dtype(problem))}});
  }

  /// On the CPU, block_n is the elements of a task.
  std::vector<Config> candidates(const Variant& /*variant*/, const Target& target) const override {
    return {target.is_gpu() ? Config{.num_warps = 512 / target.wave_size} : Config{.block_n = 131072}};
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    const auto traits = variant.as<Traits>();
    const Config used =
        target.is_gpu() ? Config{.num_warps = fit_warps(config.num_warps, target)} : Config{.block_n = config.block_n};
    const int threads = std::max(used.num_warps * target.wave_size, 1);
    Spec spec;
    spec.type("In", traits.input.dtype()).constant("piece", piece_of(traits));
    spec.constant("threads", threads).constant("block_n", used.block_n);
    const std::string entry_point = cat("tensor_scale_", traits.input.dtype(), '_', spec.fingerprint());
    return {used,
            entry_point,
            spec.instantiate(target.is_gpu() ? "tensor_scale/gpu.cuh" : "tensor_scale/cpu.h", "FindTensorScale",
                             entry_point),
            {threads, used.num_warps * int{sizeof(u32)}}};
  }

  Call arrange(const Problem& problem) const override {
    Call call{problem};
    arrange_x(declared, call);
    scale.arrange(call, DType::f32, {1});
    return call;
  }

  void reference(const Call& call) const override {
    const Tensor& x = declared.x.of(call);
    float largest = std::max(amax_floor.real(call.options), least_amax);
    for_each_offset(x, [&](i64 at) {
      const float magnitude = std::abs(load_float(x, at));
      if (std::isnan(magnitude) || magnitude > largest) largest = magnitude;
    });
    store_number(scale.of(call), 0, largest / limit_of(call.options));
  }

  std::vector<std::string> samples() const override {
    return {"dtype=bf16 m=8192 n=4096", "dtype=f32 m=512 n=2880 q_max=127 amax_floor=1e-12"};
  }

 private:
  float limit_of(const Problem& problem) const { return q_max.real(problem) != 0 ? q_max.real(problem) : largest_e4m3; }
  static int piece_of(const Traits& traits) { return traits.aligned ? vector_bytes / traits.input.bytes() : 1; }
};

}  // namespace

const Op& tensor_scale_op() {
  static const Op& op = *new FindTensorScale;
  return op;
}

}  // namespace rtk

// all_reduce and all_reduce_rmsnorm, as one rank runs them. The communicator finds the peers and picks the path.
#include <cmath>
#include <tuple>

#include "all_reduce/params.h"
#include "core/collective.h"
#include "core/extent.h"
#include "ops/common.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"
#include "ops/reference/formats.h"
#include "ops/reference/math.h"

namespace rtk {
namespace {

using device::norm_lanes;
using device::spare_warps;
using Kind = Field::Kind;
using Role = Operand::Role;

constexpr int least_workers = 64;
constexpr int enough_blocks = 24;
constexpr int arrival_cluster = 4;
constexpr int least_clustered_blocks = 32;  // Fewer arrive faster by themselves.

enum : u8 { dtype_field, m_field, n_field, world_field, algorithm_field, eps_field, weight_field, q_field };
constexpr std::string_view algorithms[] = {"auto", "one_shot", "two_shot"};
constexpr Field problem_fields[] = {{"dtype", Kind::dtype},
                                    {"m", Kind::size, 1},
                                    {"n", Kind::size},
                                    {"world", Kind::integer, 1},
                                    {"algorithm", Kind::choice, 0, algorithms},
                                    {"eps", Kind::real, as_field(RT_DEFAULT_EPS)},
                                    {"weight", Kind::dtype, 0},
                                    {"q", Kind::dtype, 0}};

enum : u8 { x_operand, out_operand, residual_operand, weight_operand, q_operand, scales_operand };
constexpr Operand plain_operands[] = {{.name = "x", .as_arranged = true},
                                      {.name = "out", .role = Role::output, .in_place_with = 0, .as_arranged = true}};
constexpr Operand norm_operands[] = {{"x"},
                                     {.name = "out", .role = Role::output, .in_place_with = 0},
                                     {"residual", Role::updated},
                                     {"weight"},
                                     {"q", Role::output, true},
                                     {"scales", Role::output, true, true}};

/// In the order of the kernels: a partial sum for each lane, and then a butterfly over the lanes.
float sum_of_squares(std::span<const float> row, i64 vector_length) {
  std::array<float, norm_lanes> partial{};
  for (i64 c = 0; c < std::ssize(row); ++c) partial[c / vector_length % norm_lanes] += row[c] * row[c];
  for (int stride = 1; stride < norm_lanes; stride *= 2) {
    for (int lane = 0; lane < norm_lanes; lane += 2 * stride) partial[lane] += partial[lane + stride];
  }
  return partial[0];
}

class AllReduce final : public CollectiveOp {
 public:
  using CollectiveOp::CollectiveOp;

  Exchange exchange(const Problem& problem) const override {
    const DType dtype = problem.dtype(dtype_field);
    return {dtype, problem[m_field] * ceil_div(problem[n_field] * size_of(dtype), vector_bytes), problem[world_field],
            static_cast<Algorithm>(problem[algorithm_field])};
  }

  void join_group(Problem& options, int world, Algorithm algorithm) const override {
    options[world_field] = world;
    if (algorithm != Algorithm::automatic) options[algorithm_field] = static_cast<i64>(algorithm);
  }

  Problem describe(const Call& call) const override {
    const Tensor& x = call.tensors[x_operand];
    if (normalises() && x.rank() != 2) refuse("x has shape ", x.shape, "; it should be [m, n]");
    for (const int at : {out_operand, residual_operand, q_operand}) {
      const Tensor& tensor = call.tensors[at];
      if (tensor.given() && (tensor.shape != x.shape || (at != q_operand && tensor.dtype != x.dtype))) {
        refuse(operands[at].name, " is ", tensor.dtype, " of shape ", tensor.shape, "; it should match x, which is ",
               x.dtype, " of shape ", x.shape);
      }
    }
    Problem problem = call.options;
    problem[dtype_field] = as_field(x.dtype);
    problem[m_field] = normalises() ? x.shape[0] : 1;
    problem[n_field] = normalises() ? x.shape[1] : is_empty(x) ? 0 : element_count(x);
    problem.layout = Layout::dense;
    if (normalises()) {
      describe_norm(call, problem);
    } else if (!is_empty(x)) {
      for (const int at : {x_operand, out_operand}) {
        const Tensor& tensor = call.tensors[at];
        if (!is_contiguous(tensor))
          refuse(operands[at].name, " has strides ", tensor.strides, "; it should be contiguous");
      }
    }
    return problem;
  }

  void check(const Problem& problem) const override {
    const DType dtype = problem.dtype(dtype_field);
    check_dtype(*this, "x", dtype, wide_floats);
    if (problem[world_field] < 1 || problem[world_field] > max_world)
      refuse("world is ", problem[world_field], "; it should be from 1 to ", max_world);
    if (problem[algorithm_field] < 0 || problem[algorithm_field] >= std::ssize(algorithms)) {
      refuse("algorithm is ", problem[algorithm_field], "; it should be one of: ", join(algorithms));
    }
    check_config(*this, problem.config, 0);
    if (!normalises()) return;
    if (problem[weight_field] != 0) check_dtype(*this, "weight", problem.dtype(weight_field), {dtype, DType::f32});
    if (problem[q_field] != 0) check_dtype(*this, "q", problem.dtype(q_field), fp8_types);
    if (const float eps = problem.real(eps_field); !std::isfinite(eps) || eps < 0)
      refuse("eps is ", eps, "; it should be finite and not negative");
  }

  void make_canonical(Problem& plain) const override {
    if (plain[weight_field] == plain[dtype_field]) plain[weight_field] = 0;
  }

  /// One kernel serves every size, layout and world, so that a communicator can load them all beforehand.
  Variant classify(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(problem.dtype(dtype_field));
  }

  void plan(const Call& call, const Kernel& /*kernel*/, const Target& target, int max_sms, Plan& plan) const override {
    const auto& tensors = call.tensors;
    const Tensor& x = tensors[x_operand];
    const auto row_stride = [&](int at) {
      return normalises() && tensors[at].given() && x.shape[0] > 1 ? tensors[at].strides[0] : 0;
    };
    auto& params = plan.emplace<device::AllReduceParams>();
    params.x = x.data;
    params.out = tensors[out_operand].data;
    params.residual = tensors[residual_operand].data;
    params.weight = tensors[weight_operand].data;
    params.q = tensors[q_operand].data;
    params.scales = static_cast<float*>(tensors[scales_operand].data);
    params.m = normalises() ? x.shape[0] : 1;
    params.n = normalises() ? x.shape[1] : is_empty(x) ? 0 : element_count(x);
    const auto* const extra = static_cast<const CollectiveExtra*>(call.extra);
    if (extra != nullptr) {
      params.view = extra->view;
      params.nccl = extra->nccl;
      params.terms = terms_of(normalises(), x.dtype, params.m, params.n, extra->path);
      params.exchanges = extra->view.world != 0 && extra->path != Path::nccl && !is_empty(x);
    }
    if (is_empty(x)) {
      // One block has nothing to do but check that the peers' calls are empty too.
      params.m = 0;
      plan.blocks = params.view.world != 0 ? 1 : 0;
      return;
    }
    params.x_stride = row_stride(x_operand);
    params.out_stride = row_stride(out_operand);
    params.residual_stride = row_stride(residual_operand);
    params.q_stride = row_stride(q_operand);
    params.scales_stride = row_stride(scales_operand);
    params.row_vectors = ceil_div(params.n * size_of(x.dtype), vector_bytes);
    params.eps = call.options.real(eps_field);
    params.q_type = static_cast<u8>(static_cast<int>(tensors[q_operand].dtype) - RT_E4M3);
    params.wide_weight = tensors[weight_operand].dtype == DType::f32;
    u64 starts =
        address_of(params.x) | address_of(params.out) | address_of(params.residual) | address_of(params.weight);
    starts |= (params.x_stride | params.out_stride | params.residual_stride) * size_of(x.dtype);
    params.aligned = starts % vector_bytes == 0 && (address_of(params.q) | params.q_stride) % sizeof(u32) == 0;

    i64 work = params.m;
    if (!normalises() && target.is_gpu()) {
      // One multiprocessor stores only so fast, so a small payload is spread thinly over many.
      const auto vectors = static_cast<i64>(params.row_vectors);
      const i64 each = round_up(
          ceil_div(vectors, params.exchanges ? std::min(params.view.max_blocks, enough_blocks) : 1), least_workers);
      plan.block.threads = static_cast<int>(std::min<i64>(each, norm_lanes)) + spare_warps * target.wave_size;
      work = ceil_div(vectors, std::min<i64>(each, norm_lanes));
    }
    plan.blocks = target.is_gpu() ? blocks_for(work, target, max_sms) : 1;
    if (extra != nullptr && params.exchanges) {
      const i64 runs = ceil_div(params.m * static_cast<i64>(params.row_vectors), device::shard_run);
      params.shard_vectors = extra->path == Path::two_shot ? ceil_div(runs, extra->view.world) * device::shard_run : 0;
      plan.blocks = std::min<i64>(plan.blocks, extra->view.max_blocks);
      if (target.has_clusters && plan.blocks >= least_clustered_blocks) plan.block.cluster = arrival_cluster;
      plan.blocks -= plan.blocks % plan.block.cluster;
    }
    params.cluster = plan.block.cluster;
  }

  /// A communicator loads them all when it is made.
  std::vector<Problem> companions() const override {
    std::vector<Problem> problems;
    for (const Op* op : {&all_reduce_op(), &all_reduce_rmsnorm_op()}) {
      for (const DType dtype : wide_floats)
        problems.push_back(parse_problem(cat(op->name, " dtype=", dtype, " n=1"), {{op}}).closed());
    }
    return problems;
  }

  /// There is nothing to choose, so ranks cannot disagree.
  std::vector<Config> candidates(const Variant& /*variant*/, const Target& /*target*/) const override { return {{}}; }

  Instance instantiate(const Variant& variant, const Config& /*config*/, const Target& target) const override {
    const std::string entry_point = cat(name, '_', variant.as<DType>());
    Spec spec;
    spec.type("T", variant.as<DType>()).flag("norm", normalises()).flag("has_clusters", target.has_clusters);
    if (!target.is_gpu()) return {{}, entry_point, spec.instantiate("all_reduce/cpu.h", "AllReduce", entry_point)};
    const int partial_bytes = 2 * norm_lanes / target.wave_size * static_cast<int>(sizeof(float));
    return {{},
            entry_point,
            spec.instantiate("all_reduce/gpu.cuh", "AllReduce", entry_point),
            {norm_lanes + spare_warps * target.wave_size, partial_bytes}};
  }

  Call arrange(const Problem& problem) const override {
    const Tensor x = unplaced(problem.dtype(dtype_field), {problem[m_field], problem[n_field]});
    if (!normalises()) return {problem, {x, x}};
    Call call{problem,
              {x, x, x, unplaced(problem[weight_field] != 0 ? problem.dtype(weight_field) : x.dtype, {x.shape[1]})}};
    if (problem[q_field] != 0) {
      call.tensors[q_operand] = unplaced(problem.dtype(q_field), x.shape);
      call.tensors[scales_operand] = unplaced(DType::f32, {x.shape[0]});
    }
    return call;
  }

  void reference(const Call& call) const override {
    const auto* const extra = static_cast<const CollectiveExtra*>(call.extra);
    const Tensor& out = call.tensors[out_operand];
    std::vector<float> sums(element_count(out));
    for (const Tensor& x : extra != nullptr ? extra->every_x : std::span(&call.tensors[x_operand], 1)) {
      auto sum = sums.begin();
      for_each_offset(x, [&](i64 at) { *sum++ += load_float(x, at); });
    }
    const FloatFormat& format = *FloatFormat::of(out.dtype);
    for (float& sum : sums)
      sum = static_cast<float>(format.decode(format.encode(sum))) + 0.0F;  // Adding +0 clears a -0.
    if (normalises()) {
      for (i64 row = 0; row < out.shape[0]; ++row)
        reference_norm(call, row, std::span(sums).subspan(row * out.shape[1], out.shape[1]));
    } else {
      for (i64 at = 0; at < std::ssize(sums); ++at) store_number(out, at, sums[at]);
    }
  }

  std::vector<std::string> samples() const override {
    if (!normalises()) return {"dtype=bf16 m=2 n=4096 world=4", "dtype=f32 m=64 n=4096 world=4"};
    return {"dtype=bf16 m=16 n=4096 world=2", "dtype=f16 m=16 n=7168 world=4 weight=f32 q=e4m3",
            "dtype=f32 m=3 n=1001 world=3 q=e5m2fnuz"};
  }

 private:
  bool normalises() const { return operands.size() > 2; }

  void describe_norm(const Call& call, Problem& problem) const {
    const auto& [weight, q, scales] =
        std::tie(call.tensors[weight_operand], call.tensors[q_operand], call.tensors[scales_operand]);
    const i64 m = problem[m_field];
    if (weight.shape != Dims{problem[n_field]})
      refuse("weight has shape ", weight.shape, "; it should be [", problem[n_field], ']');
    if (q.given() != scales.given()) refuse("q and scales go together; give both or neither");
    if (scales.given() && (scales.dtype != DType::f32 || (scales.shape != Dims{m} && scales.shape != Dims{m, 1}))) {
      refuse("scales is ", scales.dtype, " of shape ", scales.shape, "; it should be f32 of shape ", Dims{m}, " or ",
             Dims{m, 1});
    }
    problem[weight_field] = as_field(weight.dtype);
    problem[q_field] = as_field(q.dtype);
  }

  static void reference_norm(const Call& call, i64 row, std::span<float> values) {
    const auto& [out, residual, q] =
        std::tie(call.tensors[out_operand], call.tensors[residual_operand], call.tensors[q_operand]);
    const auto round_into = [&](const Tensor& tensor, i64 c, float value) {
      store_number(tensor, row * tensor.strides[0] + c, value);
      values[c] = load_float(tensor, row * tensor.strides[0] + c);
    };
    const i64 n = std::ssize(values);
    for (i64 c = 0; c < n; ++c)
      round_into(residual, c, values[c] + load_float(residual, row * residual.strides[0] + c));
    const float mean = sum_of_squares(values, vector_bytes / size_of(out.dtype)) / static_cast<float>(n);
    const float inverse = 1 / std::sqrt(mean + call.options.real(eps_field));
    for (i64 c = 0; c < n; ++c) round_into(out, c, values[c] * inverse * load_float(call.tensors[weight_operand], c));
    if (!q.given()) return;
    const Tensor& scales = call.tensors[scales_operand];
    const ReferenceFormat format{q.dtype};
    store_number(scales, row * scales.strides[0], format.scale_group(values));
    for (i64 c = 0; c < n; ++c) format.store(q, row * q.strides[0], c, values[c]);
  }
};

}  // namespace

const Op& all_reduce_op() {
  static const auto& op = *new AllReduce({.name = "all_reduce",
                                          .fields = std::span(problem_fields).first(eps_field),
                                          .operands = plain_operands,
                                          .call = "communicator, x, out",
                                          .is_collective = true});
  return op;
}

const Op& all_reduce_rmsnorm_op() {
  static const auto& op = *new AllReduce({.name = "all_reduce_rmsnorm",
                                          .fields = problem_fields,
                                          .operands = norm_operands,
                                          .call = "communicator, x, residual, weight, out, *, eps, q, scales",
                                          .is_collective = true});
  return op;
}

}  // namespace rtk

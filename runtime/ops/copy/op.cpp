// copy and reduce_into.
#include <cmath>

#include "core/extent.h"
#include "ops/copy/axes.h"
#include "ops/copy/kernels.h"
#include "ops/copy/plans.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"

namespace rtk {
namespace {

using device::Combine;
using Kind = Field::Kind;
using Movement = CopyVariant::Movement;

constexpr int max_rank = CopyAxes::max_rank;

// Three whole Vectors at any alignment. In a shorter row, most bytes would be loose.
constexpr int least_ragged_bytes = 64;

// A problem's sizes are those of its merged axes: the innermost, the next, and the product of the rest. If the
// source is contiguous along another axis than the destination's innermost, that one is left out of them, and is k.
// The rest are then the batch, or if they do not merge, the longest is m and the product of the others the batch.
enum : u8 { dtype_field, batch_field, m_field, n_field, k_field, op_field };
constexpr Field problem_fields[] = {{"dtype", Kind::dtype}, {"batch", Kind::size, 1},
                                    {"m", Kind::size, 1},   {"n", Kind::size},
                                    {"k", Kind::size, 1},   {"op", Kind::choice, Field::unset, reduction_names}};

constexpr Operand source{.name = "src", .any_strides = true};
constexpr Operand copy_operands[] = {source, {.name = "dst", .role = Operand::Role::output, .any_strides = true}};
constexpr Operand reduce_operands[] = {source, {.name = "dst", .role = Operand::Role::updated, .any_strides = true}};

/// The source is a contiguous tensor with both its pairs of axes swapped, so that none of them merge.
Call arrange_transposed(const Problem& problem) {
  const Dims shape{problem[batch_field], problem[m_field], problem[k_field], problem[n_field]};
  const Tensor dst = unplaced(problem.dtype(dtype_field), shape);
  Tensor src = dst;
  const auto swapped = [](const Dims& dims) { return Dims{dims[1], dims[0], dims[3], dims[2]}; };
  src.strides = swapped(rt::contiguous_strides(swapped(shape)));
  return {problem, {src, dst}};
}

double reduced(Combine how, double old, double value) {
  if (how == Combine::add) return old + value;
  if (old == value) return std::signbit(old) == (how == Combine::min) ? old : value;
  return how == Combine::min ? std::fmin(old, value) : std::fmax(old, value);
}

class Copy final : public Op {
 public:
  using Op::Op;

  Problem describe(const Call& call) const override {
    const Tensor& src = call.tensors[0];
    const Tensor& dst = call.tensors[1];
    if (src.rank() > max_rank) refuse("src has shape ", src.shape, "; it should have at most ", max_rank, " axes");
    if (dst.shape != src.shape || dst.dtype != src.dtype) {
      refuse("dst is ", dst.dtype, " of shape ", dst.shape, "; it should be ", src.dtype, " of shape ", src.shape,
             ", as src is");
    }
    Problem problem = call.options;
    problem[dtype_field] = as_field(src.dtype);
    if (is_empty(src)) return problem;
    const CopyAxes axes(call);
    problem[n_field] = axes.along[0].size;
    if (axes.are_transposed() && may_transpose(problem)) {
      const Call turned = axes.as_transpose(transpose(), call);
      const TransposeShape inner = matrix_shape(turned.tensors[0]);
      const i64 outer = element_count(src) / (inner.batches * inner.m * inner.n);
      problem[k_field] = inner.n;
      problem[m_field] = outer > 1 ? inner.batches : 1;
      problem[batch_field] = outer > 1 ? outer : inner.batches;
      problem.layout = transpose_layout(turned);
      return problem;
    }
    problem[k_field] = 1;
    problem[m_field] = axes.along[1].size;
    problem[batch_field] = axes.along[2].size * axes.along[3].size * axes.along[4].size;
    problem.layout = axes.layout(call);
    return problem;
  }

  void check(const Problem& problem) const override {
    if (!moves_bytes) {
      check_dtype(*this, "dtype", problem.dtype(dtype_field), {DType::f16, DType::bf16, DType::f32, DType::i32});
      if (problem[op_field] < 0 || problem[op_field] >= std::ssize(reduction_names))
        refuse("op is ", problem[op_field], "; it should be add, min or max");
    }
    check_config(*this, problem.config, 0);
  }

  Variant classify(const Problem& problem, const Target& target) const override {
    const DType dtype = problem.dtype(dtype_field);
    const i64 row_bytes = problem[n_field] * size_of(dtype);
    CopyVariant variant{moves_bytes ? bytes_type(size_of(dtype)) : dtype, static_cast<int>(combine_of(problem)),
                        Movement::strided};
    const bool has_two_sides = problem[n_field] > 1 && problem[k_field] > 1;
    if (has_two_sides && problem.layout != Layout::strided && may_transpose(problem)) {
      variant.path = Movement::transposed;
      const TransposeShape shape{problem[batch_field] * problem[m_field], problem[n_field], problem[k_field]};
      // Neither the aligned kernels, one of which is TMA's, nor the tiny problem's take outer axes.
      const bool has_outer_axes = problem[batch_field] > 1 && problem[m_field] > 1;
      const Layout layout = has_outer_axes ? Layout::unaligned : problem.layout.value_or(Layout::dense);
      variant.transpose = classify_transpose(dtype, !moves_bytes, shape, layout, target);
      if (has_outer_axes && variant.transpose.path == TransposeVariant::Path::ragged) {
        variant.transpose.tiny = false;
        variant.transpose.has_outer_axes = true;
      }
    }
    if (!target.is_gpu() || problem.layout == Layout::strided || problem[k_field] > 1) return Variant::of(variant);
    if (problem.layout == Layout::dense && row_bytes % vector_bytes == 0 &&
        (moves_bytes || problem[n_field] <= INT32_MAX)) {
      variant.path = Movement::aligned;
    } else if (row_bytes >= least_ragged_bytes) {
      variant.path = Movement::ragged;
    }
    return Variant::of(variant);
  }

  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override {
    auto own = variant.as<CopyVariant>();
    const std::optional<TransposeVariant> sized = sized_transpose(own.transpose, problem[n_field], problem[k_field]);
    if (!sized) return {};
    own.transpose = *sized;
    return Variant::of(own);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const CopyAxes axes(call);
    const auto variant = kernel.variant.as<CopyVariant>();
    if (variant.path == Movement::transposed) {
      const Kernel turning{Variant::of(variant.transpose), kernel.config, kernel.block, kernel.function};
      return transpose().plan(axes.as_transpose(transpose(), call), turning, target, max_sms, plan);
    }
    const int size = size_of(call.tensors[0].dtype);
    const CopyBlock block = CopyBlock::of(kernel.config);
    if (block.tma) {
      const i64 tiles = plan_tiles(call, axes, moves_bytes, i64{block.elements} * size, plan);
      plan.blocks = blocks_for(tiles, target, max_sms);
      if (plan.blocks == tiles) plan.block.shared_bytes = ring_barrier_bytes + block.elements * size;
      return;
    }
    if (!target.is_gpu()) {
      plan.blocks = blocks_for(plan_tasks(call, axes, block.elements, plan), target, max_sms);
      return;
    }
    const int threads = kernel.block.threads, per_thread = block.elements / variant.unit_length() / threads;
    const i64 busy_threads = variant.path == Movement::strided  ? plan_elements(call, axes, per_thread, plan)
                             : variant.path == Movement::ragged ? plan_ragged_rows(call, axes, per_thread, plan)
                                                                : plan_vectors(call, axes, per_thread, plan);
    plan.blocks = blocks_for(ceil_div(busy_threads, threads), target, max_sms);
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field == batch_field || field == m_field) {
      std::vector<i64> counts = transpose_batches();
      counts.push_back(2);  // The least that makes an outer axis.
      return counts;
    }
    const DType dtype = problem.dtype(dtype_field);
    const int size = size_of(dtype);
    // The limit of 1 is where a row becomes a matrix.
    std::vector<i64> sizes = sizes_across({{1, (least_ragged_bytes - 1) / size}, {vector_bytes / size}});
    const i64 other_side = problem[field == n_field ? k_field : n_field];
    std::ranges::copy(transpose_sides(dtype, problem[batch_field] * problem[m_field], other_side),
                      std::back_inserter(sizes));
    return sizes;
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return copy_candidates(variant.as<CopyVariant>(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return instantiate_copy(name, variant.as<CopyVariant>(), config, target);
  }

  /// Contiguous tensors would have but one axis, so the source has gaps after its rows and its matrices.
  Call arrange(const Problem& problem) const override {
    if (problem[k_field] != 1) return arrange_transposed(problem);
    const Tensor dst = unplaced(problem.dtype(dtype_field), {problem[batch_field], problem[m_field], problem[n_field]});
    Tensor src = dst;
    constexpr i64 gap = 128;
    src.strides = rt::contiguous_strides({dst.shape[0], std::min(dst.shape[1], INT64_MAX - 1) + 1,
                                          std::min(dst.shape[2], INT64_MAX - gap) + gap / size_of(dst.dtype)});
    if (dst.shape[1] == 1) src.strides[0] = src.strides[1];
    return {problem, {src, dst}};
  }

  void reference(const Call& call) const override {
    const Tensor& src = call.tensors[0];
    const Tensor& dst = call.tensors[1];
    const Combine how = combine_of(call.options);
    std::vector<i64> sources;
    for_each_offset(src, [&](i64 from) { sources.push_back(from); });
    auto next = sources.begin();
    for_each_offset(dst, [&](i64 to) {
      const i64 from = *next++;
      if (how == Combine::assign) return store_bits(dst, to, load_bits(src, from));
      if (src.dtype != DType::i32)
        return store_number(dst, to, reduced(how, load_number(dst, to), load_number(src, from)));
      const double exact = reduced(how, static_cast<int>(load_bits(dst, to)), static_cast<int>(load_bits(src, from)));
      store_bits(dst, to, static_cast<i64>(exact));
    });
  }

  std::vector<std::string> samples() const override {
    if (moves_bytes)
      return {"dtype=bf16 m=8192 n=8192", "dtype=u8 batch=64 m=1024 n=1001", "dtype=bf16 batch=64 n=256 k=3136"};
    return {"dtype=bf16 m=8192 n=4096 op=add", "dtype=f16 m=8192 n=4096 op=min", "dtype=f32 m=4096 n=4096 op=max",
            "dtype=i32 n=16777216 op=add"};
  }

 private:
  /// The op whose kernels serve tensors that are contiguous along different axes.
  const Op& transpose() const { return moves_bytes ? transpose_copy_op() : transpose_add_op(); }

  bool may_transpose(const Problem& problem) const {
    return moves_bytes || (combine_of(problem) == Combine::add && problem.dtype(dtype_field) != DType::i32);
  }

  Combine combine_of(const Problem& problem) const {
    return moves_bytes ? Combine::assign : static_cast<Combine>(problem[op_field] + 1);
  }
};

}  // namespace

const Op& copy_op() {
  static const auto& op =
      *new Copy({"copy", 1, std::span(problem_fields).first(op_field), copy_operands, "src, dst", true});
  return op;
}

const Op& reduce_into_op() {
  static const auto& op = *new Copy({"reduce_into", 1, problem_fields, reduce_operands, "src, dst, op"});
  return op;
}

}  // namespace rtk

// transpose_copy and transpose_add.
#include <utility>

#include "core/extent.h"
#include "ops/common.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"
#include "ops/transpose/kernels.h"
#include "ops/transpose/thin.h"
#include "transpose/params.h"

namespace rtk {
namespace {

using Kind = Field::Kind;
using Role = Operand::Role;
using device::TransposeParams;
using device::TransposeStrides;

enum : u8 { dtype_field, batch_field, m_field, n_field };
constexpr Field problem_fields[] = {
    {"dtype", Kind::dtype}, {"batch", Kind::size, 1}, Field::tokens("m"), {"n", Kind::size}};

constexpr Operand source{.name = "src", .any_strides = true};
constexpr Operand copy_operands[] = {source, {.name = "dst", .role = Role::output, .any_strides = true}};
constexpr Operand add_operands[] = {source, {.name = "dst", .role = Role::updated, .any_strides = true}};

/// A call's two tensors in the source's axes.
struct Matrices {
  TransposeShape shape;
  TransposeStrides src;
  TransposeStrides dst;

  explicit Matrices(const Call& call)
      : shape(matrix_shape(call.tensors[0])),
        src(matrix_strides(call.tensors[0])),
        dst(transposed(matrix_strides(call.tensors[1]))) {
    // Two column-major matrices make the usual transpose, with the axes named the other way round.
    if (src.row == 1 && dst.col == 1) {
      std::swap(shape.m, shape.n);
      src = transposed(src);
      dst = transposed(dst);
    }
    if (shape.n == 1) src.col = 1;
    if (shape.m == 1) dst.row = 1;
  }

  void describe(const Call& call, const Plan& plan, TransposeParams& params) const {
    params.src = call.tensors[0].data;
    params.dst = call.tensors[1].data;
    params.batches = shape.batches;
    params.m = shape.m;
    params.n = shape.n;
    params.src_strides = src;
    params.dst_strides = dst;
    params.starts_next_early = plan.starts_next_early();
    // Only a call from `copy` or `reduce_into` has more than three axes.
    const Tensor& from = call.tensors[0];
    for (int axis = from.rank() - 4; axis >= 0; --axis)
      params.outer[params.outer_rank++] = {from.shape[axis], from.strides[axis], call.tensors[1].strides[axis]};
  }

  Layout layout(const Call& call) const {
    if (src.col != 1 || dst.row != 1) return Layout::strided;
    const int size = size_of(call.tensors[0].dtype);
    const auto is_dense = [&](const Tensor& tensor, i64 batch_stride, i64 row_stride, i64 rows, i64 cols) {
      const bool contiguous = (rows == 1 || row_stride == cols) && (shape.batches == 1 || batch_stride == rows * cols);
      const u64 steps = (batch_stride | row_stride) * size;
      return address_of(tensor.data) % vector_bytes == 0 && (contiguous || steps % vector_bytes == 0) &&
             steps < DescriptorFields::stride_limit;
    };
    const bool dense = is_dense(call.tensors[0], src.batch, src.row, shape.m, shape.n) &&
                       is_dense(call.tensors[1], dst.batch, dst.col, shape.n, shape.m);
    return dense ? Layout::dense : Layout::unaligned;
  }
};

/// Shapes the strided kernel's tile: as square as the matrix allows, and no larger than it.
i64 reshape_tile(const Tiling& tiling, TransposeParams& params) {
  const int log_area = ceil_log2(tiling.elements());
  const int log_rows = std::min(ceil_log2(params.m), std::max(log_area / 2, log_area - ceil_log2(params.n)));
  const int log_cols = std::min(ceil_log2(params.n), log_area - log_rows);
  params.log_rows = log_rows;
  params.log_cols = log_cols;
  return i64{1} << (log_area - log_rows - log_cols);
}

/// Neighbouring tiles share lines of a source whose rows do not begin on them. In so tall a matrix, those lines leave
/// Hopper's L2 before the next column of tiles wants them: bf16 394759 x 170 runs at 0.72 of a copy, and 0.84 across
/// first. Any other matrix loses about 0.03 that way.
bool goes_across_first(const TransposeParams& params, int size) {
  constexpr i64 rows_in_cache = 48 << 10;
  return params.m > rows_in_cache && (address_of(params.src) | params.src_strides.row * size) % line_bytes != 0;
}

/// Keeps blocks off a multiprocessor that has enough tiles in flight, by asking for more shared memory than they use.
/// It asks for no more than all the kernel's buffers, so a kernel with one buffer is not limited.
void limit_bytes_in_flight(const Kernel& kernel, const Target& target, Plan& plan) {
  if (target.enough_bytes_in_flight == 0) return;
  const int blocks = std::max(target.enough_bytes_in_flight / plan.block.shared_bytes, 1);
  plan.block.shared_bytes =
      std::min(std::max(plan.block.shared_bytes, target.shared_bytes / (blocks + 1)), kernel.block.shared_bytes);
}

/// Returns the number of tiles.
i64 plan_tma(const Call& call, const Matrices& matrices, const Tiling& tiling, bool accumulate, Plan& plan) {
  const auto [batches, m, n] = matrices.shape;
  const DType dtype = call.tensors[0].dtype;
  auto& params = plan.emplace<device::TmaTransposeParams>();
  describe_transpose_maps(
      {call.tensors[0].data, dtype, {batches, m, n}, {matrices.src.batch, matrices.src.row, 1}, Device{}},
      {call.tensors[1].data, dtype, {batches, n, m}, {matrices.dst.batch, matrices.dst.col, 1}, Device{}}, tiling,
      accumulate, plan, params.src, params.dst);
  return set_tiles(params.grid, batches, ceil_div(m, tiling.rows), ceil_div(n, tiling.cols));
}

class Transpose final : public Op {
 public:
  explicit Transpose(const Signature& signature) : Op(signature) {}

  Problem describe(const Call& call) const override {
    const Tensor& src = call.tensors[0];
    const Tensor& dst = call.tensors[1];
    check_matrices(*this, src);
    const Matrices matrices(call);
    check_transposed(*this, "dst", dst, src);
    if (dst.dtype != src.dtype) refuse("dst is ", dst.dtype, "; it should be ", src.dtype, ", as src is");

    Problem problem = call.options;
    problem[dtype_field] = as_field(src.dtype);
    problem[batch_field] = matrices.shape.batches;
    problem[m_field] = matrices.shape.m;
    problem[n_field] = matrices.shape.n;
    problem.layout = is_empty(src) ? Layout::dense : matrices.layout(call);
    return problem;
  }

  void check(const Problem& problem) const override {
    const DType dtype = problem.dtype(dtype_field);
    if (accumulates()) check_dtype(*this, "dtype", dtype, {DType::f16, DType::bf16, DType::f32, DType::f64});
    check_config(*this, problem.config, size_of(dtype));
  }

  Variant classify(const Problem& problem, const Target& target) const override {
    const TransposeShape shape{problem[batch_field], problem[m_field], problem[n_field]};
    return Variant::of(classify_transpose(problem.dtype(dtype_field), accumulates(), shape,
                                          problem.layout.value_or(Layout::dense), target));
  }

  std::optional<Variant> sized(const Variant& variant, const Problem& problem) const override {
    const auto own = sized_transpose(variant.as<TransposeVariant>(), problem[m_field], problem[n_field]);
    return own ? std::optional(Variant::of(*own)) : std::nullopt;
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const Matrices matrices(call);
    const Tiling tiling = Tiling::of(kernel.config);
    const TransposeKernel which = transpose_kernel(kernel.variant.as<TransposeVariant>(), tiling, target);
    if (which == TransposeKernel::tma) {
      plan.blocks = blocks_for(plan_tma(call, matrices, tiling, accumulates(), plan), target, max_sms);
      return;
    }
    const int size = size_of(call.tensors[0].dtype);
    if (which == TransposeKernel::thin) {
      auto& params = plan.emplace<device::ThinParams>();
      matrices.describe(call, plan, params);
      params.src_span = span_bytes(call.tensors[0]) / size;
      const int tile_bytes = plan_thin_tiles(tiling, size, target, params);
      plan.blocks = blocks_for(static_cast<i64>(params.tiles), target, max_sms);
      if (std::cmp_equal(plan.blocks, params.tiles)) plan.block.shared_bytes = tile_bytes;
      return;
    }
    auto& params = plan.emplace<TransposeParams>();
    matrices.describe(call, plan, params);
    params.log_rows = ceil_log2(tiling.rows);
    params.log_cols = ceil_log2(tiling.cols);

    i64 rows = params.m;
    i64 batches = params.batches;
    if (which == TransposeKernel::strided) {
      batches = ceil_div(batches, reshape_tile(tiling, params));
    } else if (which == TransposeKernel::ragged) {
      params.src_span = span_bytes(call.tensors[0]) / size;
      rows = ragged_rows(params, size, device::ragged_grain_bytes(tiling.rows, tiling.cols, size, accumulates()));
    }
    params.across_first = target.is_gpu() && goes_across_first(params, size);
    const i64 down = ((rows - 1) >> params.log_rows) + 1;
    const i64 across = ((params.n - 1) >> params.log_cols) + 1;
    plan_pipeline(set_tiles(params, batches, down, across), kernel, target, max_sms, plan);
    if (which == TransposeKernel::aligned && !accumulates()) limit_bytes_in_flight(kernel, target, plan);
  }

  Variant general(const Problem& problem, const Target& target) const override {
    return Variant::of(
        classify_transpose(problem.dtype(dtype_field), accumulates(), {1, 1, 1}, Layout::strided, target));
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field == batch_field) return transpose_batches();
    return transpose_sides(problem.dtype(dtype_field), problem[batch_field],
                           problem[field == m_field ? n_field : m_field]);
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return transpose_candidates(variant.as<TransposeVariant>(), accumulates(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return instantiate_transpose(name, variant.as<TransposeVariant>(), accumulates(), config, target);
  }

  Call arrange(const Problem& problem) const override {
    const DType dtype = problem.dtype(dtype_field);
    const Dims shape = TransposeShape{problem[batch_field], problem[m_field], problem[n_field]}.dims();
    return {problem, {unplaced(dtype, shape), unplaced(dtype, transposed(shape))}};
  }

  void reference(const Call& call) const override {
    const Tensor& src = call.tensors[0];
    const Tensor& dst = call.tensors[1];
    for_each_element(matrix_shape(src), [&](i64 b, i64 i, i64 j) {
      const i64 from = offset_of(src, b, i, j);
      const i64 to = offset_of(dst, b, j, i);
      if (accumulates()) {
        store_number(dst, to, load_number(dst, to) + load_number(src, from));
      } else {
        store_bits(dst, to, load_bits(src, from));
      }
    });
  }

  std::vector<std::string> samples() const override {
    if (accumulates()) {
      return {"dtype=bf16 m=50304 n=768", "dtype=f16 m=50257 n=768", "dtype=f32 m=4096 n=4096",
              "dtype=f64 batch=8 m=1000 n=1001", "dtype=bf16 m=1048576 n=33"};
    }
    return {"dtype=bf16 m=50304 n=768", "dtype=e4m3 m=8191 n=8193", "dtype=f32 batch=32 m=2048 n=128",
            "dtype=i64 m=1048576 n=4",  "dtype=u8 m=1048576 n=24",  "dtype=bf16 batch=8192 m=49 n=96"};
  }

 private:
  bool accumulates() const { return !moves_bytes; }
};

}  // namespace

Layout transpose_layout(const Call& call) { return Matrices(call).layout(call); }

const Op& transpose_copy_op() {
  static const auto& op = *new Transpose({"transpose_copy", 1, problem_fields, copy_operands, "src, dst", true});
  return op;
}

const Op& transpose_add_op() {
  static const auto& op = *new Transpose({"transpose_add", 1, problem_fields, add_operands, "src, dst"});
  return op;
}

}  // namespace rtk

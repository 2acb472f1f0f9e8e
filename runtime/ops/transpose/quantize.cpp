// transpose_quantize.
#include <cmath>

#include "core/extent.h"
#include "core/source.h"
#include "ops/common.h"
#include "ops/ops.h"
#include "ops/reference/floats.h"
#include "ops/reference/math.h"
#include "ops/transpose/axes.h"
#include "ops/transpose/thin.h"

namespace rtk {
namespace {

using Kind = Field::Kind;
using Role = Operand::Role;

enum : u8 { dtype_field, out_field, batch_field, m_field, n_field, q_field, q_t_field, amax_field, per_matrix_field };
constexpr Field problem_fields[] = {{"dtype", Kind::dtype},
                                    {"out", Kind::dtype, as_field(DType::e4m3)},
                                    {"batch", Kind::size, 1},
                                    Field::tokens("m"),
                                    {"n", Kind::size},
                                    {"q", Kind::flag, 1},
                                    {"q_t", Kind::flag, 1},
                                    {"amax", Kind::flag, 1},
                                    {"per_matrix", Kind::flag, 0}};

enum : u8 { src_operand, q_operand, q_t_operand, inv_scale_operand, amax_operand };
constexpr Operand op_operands[] = {{.name = "src", .any_strides = true},
                                   {.name = "q", .role = Role::output, .optional = true, .any_strides = true},
                                   {.name = "q_t", .role = Role::output, .optional = true, .any_strides = true},
                                   {.name = "inv_scale", .optional = true, .any_strides = true},
                                   {.name = "amax", .role = Role::updated, .optional = true, .any_strides = true}};

constexpr int cpu_tile_bytes = 64 << 10;

// A side below these leaves much of a square tile empty. Where rows are aligned, that matters only with many elements.
constexpr i64 filling_side = 128;
constexpr i64 filling_ragged_row = 64;
constexpr i64 filling_shifted_row = 192;
constexpr i64 few_elements = 1 << 20;

// Tiles that share a sector of q_t should run close together in time, or memory gets it in two parts. Below this
// height, going down the matrix first sees to that: 528 x 65536 runs at 0.82 of a copy, and 0.61 across first.
constexpr i64 tall_side = 1280;

// Matrices with more elements fill the GPU with wide tiles too.
constexpr i64 many_elements = 1 << 23;

/// How a GPU moves the bytes.
enum class Access : int {
  strided,  // Singly.
  aligned,  // As Vectors, which every row is made of.
  ragged,   // As Vectors, though the rows of q_t are not aligned.
  shifted,  // As Vectors, though no row need be aligned.
  thin,     // As Vectors that run on from one short row into the next.
};
constexpr std::string_view access_suffixes[] = {"", "_aligned", "_ragged", "_shifted", "_thin"};

bool has_halo(Access access) { return access == Access::ragged || access == Access::shifted; }

struct Traits {
  DType in;
  DType out;
  Access access;
  int width = 0;  // Of the default tile, where rows are not aligned.
};

Access access_of(const Problem& problem, const Target& target) {
  if (!target.is_gpu() || problem.layout == Layout::strided) return Access::strided;
  const i64 m = problem[m_field], n = problem[n_field];
  const bool source_is_aligned = problem.layout == Layout::dense && n % vector_bytes == 0;
  // In a tall matrix, the aligned kernel would write half sectors of q_t far apart in time. The ragged one does not.
  const i64 column_multiple = m < tall_side || n < filling_side ? vector_bytes : device::sector_bytes;
  if (source_is_aligned && (problem[q_t_field] == 0 || m % column_multiple == 0))
    return std::min(m, n) < filling_side && problem[batch_field] * m * n > few_elements ? Access::thin
                                                                                        : Access::aligned;
  if (m < filling_side || n < (source_is_aligned ? filling_ragged_row : filling_shifted_row)) return Access::thin;
  return source_is_aligned ? Access::ragged : Access::shifted;
}

/// A wider tile has fewer ends of rows. 256 columns gain 16-bit input 0.04 to 0.2 of a copy, and cost f32 a little.
int width_of(const Problem& problem, Access access) {
  const i64 m = problem[m_field], n = problem[n_field];
  const int widest = access != Access::ragged && size_of(problem.dtype(dtype_field)) == 2 ? 256 : 128;
  if (access == Access::thin) return std::min(m, n) >= filling_ragged_row ? widest : 128;
  if (!has_halo(access)) return 0;
  return problem[batch_field] * m * n > many_elements ? widest : 64;
}

/// From one matrix's inv_scale or amax to the next one's.
i64 matrix_step(const Tensor& numbers) { return numbers.rank() > 0 && numbers.shape[0] > 1 ? numbers.strides[0] : 0; }

/// Across first, q is written in long runs. A low, wide matrix gains more from the sectors of q_t that its tiles share.
bool goes_across_first(const device::TransposeQuantizeParams& params) {
  const bool is_low = params.m < tall_side && params.m <= params.n;
  return params.q != nullptr && (params.dst == nullptr || !is_low);
}

bool lies_alike(const device::TransposeQuantizeParams& params, int size) {
  const u64 differences = (address_of(params.src) / size - address_of(params.q)) |
                          (params.src_strides.batch - params.q_strides.batch) |
                          (params.src_strides.row - params.q_strides.row);
  return differences % (vector_bytes / size) == 0;
}

class TransposeQuantize final : public Op {
 public:
  TransposeQuantize() : Op({"transpose_quantize", 1, problem_fields, op_operands, "src, q, q_t, *, inv_scale, amax"}) {}

  Problem describe(const Call& call) const override {
    const auto& [src, q, q_t] = std::tie(call.tensors[src_operand], call.tensors[q_operand], call.tensors[q_t_operand]);
    check_matrices(*this, src);
    const TransposeShape shape = matrix_shape(src);
    if (q.given() && q.shape != src.shape) refuse("q has shape ", q.shape, "; it should be ", src.shape, ", as src is");
    if (q_t.given()) check_transposed(*this, "q_t", q_t, src);
    if (q.given() && q_t.given() && q.dtype != q_t.dtype)
      refuse("q_t is ", q_t.dtype, "; it should be ", q.dtype, ", as q is");
    const bool per_matrix[] = {is_per_matrix(call, inv_scale_operand), is_per_matrix(call, amax_operand)};
    return {this,
            {as_field(src.dtype), as_field(q.given() ? q.dtype : q_t.dtype), shape.batches, shape.m, shape.n,
             q.given() ? 1 : 0, q_t.given() ? 1 : 0, call.tensors[amax_operand].given() ? 1 : 0,
             per_matrix[0] || per_matrix[1] ? 1 : 0},
            std::max({layout_of(src), layout_of(q), layout_of(q_t)}),
            call.options.config};
  }

  void check(const Problem& problem) const override {
    if (problem[q_field] == 0 && problem[q_t_field] == 0) refuse("q and q_t are both left out; at least one is needed");
    check_dtype(*this, "src", problem.dtype(dtype_field), wide_floats);
    check_dtype(*this, problem[q_field] != 0 ? "q" : "q_t", problem.dtype(out_field), fp8_types);
    check_config(*this, problem.config, 1);
  }

  Variant classify(const Problem& problem, const Target& target) const override {
    const Access access = access_of(problem, target);
    return Variant::of(Traits{problem.dtype(dtype_field), problem.dtype(out_field), access, width_of(problem, access)});
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const Tiling tiling = Tiling::of(kernel.config);
    const Access access = kernel.variant.as<Traits>().access;
    if (access == Access::thin) {
      auto& params = plan.emplace<device::ThinQuantizeParams>();
      pass_tensors(call, plan, params, params);
      const bool q_has_same_gaps = params.q == nullptr || (params.q_strides.batch == params.src_strides.batch &&
                                                           params.q_strides.row == params.src_strides.row);
      plan.block.shared_bytes =
          plan_thin_tiles(tiling, 1, target, params,
                          {.several_matrices = params.inv_scale_stride == 0 && params.amax_stride == 0,
                           .joined_lines = q_has_same_gaps});
      params.src_runs.log_lanes = std::max(params.src_runs.log_lanes, 1U);  // A lane for each end of a run.
      plan.blocks = blocks_for(static_cast<i64>(params.tiles), target, max_sms);
      return;
    }
    auto& params = plan.emplace<device::TransposeQuantizeParams>();
    pass_tensors(call, plan, params, params);
    const i64 down = ceil_div(params.m, tiling.rows), across = ceil_div(params.n, tiling.cols);
    params.across_first = target.is_gpu() && goes_across_first(params);
    params.q_lies_alike = lies_alike(params, size_of(call.tensors[src_operand].dtype));
    plan.blocks = blocks_for(set_tiles(params, params.batches, down, across), target, max_sms);
  }

  Variant general(const Problem& problem, const Target& /*target*/) const override {
    return Variant::of(Traits{problem.dtype(dtype_field), problem.dtype(out_field), Access::strided});
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field == batch_field) return {1, few_elements + 1};
    SizeClasses classes{.limits = {filling_ragged_row - 1, filling_side - 1, filling_shifted_row - 1, tall_side - 1},
                        .multiples = {vector_bytes, device::sector_bytes}};
    if (const i64 other_side = problem[field == m_field ? n_field : m_field]; other_side > 0) {
      for (const i64 elements : {few_elements, many_elements})
        classes.limits.push_back(elements / std::max<i64>(problem[batch_field], 1) / other_side);
    }
    return sizes_across(classes);
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    if (!target.is_gpu()) return {{128, 256}, {256, 128}};
    const int warps = 256 / target.wave_size;
    const auto traits = variant.as<Traits>();
    if (traits.access == Access::strided) return {{64, 64, warps, 1}};
    if (traits.access == Access::aligned) return {{64, 128, warps, 1}, {128, 128, warps, 1}};
    // A halo is up to 32 rows that are read twice, so these tiles are taller. Of a thin one, only the area counts.
    const int other_width = traits.width != 128 ? 128 : traits.access == Access::ragged ? 64 : 256;
    return {{128, traits.width, warps, 1}, {128, other_width, warps, 1}};
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    const auto traits = variant.as<Traits>();
    const bool is_ragged = has_halo(traits.access), is_thin = traits.access == Access::thin;
    const auto bytes = [&](const Tiling& tile) {
      if (is_thin) return device::thin_tile_bytes(tile.rows, tile.cols, 1);
      if (is_ragged) return device::ragged_tile_bytes(tile.rows, tile.cols, 1, false);
      return (tile.rows + (target.is_gpu() ? 0 : 64)) * tile.cols;
    };
    Tiling tiling = Tiling::wanted(config, target, false);
    if (is_thin) fit_thin_area(tiling, 1);
    const int least_side = is_thin ? 1 : is_ragged ? device::sector_bytes : vector_bytes;
    tiling.fit(least_side, target.is_gpu() ? target.shared_bytes : cpu_tile_bytes, bytes);
    tiling.buffers = std::min(tiling.buffers, 1);
    const std::string entry_point = cat(name, '_', traits.in, '_', traits.out,
                                        access_suffixes[static_cast<int>(traits.access)], name_suffix(tiling.config()));
    Spec spec;
    spec.type("In", traits.in).type("Out", traits.out).type("T", "u8").flag("accumulate", false);
    spec.constant("block_m", tiling.rows).constant("block_n", tiling.cols);
    if (!target.is_gpu()) {
      return {
          tiling.config(), entry_point,
          spec.flag("streaming", false).instantiate("transpose/quantize_cpu.h", "CpuTransposeQuantize", entry_point)};
    }
    spec.constant("num_warps", tiling.warps).flag("vectors", traits.access != Access::strided);
    spec.flag("shifted", traits.access == Access::shifted);
    return {tiling.config(),
            entry_point,
            is_thin     ? spec.instantiate("transpose/thin_quantize.cuh", "ThinTransposeQuantize", entry_point)
            : is_ragged ? spec.instantiate("transpose/ragged_quantize.cuh", "RaggedTransposeQuantize", entry_point)
                        : spec.instantiate("transpose/quantize.cuh", "TransposeQuantize", entry_point),
            {tiling.threads(target), bytes(tiling)}};
  }

  Call arrange(const Problem& problem) const override {
    const TransposeShape shape{problem[batch_field], problem[m_field], problem[n_field]};
    const auto when = [&](int field, const Tensor& tensor) { return problem[field] != 0 ? tensor : Tensor{}; };
    const Tensor number = unplaced(DType::f32, {problem[per_matrix_field] != 0 ? shape.batches : 1});
    return {problem,
            {unplaced(problem.dtype(dtype_field), shape.dims()),
             when(q_field, unplaced(problem.dtype(out_field), shape.dims())),
             when(q_t_field, unplaced(problem.dtype(out_field), transposed(shape.dims()))), number,
             when(amax_field, number)}};
  }

  void reference(const Call& call) const override {
    const auto& [src, q, q_t] = std::tie(call.tensors[src_operand], call.tensors[q_operand], call.tensors[q_t_operand]);
    const Tensor& amax = call.tensors[amax_operand];
    const Tensor& inv_scales = call.tensors[inv_scale_operand];
    for_each_element(matrix_shape(src), [&](i64 b, i64 i, i64 j) {
      const float value = load_float(src, offset_of(src, b, i, j));
      const float inv_scale = inv_scales.given() ? load_float(inv_scales, b * matrix_step(inv_scales)) : 1;
      if (amax.given()) fold(amax, b * matrix_step(amax), std::isnan(value) ? 0 : std::fabs(value));
      if (q.given()) store_number(q, offset_of(q, b, i, j), value * inv_scale);
      if (q_t.given()) store_number(q_t, offset_of(q_t, b, j, i), value * inv_scale);
    });
  }

  std::vector<std::string> samples() const override {
    return {"dtype=bf16 m=8192 n=8192",
            "dtype=bf16 m=4100 n=7168",
            "dtype=bf16 m=768 n=50257",
            "dtype=bf16 m=1048576 n=33",
            "dtype=f32 out=e5m2 batch=4 m=1024 n=4096 q=false per_matrix=true",
            "dtype=f16 out=e4m3fnuz m=4001 n=4096 q_t=false amax=false"};
  }

 private:
  void pass_tensors(const Call& call, const Plan& plan, device::TransposeParams& matrices,
                    device::QuantizingParams& rest) const {
    const auto& tensors = call.tensors;
    const TransposeShape shape = matrix_shape(tensors[src_operand]);
    matrices = {.src = tensors[src_operand].data,
                .dst = tensors[q_t_operand].data,
                .src_strides = matrix_strides(tensors[src_operand]),
                .starts_next_early = plan.starts_next_early(),
                .dst_strides = transposed(matrix_strides(tensors[q_t_operand])),
                .batches = shape.batches,
                .m = shape.m,
                .n = shape.n,
                .src_span = span_bytes(tensors[src_operand]) / size_of(tensors[src_operand].dtype)};
    rest = {.q = tensors[q_operand].data,
            .q_strides = matrix_strides(tensors[q_operand]),
            .inv_scale = static_cast<const float*>(tensors[inv_scale_operand].data),
            .amax = static_cast<int*>(tensors[amax_operand].data),
            .inv_scale_stride = matrix_step(tensors[inv_scale_operand]),
            .amax_stride = matrix_step(tensors[amax_operand])};
  }

  bool is_per_matrix(const Call& call, int operand) const {
    const Tensor& src = call.tensors[src_operand];
    const Tensor& numbers = call.tensors[operand];
    if (!numbers.given()) return false;
    const i64 count = is_empty(numbers) ? 0 : element_count(numbers);
    const bool one_each = src.rank() == 3 && count == src.shape[0] && numbers.shape[0] == count;
    if (numbers.dtype != DType::f32 || (count != 1 && !one_each)) {
      refuse(operands[operand].name, " is ", numbers.dtype, " of shape ", numbers.shape, "; it should be one f32",
             src.rank() == 3 ? cat(", or [", src.shape[0], "], one for each matrix") : "");
    }
    return count != 1;
  }

  static void fold(const Tensor& amax, i64 at, float magnitude) {
    const bool is_negative = load_bits(amax, at) >> 31 != 0;  // A NaN may be too.
    if (is_negative || magnitude > load_number(amax, at)) store_number(amax, at, magnitude);
  }
};

}  // namespace

const Op& transpose_quantize_op() {
  static const auto& op = *new TransposeQuantize;
  return op;
}

}  // namespace rtk

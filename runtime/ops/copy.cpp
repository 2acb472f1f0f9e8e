// copy and reduce_into.
#include <cmath>

#include "copy/params.h"
#include "core/extent.h"
#include "core/floats.h"
#include "ops/copy_kernels.h"
#include "ops/ops.h"

namespace rtk {
namespace {

using device::Combine;
using Kind = Field::Kind;
using Path = CopyVariant::Path;

constexpr int max_rank = device::max_descriptor_rank;
constexpr int least_ragged_bytes = 64;  // In a shorter row, most Vectors would stick out.

// A problem's sizes are those of its merged axes: the innermost, the next, and the product of the rest.
enum : u8 { dtype_field, batch_field, m_field, n_field, op_field };
constexpr Field problem_fields[] = {{"dtype", Kind::dtype},
                                    {"batch", Kind::size, 1},
                                    {"m", Kind::size, 1},
                                    {"n", Kind::size},
                                    {"op", Kind::choice, Field::unset, reduction_names}};

constexpr Operand source{.name = "src", .any_strides = true};
constexpr Operand copy_operands[] = {source, {.name = "dst", .role = Operand::Role::output, .any_strides = true}};
constexpr Operand reduce_operands[] = {source, {.name = "dst", .role = Operand::Role::updated, .any_strides = true}};

/// Two tensors' axes, by rising stride in the destination, with neighbours merged where both tensors allow it.
struct Axes {
  struct Axis {
    i64 size = 1;
    i64 src = 0;
    i64 dst = 0;
  };

  Axes(const Tensor& src, const Tensor& dst) {
    std::array<Axis, max_rank> sorted{};
    int count = 0;
    for (int axis = 0; axis < src.rank(); ++axis) {
      if (src.shape[axis] == 1) continue;
      int at = count++;
      for (; at > 0 && sorted[at - 1].dst > dst.strides[axis]; --at) sorted[at] = sorted[at - 1];
      sorted[at] = {src.shape[axis], src.strides[axis], dst.strides[axis]};
    }
    along[0] = count > 0 ? sorted[0] : Axis{1, 1, 1};
    for (int at = 1; at < count; ++at) {
      Axis& inner = along[rank - 1];
      if (sorted[at].src == inner.src * inner.size && sorted[at].dst == inner.dst * inner.size) {
        inner.size *= sorted[at].size;
      } else {
        along[rank++] = sorted[at];
      }
    }
  }

  /// Dense takes in TMA's limits too, so that any dense call can go by it.
  Layout layout(const Call& call) const {
    if (along[0].src != 1 || along[0].dst != 1) return Layout::strided;
    const int size = size_of(call.tensors[0].dtype);
    u64 bits = address_of(call.tensors[0].data) | address_of(call.tensors[1].data);
    bool within_limits = rank == 1 || along[0].size <= INT32_MAX;
    for (const Axis& axis : std::span(along).first(rank).subspan(1)) {
      bits |= (axis.src | axis.dst) * size;
      within_limits &=
          axis.size <= INT32_MAX && static_cast<u64>((axis.src | axis.dst) * size) < DescriptorFields::stride_limit;
    }
    return bits % vector_bytes == 0 && within_limits ? Layout::dense : Layout::unaligned;
  }

  std::array<Axis, max_rank> along{};
  int rank = 1;
};

i64 plan_tiles(const Call& call, Axes axes, bool assigns, i64 tile_bytes, Plan& plan) {
  const int size = size_of(call.tensors[0].dtype);
  auto& params = plan.emplace<device::TiledCopyParams>();
  std::ranges::fill(params.tiles_along, divisor(1));
  if (axes.rank == 1 && assigns) {
    params.contiguous_bytes = axes.along[0].size * size;
    params.from = static_cast<const u8*>(call.tensors[0].data);
    params.to = static_cast<u8*>(call.tensors[1].data);
    return static_cast<i64>(params.tiles = ceil_div(axes.along[0].size * size, tile_bytes));
  }

  Tensor src{call.tensors[0].data, call.tensors[0].dtype, {1, 1, 1, 1, 1}, Device{}};
  Tensor dst{call.tensors[1].data, src.dtype, src.shape, Device{}};
  TensorMapOptions options{.tile = src.shape,
                           .rewritable = true};  // Unfolded, so that the two tiles are laid out alike.
  i64 tiles = 1;
  for (i64 axis = 0, room = tile_bytes / size; axis < axes.rank; ++axis) {
    const auto& [extent, src_stride, dst_stride] = axes.along[axis];
    const int at = max_rank - 1 - static_cast<int>(axis);
    const i64 side =
        std::min({room, i64{1} << ceil_log2(extent), axes.rank == 1 ? room : DescriptorFields::max_box_side});
    src.shape[at] = dst.shape[at] = extent;
    src.strides[at] = src_stride;
    dst.strides[at] = dst_stride;
    options.tile[at] = side;
    params.sides[axis] = static_cast<int>(side);
    params.tiles_along[axis] = divisor(ceil_div(extent, side));
    tiles *= ceil_div(extent, side);
    room /= side;
  }
  plan.describe(params.src, derive_map(src, options));
  options.use = assigns ? TensorMapUse::store : TensorMapUse::reduce;
  plan.describe(params.dst, derive_map(dst, options));
  return static_cast<i64>(params.tiles = tiles);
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
    const Axes axes(src, dst);
    problem[n_field] = axes.along[0].size;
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
                        Path::strided};
    if (!target.is_gpu() || problem.layout == Layout::strided) return Variant::of(variant);
    if (problem.layout == Layout::dense && row_bytes % vector_bytes == 0 &&
        (moves_bytes || problem[n_field] <= INT32_MAX)) {
      variant.path = Path::aligned;
    } else if (row_bytes >= least_ragged_bytes) {
      variant.path = Path::ragged;
    }
    return Variant::of(variant);
  }

  void plan(const Call& call, const Kernel& kernel, const Target& target, int max_sms, Plan& plan) const override {
    const Axes axes(call.tensors[0], call.tensors[1]);
    const int size = size_of(call.tensors[0].dtype);
    const CopyBlock block = CopyBlock::of(kernel.config);
    if (block.tma) {
      const i64 tiles = plan_tiles(call, axes, moves_bytes, i64{block.elements} * size, plan);
      plan.blocks = blocks_for(tiles, target, max_sms);
      if (plan.blocks == tiles) plan.block.shared_bytes = ring_barrier_bytes + block.elements * size;
      return;
    }
    const auto variant = kernel.variant.as<CopyVariant>();
    const int length = variant.unit_length();
    auto& params = plan.emplace<device::CopyParams>();
    params.src = call.tensors[0].data;
    params.dst = call.tensors[1].data;
    params.rank = axes.rank;
    params.row_length = axes.along[0].size;
    params.src_span = span_bytes(call.tensors[0]) / size;
    // A ragged row can begin with the last element of its first Vector.
    const i64 row_units = ceil_div(params.row_length + (variant.path == Path::ragged ? length - 1 : 0), length);
    params.units = 1;
    for (int at = 0; at < axes.rank; ++at) {
      const Axes::Axis& axis = axes.along[at];
      params.sizes[at] = divisor(at == 0 ? row_units : axis.size);
      params.src_strides[at] = axis.src * (at == 0 ? length : 1);
      params.dst_strides[at] = axis.dst * (at == 0 ? length : 1);
      params.units *= params.sizes[at].value;
    }
    plan.blocks = blocks_for(ceil_div(static_cast<i64>(params.units), block.elements / length), target, max_sms);
  }

  std::vector<i64> sizes_to_try(const Problem& problem, int field) const override {
    if (field != n_field) return {1};
    const int size = size_of(problem.dtype(dtype_field));
    return sizes_across({.limits = {(least_ragged_bytes - 1) / size}, .multiples = {vector_bytes / size}});
  }

  std::vector<Config> candidates(const Variant& variant, const Target& target) const override {
    return copy_candidates(variant.as<CopyVariant>(), target);
  }

  Instance instantiate(const Variant& variant, const Config& config, const Target& target) const override {
    return instantiate_copy(name, variant.as<CopyVariant>(), config, target);
  }

  /// Contiguous tensors would have but one axis, so the source has gaps after its rows and its matrices.
  Call arrange(const Problem& problem) const override {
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
    if (moves_bytes) return {"dtype=bf16 m=8192 n=8192", "dtype=u8 batch=64 m=1024 n=1001"};
    return {"dtype=bf16 m=8192 n=4096 op=add", "dtype=f16 m=8192 n=4096 op=min", "dtype=f32 m=4096 n=4096 op=max",
            "dtype=i32 n=16777216 op=add"};
  }

 private:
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

#include "ops/copy/plans.h"

#include "core/extent.h"
#include "ops/transpose/tiling.h"

namespace rtk {
namespace {

constexpr int max_rank = CopyAxes::max_rank;

/// `units` has the sizes in units, and the strides from one unit to the next. Returns their number.
i64 set_units(const Call& call, const CopyAxes& units, device::CopyParams& params) {
  params.src = call.tensors[0].data;
  params.dst = call.tensors[1].data;
  params.rank = units.rank;
  params.units = 1;
  for (int at = 0; at < units.rank; ++at) {
    params.sizes[at] = divisor(units.along[at].size);
    params.src_strides[at] = units.along[at].src;
    params.dst_strides[at] = units.along[at].dst;
    params.units *= units.along[at].size;
  }
  return static_cast<i64>(params.units);
}

/// The axis that a thread's elements lie along. An outer one leaves the longest runs to neighbouring threads, and one
/// with four times as many elements as a thread takes leaves at most a fifth of their places empty.
int axis_to_share(const CopyAxes& axes, int per_thread) {
  int longest = axes.rank - 1;
  for (int at = longest; at >= 0 && axes.along[longest].size < i64{4} * per_thread; --at) {
    if (axes.along[at].size > axes.along[longest].size) longest = at;
  }
  return longest;
}

}  // namespace

i64 plan_vectors(const Call& call, CopyAxes axes, int per_thread, Plan& plan) {
  const int length = vector_bytes / size_of(call.tensors[0].dtype);
  axes.along[0] = {axes.along[0].size / length, length, length};
  return ceil_div(set_units(call, axes, plan.emplace<device::CopyParams>()), per_thread);
}

i64 plan_ragged_rows(const Call& call, CopyAxes axes, int per_thread, Plan& plan) {
  const int size = size_of(call.tensors[0].dtype);
  auto& params = plan.emplace<device::RaggedCopyParams>();
  params.row_length = axes.along[0].size;
  params.src_span = span_bytes(call.tensors[0]) / size;

  // The threads that share a row come in eights, which move a 128-byte line together. All their units are at its start.
  const i64 vectors = params.row_length * size / vector_bytes;
  axes.along[0] = {std::min(round_up(ceil_div(vectors, per_thread), 8), vectors), 0, 0};
  return set_units(call, axes, params);
}

i64 plan_elements(const Call& call, CopyAxes axes, int per_thread, Plan& plan) {
  auto& params = plan.emplace<device::StridedCopyParams>();
  params.shared_axis = axis_to_share(axes, per_thread);
  CopyAxes::Axis& axis = axes.along[params.shared_axis];

  // Along the innermost axis, each of a thread's elements lies in its line of memory as the first does.
  const i64 step = params.shared_axis == 0 ? line_bytes / size_of(call.tensors[0].dtype) : 1;
  const i64 distance = std::min(round_up(ceil_div(axis.size, per_thread), step), axis.size);
  params.src_step = distance * axis.src;
  params.dst_step = distance * axis.dst;
  params.least_count = static_cast<int>(axis.size / distance);
  params.fuller_units = axis.size % distance;
  axis.size = distance;
  return set_units(call, axes, params);
}

i64 plan_tasks(const Call& call, const CopyAxes& axes, int per_task, Plan& plan) {
  return ceil_div(set_units(call, axes, plan.emplace<device::CopyParams>()), per_task);
}

i64 plan_tiles(const Call& call, CopyAxes axes, bool assigns, i64 tile_bytes, Plan& plan) {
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

}  // namespace rtk

#include "core/tensor_map.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "core/extent.h"

namespace rtk {
namespace {

using Element = DescriptorFields::Element;

constexpr int piece_bytes = 16;
constexpr int widest_element = 8;
constexpr int box_alignment = 128;
constexpr int max_multicast = 16;
constexpr i64 max_tile_bytes = 227 << 10;

Element element_of(DType dtype) {
  switch (dtype) {
    case DType::i16: return Element::u16;
    case DType::i32: return Element::i32;
    case DType::i64: return Element::i64;
    case DType::f16: return Element::f16;
    case DType::bf16: return Element::bf16;
    case DType::f32: return Element::f32;
    case DType::f64: return Element::f64;
    default: return Element::u8;
  }
}

void check_request(const Tensor& tensor, const TensorMapOptions& options, DType dtype) {
  require_of_map(size_of(tensor.dtype) != 0, tensor.dtype, " is not an element type");
  require_of_map(size_of(dtype) == size_of(tensor.dtype), dtype, " cannot stand in for ", tensor.dtype,
                 ": their sizes differ");
  require_of_map(tensor.rank() >= 1 && options.tile.size() == tensor.rank(), "the tile is ", options.tile,
                 "; it needs a side for each axis of the shape ", tensor.shape);
  i64 bytes = size_of(dtype);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    require_of_map(tensor.shape[axis] >= 1, "the shape is ", tensor.shape, "; TMA takes sizes of 1 to 2^32");
    require_of_map(options.tile[axis] >= 1, "the tile is ", options.tile, "; its sides should be positive");
    bytes *= std::min(options.tile[axis], max_tile_bytes + 1);
    require_of_map(bytes <= max_tile_bytes, "a tile of ", options.tile, " takes more than the ", max_tile_bytes >> 10,
                   " KiB of shared memory");
  }
  require_of_map(is_addressable(tensor), "the strides are ", tensor.strides, "; they cannot be negative, nor overflow");
  require_of_map(has_contiguous_rows(tensor), "the strides are ", tensor.strides, "; TMA needs the last to be 1");
  require_of_map(options.swizzle == 0 || options.swizzle == 32 || options.swizzle == 64 || options.swizzle == 128,
                 "the swizzle is ", options.swizzle, "; it should be 32, 64 or 128 bytes, or 0 for none");
  require_of_map(tensor.data != nullptr, "the tensor is a null pointer");
  require_of_map(options.use >= TensorMapUse::load && options.use <= TensorMapUse::reduce,
                 "its use is not one of TensorMapUse");
  const bool writes = options.use == TensorMapUse::store || options.use == TensorMapUse::reduce;
  require_of_map(!writes || !tensor.read_only, "it is for stores, but the tensor was made from a const pointer");
  require_of_map(!writes || !options.fill_nan, "only loads fill; fill_nan means nothing to a store");
  require_of_map(options.use == TensorMapUse::multicast_load || options.multicast == 1, "the multicast count is ",
                 options.multicast, "; it should be 1 except on a multicast load");
  require_of_map(options.multicast >= 1 && options.multicast <= max_multicast, "the multicast count is ",
                 options.multicast, "; it should be from 1 to ", max_multicast);
  require_of_map(options.use != TensorMapUse::reduce || (element_of(dtype) >= Element::i32 && dtype != DType::f64),
                 "TMA cannot reduce ", dtype, "; it takes i32, i64, f16, bf16 and f32");
}

/// A dimension of the descriptor, in the tensor's elements.
struct Extent {
  i64 size;
  i64 stride;
  i64 tile;
};

class Derivation {
 public:
  Derivation(const Tensor& tensor, const TensorMapOptions& options, DType dtype)
      : options_(options),
        size_(size_of(dtype)),
        may_widen_(!options.rewritable && !options.fill_nan && options.use != TensorMapUse::reduce) {
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) add_axis(tensor, axis);
    DescriptorFields& fields = result_.fields;
    fields.address = tensor.data;
    fields.element = element_of(dtype);
    fields.rank = count_;
    fields.swizzle_bytes = options.swizzle;
    fields.fill_nan = options.fill_nan;
    if (count_ > DescriptorFields::max_rank) fields.check();
    widen();
    split();
    fields.check();
  }

  const DerivedMap& result() const { return result_; }

 private:
  /// An axis folds into the one inside it if the tile covers that one whole and no gap lies between. That is done
  /// where it saves a dimension without costing a copy, and where TMA could not take the tensor otherwise.
  void add_axis(const Tensor& tensor, int axis) {
    const Extent next{tensor.shape[axis], tensor.shape[axis] > 1 ? tensor.strides[axis] : 0, options_.tile[axis]};
    rt::device::TileMap& map = result_.tile;
    if (count_ > 0 && !options_.rewritable) {
      Extent& inner = extents_[count_ - 1];
      const bool innermost = count_ == 1;
      const bool adjoins = inner.tile == inner.size && inner.size * next.size <= INT32_MAX &&
                           (next.size == 1 || next.stride == inner.size * inner.stride) &&
                           !(innermost && options_.swizzle != 0);
      const i64 longest = i64{DescriptorFields::max_box_side} * (innermost && may_widen_ ? widest_element / size_ : 1);
      const bool needed =
          count_ + axis >= DescriptorFields::max_rank || (innermost && inner.tile * size_ % piece_bytes != 0);
      if ((next.size == 1 && next.tile == 1) || (adjoins && (inner.tile * next.tile <= longest || needed))) {
        map.dimension[axis] = static_cast<u8>(count_ - 1);
        map.step[axis] = static_cast<u32>(inner.size);
        inner = {inner.size * next.size, inner.stride, inner.tile * next.tile};
        return;
      }
    }
    map.dimension[axis] = static_cast<u8>(count_);
    map.step[axis] = 1;
    extents_[count_] = {next.size, count_ == 0 ? 1 : next.stride, next.tile};
    ++count_;
  }

  /// A box side is at most 256 elements, so bytes that are only moved go as the widest elements that the row allows.
  void widen() {
    constexpr Element by_size[] = {Element::u8, Element::u16, Element::u32, Element::u64};
    u8& log = result_.tile.log_widening;
    while (may_widen_ && size_ << log < widest_element && (extents_[0].size | extents_[0].tile) % (2 << log) == 0) {
      result_.fields.element = by_size[ceil_log2(size_) + ++log];
    }
  }

  /// The largest divisor of `side` that is at most `most` and a multiple of `unit`; `side` itself if there is none.
  static i64 box_side(i64 side, i64 most, i64 unit) {
    for (i64 box = std::min(side, most) / unit * unit; box > 0; box -= unit) {
      if (side % box == 0) return box;
    }
    return side;
  }

  void split() {
    rt::device::TileMap& map = result_.tile;
    DescriptorFields& fields = result_.fields;
    const i64 inner_bytes = extents_[0].tile * size_;
    require_of_map(inner_bytes % piece_bytes == 0, "the inner side of the tile is ", inner_bytes,
                   " bytes; TMA needs a multiple of 16 bytes");
    std::array<i64, DescriptorFields::max_rank> box{1, 1, 1, 1, 1};
    const i64 longest = i64{DescriptorFields::max_box_side} << map.log_widening;
    i64 copies = 1;
    for (int d = 0; d < count_; ++d) {
      box[d] = d > 0 ? box_side(extents_[d].tile, DescriptorFields::max_box_side, 1)
                     : box_side(extents_[0].tile, options_.swizzle > 0 ? options_.swizzle / size_ : longest,
                                piece_bytes / size_);
      copies *= extents_[d].tile / box[d];
    }
    // The blocks of a multicast take equal numbers of boxes, so boxes are cut, outermost first, until they can.
    for (int d = count_ - 1; d >= 0; --d) {
      const i64 cut = std::gcd<i64>(options_.multicast / std::gcd<i64>(copies, options_.multicast),
                                    d > 0 ? box[d] : box[0] * size_ / piece_bytes);
      box[d] /= cut;
      copies *= cut;
    }
    require_of_map(copies % options_.multicast == 0, "a tile of ", options_.tile, " cannot be shared equally among ",
                   options_.multicast, " blocks");

    i64 rows = 1;
    for (int d = 0; d < DescriptorFields::max_rank; ++d) {
      const Extent extent = d < count_ ? extents_[d] : Extent{1, 0, 1};
      const int log = d == 0 ? map.log_widening : 0;
      fields.sizes[d] = extent.size >> log;
      fields.strides[d] = extent.stride * size_;
      fields.box[d] = static_cast<u32>(box[d] >> log);
      require_of_map(extent.tile / box[d] <= UINT16_MAX, "a tile of ", options_.tile, " needs too many boxes");
      map.box[d] = static_cast<rt::device::u16>(box[d]);
      map.boxes[d] = static_cast<rt::device::u16>(extent.tile / box[d]);
      rows *= d > 0 ? box[d] : 1;
    }
    map.dimensions = static_cast<u8>(count_);
    map.element_bytes = static_cast<u8>(size_);
    map.swizzle_mask = static_cast<u8>(std::max(options_.swizzle / piece_bytes - 1, 0));
    map.multicast = static_cast<u8>(options_.multicast);
    map.copies = static_cast<u32>(copies);
    map.row_bytes =
        static_cast<u32>(std::max<i64>(box[0] * size_, options_.swizzle));  // A swizzled row takes its whole span.
    map.box_bytes = static_cast<u32>(rows * box[0] * size_);
    map.box_pitch = static_cast<u32>(round_up(rows * map.row_bytes, box_alignment));
    require_of_map(copies * map.box_pitch <= max_tile_bytes, "a tile of ", options_.tile, " takes ",
                   copies * map.box_pitch, " bytes once its boxes are aligned, which no shared memory holds");
  }

  const TensorMapOptions& options_;
  int size_;
  bool may_widen_;
  std::array<Extent, Dims::max_rank> extents_{};
  int count_ = 0;
  DerivedMap result_{};
};

}  // namespace

DerivedMap derive_map(const Tensor& tensor, const TensorMapOptions& options) {
  const DType dtype = options.internal_type != DType{} ? options.internal_type : tensor.dtype;
  check_request(tensor, options, dtype);
  return Derivation(tensor, options, dtype).result();
}

}  // namespace rtk

// What the host and the kernels of copy and reduce_into agree on.
#pragma once

#include "common/convert.h"
#include "common/tile_map.h"

namespace rt::builtin {

/// In the order of the public ReduceOp, after `assign`.
enum class Combine : u8 { assign, add, min, max };

/// Axes count from the innermost. A unit is what a thread finds at once: a Vector, its share of a ragged row or of
/// an axis, or on the CPU an element. Sizes count units, and strides elements.
struct CopyParams {
  const void* src;
  void* dst;
  u64 units;
  int rank;
  Divisor sizes[max_descriptor_rank];
  i64 src_strides[max_descriptor_rank];
  i64 dst_strides[max_descriptor_rank];

  struct Offsets {
    i64 src;
    i64 dst;
    i64 along;  // The unit's number along the axis that was asked about.
  };

  RT_FN Offsets locate(u64 unit, int asked_about = 0) const {
    Offsets at{};
#pragma unroll
    for (int axis = 0; axis < max_descriptor_rank; ++axis) {
      const Division split = axis + 1 < rank ? divide(unit, sizes[axis]) : Division{0, unit};
      at.src += static_cast<i64>(split.remainder) * src_strides[axis];
      at.dst += static_cast<i64>(split.remainder) * dst_strides[axis];
      if (axis == asked_about) at.along = static_cast<i64>(split.remainder);
      unit = split.quotient;
      if (axis + 1 == rank) break;
    }
    return at;
  }
};

struct RaggedCopyParams : CopyParams {
  i64 row_length;  // In elements.
  i64 src_span;    // Elements from the source's first to just past its last.
};

/// A unit's elements lie along `shared_axis`, as many places apart as there are units along it.
struct StridedCopyParams : CopyParams {
  int shared_axis;
  int least_count;   // Of a unit's elements.
  i64 fuller_units;  // The first so many along the axis have one more.
  i64 src_step;      // From one of them to the next.
  i64 dst_step;
};

struct TiledCopyParams {
  TensorMap src;
  TensorMap dst;
  u64 tiles;
  Divisor tiles_along[max_descriptor_rank];  // These two count from the innermost axis.
  i32 sides[max_descriptor_rank];

  // If not 0, the tensors are contiguous and this long, and are moved with no descriptors.
  u64 contiguous_bytes;
  const u8* from;
  u8* to;
};

/// Integers wrap. The lesser or greater of a NaN and a number is the number, and -0 is less than +0.
template <Combine how, typename T>
RT_FN T combine(T old, T value) {
  if constexpr (how == Combine::assign) {
    return value;
  } else if constexpr (is_same<T, i32>) {
    return how == Combine::add   ? static_cast<i32>(static_cast<u32>(old) + static_cast<u32>(value))
           : how == Combine::min ? min(old, value)
                                 : max(old, value);
  } else if constexpr (how == Combine::add) {
    return add(old, value);
  } else {
    const f32 a = widen(old), b = widen(value);
    const bool less = b < a || (a == b && bit_cast<i32>(b) < bit_cast<i32>(a));
    const bool take = a != a || (b == b && less == (how == Combine::min));
    return bit_cast<T>(take ? bit_cast<Bits<sizeof(T)>>(value) : bit_cast<Bits<sizeof(T)>>(old));
  }
}

}  // namespace rt::builtin

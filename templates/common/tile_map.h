// From a tensor's own coordinates to those of its TMA descriptor, and to places in shared memory. The host fills it in.
//
// A tile is moved as `copies` boxes, which lie one after another in shared memory, each in row-major order.
#pragma once

#include "common/base.h"

namespace rt::builtin {

constexpr int max_tensor_rank = 6;
constexpr int max_descriptor_rank = 5;

struct TileMap {
  // For each axis of the tensor: the descriptor's dimension that it was folded into, and its step there in elements.
  // The descriptor counts its dimensions from the innermost.
  u32 step[max_tensor_rank];
  u8 dimension[max_tensor_rank];

  u8 dimensions;
  u8 element_bytes;
  u8 log_widening;  // The descriptor's elements are 2^this of the tensor's.
  u8 swizzle_mask;  // 0, 1, 3 or 7.
  u8 multicast;     // The blocks that share a load.

  u16 box[max_descriptor_rank];  // In the tensor's elements.
  u16 boxes[max_descriptor_rank];
  u32 copies;
  u32 row_bytes;  // From one row of a box to the next.
  u32 box_bytes;  // What one copy moves.
  u32 box_pitch;  // From one box to the next.

  /// What a tile's mbarrier has to expect, and the shared memory that a tile takes.
  RT_FN u32 bytes() const { return copies * box_bytes; }
  RT_FN u32 shared_bytes() const { return copies * box_pitch; }

  struct Coordinates {
    i32 along[max_descriptor_rank];
  };

  /// Of one box of the tile that starts at `origin`.
  template <int rank>
  RT_FN Coordinates coordinates(const i32 (&origin)[rank], u32 copy) const {
    Coordinates at = fold(origin);
#pragma unroll
    for (int d = 0; d < max_descriptor_rank && copy != 0; ++d) {
      at.along[d] += static_cast<i32>(copy % boxes[d] * box[d]);
      copy /= boxes[d];
    }
    at.along[0] >>= log_widening;
    return at;
  }

  /// The byte at which an element of a tile lies, in a buffer that is aligned to 1024 bytes.
  template <int rank>
  RT_FN u32 offset(const i32 (&index)[rank]) const {
    const Coordinates at = fold(index);
    u32 copy = 0, row = 0;
#pragma unroll
    for (int d = max_descriptor_rank - 1; d >= 0; --d) {
      if (d >= dimensions) continue;
      copy = copy * boxes[d] + at.along[d] / box[d];
      if (d > 0) row = row * box[d] + at.along[d] % box[d];
    }
    return swizzle(copy * box_pitch + row * row_bytes + at.along[0] % box[0] * element_bytes, swizzle_mask);
  }

  /// The hardware's: the number of a 16-byte piece within its 128 bytes is XORed with the number of those 128 bytes.
  RT_FN static constexpr u32 swizzle(u32 offset, u32 mask) { return offset ^ (offset >> 7 & mask) << 4; }

 private:
  template <int rank>
  RT_FN Coordinates fold(const i32 (&index)[rank]) const {
    static_assert(rank <= max_tensor_rank, "there is one coordinate for each axis of the tensor");
    Coordinates at{};
#pragma unroll
    for (int d = 0; d < max_descriptor_rank; ++d) {
#pragma unroll
      for (int axis = 0; axis < rank; ++axis)
        at.along[d] += dimension[axis] == d ? index[axis] * static_cast<i32>(step[axis]) : 0;
    }
    return at;
  }
};

/// The driver's opaque CUtensorMap.
struct alignas(128) Descriptor {
  Vector bits[8];
};

/// What a kernel receives for a tensor map.
struct TensorMap {
  Descriptor descriptor;
  TileMap tile;
};

}  // namespace rt::builtin

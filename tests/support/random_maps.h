// Seeded requests for tensor maps, most of which TMA can take.
#pragma once

#include "base/random.h"
#include "core/tensor_map.h"

namespace test {

using namespace rtk;

struct MapRequest {
  Tensor tensor;  // Its pointer is aligned, and must not be followed.
  TensorMapOptions options;
};

inline MapRequest random_map_request(int rank, Random& random) {
  constexpr DType types[] = {DType::e4m3, DType::bf16, DType::f32, DType::f64, DType::i16};
  alignas(16) static char anchor;
  const DType dtype = types[random.between(0, 4)];
  const i64 piece = 16 / size_of(dtype);
  std::vector<i64> shape(rank), strides(rank), tile(rank);
  i64 room = 1024;  // Pieces in the tile.
  for (i64 axis = rank - 1, step = 1; axis >= 0; --axis) {
    const bool innermost = axis == rank - 1;
    const i64 side = random.between(1, std::min<i64>(room, random.one_in(5) ? 600 : 9));
    room /= side;
    tile[axis] = innermost ? side * piece : side;
    shape[axis] = random.one_in(2) ? tile[axis] : random.between(1, 2 * side) * (innermost ? piece : 1);
    strides[axis] = step;
    step = step * shape[axis] + (random.one_in(3) ? piece : 0);
  }
  const int swizzle = random.one_in(2) ? 0 : 16 << random.between(1, 3);
  const bool fill_nan = size_of(dtype) > 1 && dtype != DType::i16 && random.one_in(4);
  return {{&anchor, dtype, shape, strides, Device::cuda()},
          {.tile = tile, .swizzle = swizzle, .fill_nan = fill_nan, .rewritable = random.one_in(4)}};
}

/// The coordinates of element number `flat` of a row-major shape, padded with zeros.
inline std::array<int, Dims::max_rank> unflatten(i64 flat, const Dims& shape) {
  std::array<int, Dims::max_rank> index{};
  for (int axis = shape.size() - 1; axis >= 0; flat /= shape[axis--])
    index[axis] = static_cast<int>(flat % shape[axis]);
  return index;
}

}  // namespace test

// From a tensor and a tile to a TMA descriptor and the map that a kernel uses it by. Nothing here allocates.
#pragma once

#include "common/tile_map.h"
#include "core/descriptor.h"
#include "rt/tensor_map.h"

namespace rtk {

using rt::TensorMapOptions;
using rt::TensorMapUse;

struct DerivedMap {
  DescriptorFields fields;
  rt::device::TileMap tile;
};

/// Each rule that is broken is an error that names it.
DerivedMap derive_map(const Tensor& tensor, const TensorMapOptions& options);

}  // namespace rtk

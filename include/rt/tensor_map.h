// A tensor, cut into tiles for Hopper's tensor copy engine. docs/custom-kernels.md describes it.
#pragma once

#include <cstdint>

#include "rt/abi.h"

namespace rt {

enum class TensorMapUse : std::int32_t {
  load = RT_MAP_LOAD,
  multicast_load = RT_MAP_MULTICAST_LOAD,
  store = RT_MAP_STORE,
  reduce = RT_MAP_REDUCE,
};

struct TensorMapOptions {
  Dims tile{};  ///< A side for each axis of the tensor.
  TensorMapUse use = TensorMapUse::load;
  int swizzle = 0;          ///< 32, 64 or 128 bytes; 0 for a plain layout in shared memory.
  int multicast = 1;        ///< The blocks that share a multicast load.
  bool fill_nan = false;    ///< A load fills what lies outside the tensor with NaN rather than zero.
  bool rewritable = false;  ///< A kernel will replace its address, shape or strides, so it keeps the tensor's own axes.
  DType internal_type{};    ///< Another type of the same size for TMA to see. The fp8 types go as u8 by themselves.
};

/// Making one checks every rule of TMA, and needs no GPU. It is a value, to be passed to a Template's launch.
class TensorMap {
 public:
  TensorMap(const Tensor& tensor, const TensorMapOptions& options) : tensor_(tensor), options_(options) {
    layout_.struct_size = sizeof(layout_);
    const rt_tensor_map_options c = c_options();
    detail::check(rt_tensor_map_derive(detail::CTensor(tensor), &c, &layout_));
  }

  const Tensor& tensor() const noexcept { return tensor_; }
  const TensorMapOptions& options() const noexcept { return options_; }

  /// The descriptor's dimensions and box, how many copies move a tile, and the shared memory that it takes.
  const rt_tensor_map_layout& layout() const noexcept { return layout_; }

  /// It points into this object.
  rt_tensor_map_options c_options() const noexcept {
    return {sizeof(rt_tensor_map_options),
            options_.tile.size(),
            options_.tile.data(),
            static_cast<std::int32_t>(options_.use),
            options_.swizzle,
            options_.multicast == 0 ? -1 : options_.multicast,
            options_.fill_nan ? 1 : 0,
            options_.rewritable ? 1 : 0,
            static_cast<rt_dtype>(options_.internal_type)};
  }

 private:
  Tensor tensor_;
  TensorMapOptions options_;
  rt_tensor_map_layout layout_{};
};

}  // namespace rt

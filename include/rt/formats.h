// The formats that the quantisers write: their names, the tensors that each takes, and reading them back.
// docs/quantisation.md defines each one.
#pragma once

#include <cstdint>

#include "rt/abi.h"
#include "rt/launch.h"
#include "rt/tensor.h"

namespace rt {

enum class Format : std::int32_t {
  none = RT_FORMAT_NONE,  ///< The type of q decides: any fp8, or i8.
  int4 = RT_FORMAT_INT4,
  mxfp8 = RT_FORMAT_MXFP8,
  mxfp4 = RT_FORMAT_MXFP4,
  nvfp4 = RT_FORMAT_NVFP4,
};

enum class ScaleLayout : std::int32_t {
  strided = RT_SCALES_STRIDED,    ///< A scale for each group of each row, in any strides.
  swizzled = RT_SCALES_SWIZZLED,  ///< cuBLAS's tiles of 128 rows by 4 groups.
  packed = RT_SCALES_PACKED,      ///< DeepGEMM's four exponents to an i32.
};

/// How an MX format's exponent follows from a group's largest magnitude.
enum class ScaleRounding : std::int32_t {
  up = RT_ROUND_UP,      ///< The least that clips nothing.
  down = RT_ROUND_DOWN,  ///< The OCP specification's.
  even = RT_ROUND_EVEN,  ///< `down`, after the magnitude is rounded to the elements' precision.
};

/// Servers differ in the last bit, by how they apply a scale.
enum class Formula : std::int32_t {
  ratio = RT_FORMULA_RATIO,            ///< v * (limit / amax)
  reciprocal = RT_FORMULA_RECIPROCAL,  ///< v * (1 / scale)
  divide = RT_FORMULA_DIVIDE,          ///< v / scale
};

namespace detail {

/// Sets the fields that every quantiser's options end with.
template <typename COptions, typename Options>
void set_quantizer(COptions& c, const Options& options, const CTensor& inv_scale) {
  c.group = options.group;
  c.amax_floor = options.amax_floor;
  c.pow2 = options.pow2 ? 1 : 0;
  c.format = static_cast<std::int32_t>(options.format);
  c.scale_layout = static_cast<std::int32_t>(options.scale_layout);
  c.scale_rounding = static_cast<std::int32_t>(options.scale_rounding);
  c.inv_scale = inv_scale;
  c.amax_ceiling = options.amax_ceiling;
  c.q_max = options.q_max;
  c.formula = static_cast<std::int32_t>(options.formula);
  c.per_matrix = options.per_matrix ? 1 : 0;
}

}  // namespace detail

struct DequantizeOptions {
  Format format = Format::none;
  std::int64_t group = 0;
  ScaleLayout scale_layout = ScaleLayout::strided;
  Tensor inv_scale{};  ///< The one that the quantiser was given.
  bool per_matrix = false;
  std::int64_t group_rows = 0;  ///< The rows that share their scales, such as 128. 0 means 1.
};

/// out = q * scales. `scales` is `Tensor{}` after a static quantiser.
inline void dequantize(const Tensor& q, const Tensor& scales, const Tensor& out, const DequantizeOptions& options = {},
                       const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor inv_scale(options.inv_scale);
  const rt_dequantize_options c{sizeof(c),         static_cast<std::int32_t>(options.format),
                                options.group,     static_cast<std::int32_t>(options.scale_layout),
                                inv_scale,         options.per_matrix ? 1 : 0,
                                options.group_rows};
  detail::check(rt_dequantize(CTensor(q), CTensor(scales), CTensor(out), &c, detail::CLaunch(launch)));
}

struct TensorScaleOptions {
  float q_max = 0;  ///< The largest code. 0 means e4m3's 448.
  float amax_floor = 0;
};

/// scale = max |x| / q_max, as one f32 for a recipe's static_scale.
inline void tensor_scale(const Tensor& x, const Tensor& scale, const TensorScaleOptions& options = {},
                         const Launch& launch = {}) {
  const rt_tensor_scale_options c{sizeof(c), options.q_max, options.amax_floor};
  detail::check(rt_tensor_scale(detail::CTensor(x), detail::CTensor(scale), &c, detail::CLaunch(launch)));
}

struct QuantizedLayoutOptions {
  Format format = Format::none;
  std::int64_t group = 0;
  ScaleLayout scale_layout = ScaleLayout::strided;
  DType q_type{};           ///< Left out: the format's, or e4m3.
  DType scale_type{};       ///< Left out: the format's, or the layout's, or f32.
  bool per_matrix = false;  ///< Lay out the scales of each matrix of a batch by themselves.
};

/// A tensor that is yet to be allocated.
struct TensorLayout {
  DType dtype{};
  Dims shape;
  Dims strides;
  std::int64_t bytes = 0;  ///< To allocate, with any padding that a matrix product may read.

  Tensor at(Tensor::Pointer memory, Device device) const noexcept { return {memory, dtype, shape, strides, device}; }
};

struct QuantizedLayout {
  TensorLayout q;
  TensorLayout scales;
};

/// The q and scales for an input of this shape, laid out as matrix products take them.
inline QuantizedLayout quantized_layout(const Dims& shape, const QuantizedLayoutOptions& options = {}) {
  const rt_quantized_layout_options c{sizeof(c),
                                      static_cast<std::int32_t>(options.format),
                                      options.group,
                                      static_cast<std::int32_t>(options.scale_layout),
                                      static_cast<rt_dtype>(options.q_type),
                                      static_cast<rt_dtype>(options.scale_type),
                                      options.per_matrix ? 1 : 0};
  auto q = detail::zeroed<rt_tensor_layout>(), scales = q;
  detail::check(rt_quantized_layout(shape.size(), shape.data(), &c, &q, &scales));
  const auto read = [](const rt_tensor_layout& from) {
    TensorLayout layout{static_cast<DType>(from.dtype), from.shape, from.strides, from.bytes};
    layout.shape.resize(from.rank);
    layout.strides.resize(from.rank);
    return layout;
  };
  return {read(q), read(scales)};
}

}  // namespace rt

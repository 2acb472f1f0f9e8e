// The ops. Inputs come first, then outputs, then the op's options, then how to launch.
// docs/ops.md and docs/recipes.md define each result.
#pragma once

#include <cstdint>

#include "rt/abi.h"
#include "rt/formats.h"
#include "rt/launch.h"
#include "rt/matrix.h"
#include "rt/tensor.h"

namespace rt {

/// dst[j, i] = src[i, j], for any type and any non-negative strides, with an optional leading batch dimension.
inline void transpose_copy(const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
  detail::check(rt_transpose_copy(detail::CTensor(src), detail::CTensor(dst), detail::CLaunch(launch)));
}

/// dst[j, i] += src[i, j], rounded once, for f16, bf16, f32 and f64.
inline void transpose_add(const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
  detail::check(rt_transpose_add(detail::CTensor(src), detail::CTensor(dst), detail::CLaunch(launch)));
}

struct TransposeQuantizeOptions {
  Tensor inv_scale{};  ///< One f32 on the device, or one for each matrix of a batch. Left out, it counts as 1.
  Tensor amax{};       ///< The same, which max |src| is folded into.
};

/// q = fp8(src * inv_scale), and q_t its transpose, from one read. Either may be `Tensor{}`.
inline void transpose_quantize(const Tensor& src, const Tensor& q, const Tensor& q_t,
                               const TransposeQuantizeOptions& options = {}, const Launch& launch = {}) {
  const detail::CTensor inv_scale(options.inv_scale);
  const detail::CTensor amax(options.amax);
  const rt_transpose_quantize_options c{sizeof(c), inv_scale, amax};
  detail::check(rt_transpose_quantize(detail::CTensor(src), detail::CTensor(q), detail::CTensor(q_t), &c,
                                      detail::CLaunch(launch)));
}

/// None, one or two vectors: `{}`, `{s}` or `{s, r}`. Each has a factor for every column of a row, or of the width.
struct ScaleVectors {
  constexpr ScaleVectors() noexcept = default;
  constexpr ScaleVectors(const Tensor& one, const Tensor& other = {}) noexcept : first(one), second(other) {}

  Tensor first;
  Tensor second;
};

namespace detail {

template <typename COptions, typename Options>
void set_rotation(COptions& c, const Options& options, const CTensor& first, const CTensor& second) {
  c.width = options.width;
  c.pre[0] = first;
  c.pre[1] = second;
  c.scale = options.scale;
  c.matrix = options.matrix.handle();
}

}  // namespace detail

struct HadamardOptions {
  std::int64_t width = 0;  ///< Up to 32768, and it divides a row's length. docs/rotations.md says which there are.
  ScaleVectors pre{};
  ScaleVectors post{};
  float scale = 0;          ///< 0: 1 / sqrt(width).
  HadamardMatrix matrix{};  ///< Left out, the width's default.
};

/// out = H(x * pre * scale) * post, over each run of `width` columns. `out` may be `x`.
inline void hadamard(const Tensor& x, const Tensor& out, const HadamardOptions& options, const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor vectors[] = {CTensor(options.pre.first), CTensor(options.pre.second), CTensor(options.post.first),
                             CTensor(options.post.second)};
  const rt_hadamard_options c{sizeof(c),
                              options.scale,
                              options.width,
                              {vectors[0], vectors[1]},
                              {vectors[2], vectors[3]},
                              options.matrix.handle()};
  detail::check(rt_hadamard(CTensor(x), CTensor(out), &c, detail::CLaunch(launch)));
}

struct HadamardQuantizeOptions {
  std::int64_t width = 0;
  ScaleVectors pre{};
  float scale = 0;
  std::int64_t group = 0;  ///< From here on, as for `quantize`.
  float amax_floor = 0;
  bool pow2 = false;
  Format format = Format::none;
  ScaleLayout scale_layout = ScaleLayout::strided;
  ScaleRounding scale_rounding = ScaleRounding::up;
  Tensor inv_scale{};
  float amax_ceiling = 0;
  float q_max = 0;
  Formula formula = Formula::ratio;
  HadamardMatrix matrix{};
  bool per_matrix = false;
};

/// Rotates as `hadamard` does, and quantises as `quantize` does, in one launch.
inline void hadamard_quantize(const Tensor& x, const Tensor& q, const Tensor& scales,
                              const HadamardQuantizeOptions& options, const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor first(options.pre.first);
  const CTensor second(options.pre.second);
  const CTensor inv_scale(options.inv_scale);
  auto c = detail::zeroed<rt_hadamard_quantize_options>();
  detail::set_rotation(c, options, first, second);
  detail::set_quantizer(c, options, inv_scale);
  detail::check(rt_hadamard_quantize(CTensor(x), CTensor(q), CTensor(scales), &c, detail::CLaunch(launch)));
}

struct QuantizeOptions {
  std::int64_t group = 0;  ///< Columns that share a scale: a power of two from 32. 0 is the format's, or the whole row.
  float amax_floor = 0;    ///< The least that a group's largest magnitude counts as.
  bool pow2 = false;       ///< Round scales up to powers of two.
  Format format = Format::none;
  ScaleLayout scale_layout = ScaleLayout::strided;
  ScaleRounding scale_rounding = ScaleRounding::up;
  Tensor inv_scale{};      ///< One f32: NVFP4's global scale, or with no `scales`, what every value is multiplied by.
  float amax_ceiling = 0;  ///< Above 0, the most that a group's largest magnitude counts as.
  float q_max = 0;         ///< Above 0, the largest magnitude in q, in place of its type's.
  Formula formula = Formula::ratio;
  bool per_matrix = false;  ///< Lay out the scales of each matrix of a batch by themselves.
};

/// q * scales is x, to the precision of the format. docs/quantisation.md defines each one.
inline void quantize(const Tensor& x, const Tensor& q, const Tensor& scales, const QuantizeOptions& options = {},
                     const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor inv_scale(options.inv_scale);
  auto c = detail::zeroed<rt_quantize_options>();
  detail::set_quantizer(c, options, inv_scale);
  detail::check(rt_quantize(CTensor(x), CTensor(q), CTensor(scales), &c, detail::CLaunch(launch)));
}

/// dst = src, for up to five axes with any non-negative strides.
inline void copy(const Tensor& src, const Tensor& dst, const Launch& launch = {}) {
  detail::check(rt_copy(detail::CTensor(src), detail::CTensor(dst), detail::CLaunch(launch)));
}

enum class ReduceOp : std::int32_t { add = RT_REDUCE_ADD, min = RT_REDUCE_MIN, max = RT_REDUCE_MAX };

/// dst = op(dst, src), for f16, bf16, f32 and i32.
inline void reduce_into(const Tensor& src, const Tensor& dst, ReduceOp op, const Launch& launch = {}) {
  detail::check(rt_reduce_into(detail::CTensor(src), detail::CTensor(dst), static_cast<std::int32_t>(op),
                               detail::CLaunch(launch)));
}

/// A row of the table of `grouped_transpose`.
using TransposeEntry = rt_transpose_entry;

struct GroupedTransposeOptions {
  DType dtype{};       ///< Of the matrices.
  Tensor workspace{};  ///< Only for `Config::tma`: 256 bytes for each block, which one launch at a time may use.
};

/// Transposes every matrix of a table in device memory: i64 of shape [count, 6], each row a TransposeEntry.
inline void grouped_transpose(const Tensor& table, const GroupedTransposeOptions& options, const Launch& launch = {}) {
  const detail::CTensor workspace(options.workspace);
  const rt_grouped_transpose_options c{sizeof(c), static_cast<rt_dtype>(options.dtype), workspace};
  detail::check(rt_grouped_transpose(detail::CTensor(table), &c, detail::CLaunch(launch)));
}

}  // namespace rt

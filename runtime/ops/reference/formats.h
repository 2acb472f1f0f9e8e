// The formats of docs/quantisation.md, step by step, for the ops' references. It shares no code with the kernels.
#pragma once

#include <optional>
#include <span>

#include "base/types.h"
#include "rt/formats.h"

namespace rtk {

struct ReferenceFormat {
  DType element;  // u8 stands for int4.
  rt::Format format = rt::Format::none;
  rt::ScaleRounding rounding = rt::ScaleRounding::up;
  rt::Formula formula = rt::Formula::ratio;
  std::optional<float> inv_scale{};
  std::optional<float> static_scale{};  // Only `divide` uses it. Then `inv_scale` is its reciprocal.
  float amax_floor = 0;
  float amax_ceiling = 0;
  float q_max = 0;
  bool pow2 = false;

  /// Replaces a group's values by what is to be rounded to their codes, and returns its scale.
  float scale_group(std::span<float> values) const;

  /// Element `column` of the row of `q` that starts at `row`.
  void store(const Tensor& q, i64 row, i64 column, float value) const;
  float load(const Tensor& q, i64 row, i64 column) const;

 private:
  float limit() const;
  float scale_to_limit(float amax, std::span<float> values) const;
  float scale_by_exponent(float amax, std::span<float> values) const;
  float scale_twice(float amax, std::span<float> values) const;
};

/// A scale of type f32, e4m3 or e8m0, `offset` such elements into `scales`, whatever type that tensor has.
void store_scale(Tensor scales, DType type, i64 offset, float scale);
float load_scale(Tensor scales, DType type, i64 offset);

}  // namespace rtk

#include "ops/reference_math.h"

#include <algorithm>
#include <cmath>

#include "core/floats.h"

namespace rtk {

float load_float(const Tensor& tensor, i64 offset) { return static_cast<float>(load_number(tensor, offset)); }

void reference_transform(std::span<float> values, i64 width) {
  for (i64 stride = 1; stride < width; stride *= 2) {
    for (i64 at = 0; at < std::ssize(values); ++at) {
      if ((at & stride) != 0) continue;
      const float a = values[at];
      const float b = values[at + stride];
      values[at] = a + b;
      values[at + stride] = a - b;
    }
  }
}

float reference_quantize(std::span<const float> values, const Tensor& q, i64 offset, float amax_floor, bool pow2) {
  float amax = amax_floor;
  for (const float value : values) amax = std::isnan(value) ? amax : std::max(amax, std::fabs(value));
  amax = std::max(amax == 0 ? 1 : amax, std::ldexp(1.0F, -100));
  const auto limit = static_cast<float>(FloatFormat::of(q.dtype)->limit());
  float scale = amax / limit;
  if (int exponent = 0; pow2 && std::isfinite(scale) && std::frexp(scale, &exponent) != 0.5F)
    scale = std::ldexp(1.0F, exponent);
  for (const float value : values) store_number(q, offset++, pow2 ? value / scale : value * (limit / amax));
  return scale;
}

}  // namespace rtk

#include "ops/reference/math.h"

#include <algorithm>
#include <cmath>

#include "ops/reference/floats.h"

namespace rtk {

float load_float(const Tensor& tensor, i64 offset) { return static_cast<float>(load_number(tensor, offset)); }

float reference_sum_of_squares(std::span<const float> values) {
  if (values.size() <= 1) return values.empty() ? 0 : values[0] * values[0];
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return reference_sum_of_squares(values.first(half)) + reference_sum_of_squares(values.subspan(half));
}

float reference_logistic(float x, float tail) {
  if (std::isnan(x)) return x;
  if (x < -87.3365F) return 0;
  const float y = -std::min(x, 32.0F);
  // The product is exact in a double, so this rounds once.
  const auto k = static_cast<float>(std::nearbyint(double{y} * std::numbers::log2e_v<float>));
  const auto ln2_head = std::numbers::ln2_v<float>;
  const auto ln2_tail = static_cast<float>(std::numbers::ln2 - ln2_head);
  const float f = std::fma(-k, ln2_tail, std::fma(-k, ln2_head, y)) - tail;
  float power = 0;
  for (const float term : {1.3814467e-3F, 8.368781e-3F, 4.1668393e-2F, 1.666652e-1F, 4.9999994e-1F, 1.0F, 1.0F})
    power = std::fma(power, f, term);
  return 1 / (1 + std::ldexp(power, static_cast<int>(k)));
}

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

void reference_mix(std::span<float> values, const SignMatrix& matrix, i64 columns) {
  const int order = matrix.order;
  const std::vector<float> before(values.begin(), values.end());
  for (i64 at = 0; at < std::ssize(values); ++at) {
    const i64 row = at / columns % order;
    const auto sign = [&](int k) { return static_cast<float>(matrix.signs[row * order + k]); };
    const auto x = [&](int k) { return before[at + (k - row) * columns]; };
    const auto pair = [&](int k) { return order == 1 ? x(k) : x(k) + sign(k) * sign(k + 1) * x(k + 1); };
    const auto four = [&](int k) {
      return sign(k) * (order < 4 ? pair(k) : pair(k) + sign(k) * sign(k + 2) * pair(k + 2));
    };
    values[at] = four(0);
    for (int k = 4; k < order; k += 4) values[at] += four(k);
  }
}

}  // namespace rtk

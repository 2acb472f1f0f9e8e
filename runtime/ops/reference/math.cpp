#include "ops/reference/math.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/reference/floats.h"

namespace rtk {
namespace {

/// By Horner's rule, from the highest power down.
float polynomial(float x, std::initializer_list<float> terms) {
  float sum = 0;
  for (const float term : terms) sum = std::fma(sum, x, term);
  return sum;
}

/// e^(x + tail) as fraction * 2^k.
struct Power {
  Power(float x, float tail) {
    // The product is exact in a double, so this rounds once.
    const auto whole = static_cast<float>(std::nearbyint(double{x} * std::numbers::log2e_v<float>));
    const auto ln2_head = std::numbers::ln2_v<float>;
    const auto ln2_tail = static_cast<float>(std::numbers::ln2 - ln2_head);
    const float f = std::fma(-whole, ln2_tail, std::fma(-whole, ln2_head, x)) + tail;
    fraction = polynomial(f, {1.3814467e-3F, 8.368781e-3F, 4.1668393e-2F, 1.666652e-1F, 4.9999994e-1F, 1.0F, 1.0F});
    k = static_cast<int>(whole);
  }

  float fraction;
  int k;
};

/// The chance that a standard normal variable is above `a`.
float upper_tail(float a, bool has_tail) {
  if (!(a <= 13)) return std::isnan(a) ? a : 0;
  const float t = 1 / std::fma(a, 0.3125F, 1.0F);
  const float smooth = t * polynomial(t, {3.5124633e-2F, -1.3491604e-1F, 1.3875431e-1F, -2.9688955e-3F, 1.0453326e-1F,
                                          1.09951235e-1F, 1.2485597e-1F, 1.2466562e-1F});
  const float half = a * -0.5F, exponent = half * a;
  const Power power(exponent, has_tail ? std::fma(half, a, -exponent) : 0);
  return std::ldexp(smooth * power.fraction, power.k);
}

}  // namespace

float load_float(const Tensor& tensor, i64 offset) { return static_cast<float>(load_number(tensor, offset)); }

float reference_sum(std::span<const float> values) {
  if (values.size() <= 1) return values.empty() ? 0 : values[0] + 0.0F;
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return reference_sum(values.first(half)) + reference_sum(values.subspan(half));
}

float reference_sum_of_squares(std::span<const float> values) {
  if (values.size() <= 1) return values.empty() ? 0 : values[0] * values[0];
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return reference_sum_of_squares(values.first(half)) + reference_sum_of_squares(values.subspan(half));
}

float reference_logistic(float x, float tail) {
  if (std::isnan(x)) return x;
  if (x < -87.3365F) return 0;
  const Power power(-std::min(x, 32.0F), -tail);
  return 1 / (1 + std::ldexp(power.fraction, power.k));
}

float reference_exp(float x) {
  if (std::isnan(x)) return x;
  const Power power(std::clamp(x, -104.0F, 89.0F), 0);
  return std::ldexp(power.fraction, power.k);
}

float reference_log(float x) {
  if (!(x > 0) || std::isinf(x)) return std::log(x);
  int k = 0;
  float fraction = std::frexp(x, &k);
  if (fraction < std::numbers::sqrt2_v<float> / 2) fraction *= 2, --k;
  const float f = fraction - 1;
  const float series = polynomial(f, {-7.777935e-2F, 1.2777284e-1F, -1.3114052e-1F, 1.4196154e-1F, -1.6627093e-1F,
                                      2.0001636e-1F, -2.5000778e-1F, 3.3333325e-1F, -4.9999997e-1F});
  return std::fma(static_cast<float>(k), std::numbers::ln2_v<float>, std::fma(f * f, series, f));
}

float reference_tanh(float x) {
  const float a = std::fabs(x);
  if (!(a < 0.625F)) return std::copysign(1 - 2 * reference_logistic(-2 * a, 0), x);
  const float series = polynomial(a * a, {-6.096937e-3F, 2.0997355e-2F, -5.3850953e-2F, 1.3332771e-1F, -3.3333328e-1F});
  return std::copysign(std::fma(a * (a * a), series, a), x);
}

float reference_erf(float x) {
  const float a = std::fabs(x);
  if (!(a < 1)) return std::copysign(1 - 2 * upper_tail(a * std::numbers::sqrt2_v<float>, false), x);
  return x * polynomial(a * a, {7.853858e-5F, -8.0101925e-4F, 5.1883277e-3F, -2.6853811e-2F, 1.12835854e-1F,
                                -3.7612626e-1F, 1.1283791F});
}

float reference_normal_cdf(float x, bool has_tail) {
  const float tail = upper_tail(std::fabs(x), has_tail);
  return x < 0 ? tail : 1 - tail;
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

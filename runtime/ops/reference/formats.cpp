#include "ops/reference/formats.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/reference/floats.h"

namespace rtk {
namespace {

using rt::Format;

constexpr float e2m1_magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
constexpr int least_mx_exponent = -127;

u64 encode_e2m1(float value) {
  u64 code = 0;
  for (; code < 7; ++code) {
    const float tie = (e2m1_magnitudes[code] + e2m1_magnitudes[code + 1]) / 2;
    if (std::fabs(value) < tie || (std::fabs(value) == tie && code % 2 == 0)) break;
  }
  return code + (std::signbit(value) ? 8 : 0);
}

float short_of_infinity(float factor) { return std::isinf(factor) ? std::copysign(FLT_MAX, factor) : factor; }

}  // namespace

float ReferenceFormat::limit() const {
  if (q_max != 0) return q_max;
  switch (element) {
    case DType::i8: return 127;
    case DType::u8: return 7;
    case DType::e2m1x2: return 6;
    default: return static_cast<float>(FloatFormat::of(element)->limit());
  }
}

float ReferenceFormat::scale_group(std::span<float> values) const {
  if (format == Format::none && inv_scale) {
    const bool divides = static_scale && formula == rt::Formula::divide;
    for (float& value : values)
      value = divides ? value / (*static_scale != 0 ? *static_scale : std::ldexp(1.0F, -149))
                      : value * short_of_infinity(*inv_scale);
    return 1;
  }
  if (FloatFormat::of(element) == nullptr && !std::ranges::all_of(values, [](float v) { return std::isfinite(v); })) {
    std::ranges::fill(values, 0.0F);
    return NAN;
  }
  float amax = 0;
  for (const float value : values) amax = std::fmax(amax, std::fabs(value));
  amax = std::max(amax_ceiling != 0 ? std::min(amax, amax_ceiling) : amax, amax_floor);
  if (format == Format::nvfp4) return scale_twice(amax, values);
  const bool is_mx = format == Format::mxfp8 || format == Format::mxfp4;
  return is_mx ? scale_by_exponent(amax, values) : scale_to_limit(amax, values);
}

float ReferenceFormat::scale_to_limit(float amax, std::span<float> values) const {
  amax = std::max(amax == 0 ? 1 : amax, std::ldexp(1.0F, -100));
  const float top = limit();
  float scale = amax / top;
  if (int exponent = 0; pow2 && std::isfinite(scale) && std::frexp(scale, &exponent) != 0.5F)
    scale = std::ldexp(1.0F, exponent);
  for (float& value : values) {
    value = pow2 || formula == rt::Formula::divide ? value / scale
            : formula == rt::Formula::reciprocal   ? value * (1 / scale)
                                                   : value * (top / amax);
  }
  return scale;
}

float ReferenceFormat::scale_by_exponent(float amax, std::span<float> values) const {
  if (std::isinf(amax)) {
    for (float& value : values) value *= 0;
    return NAN;
  }
  int exponent = least_mx_exponent;
  if (amax > 0) {
    double rounded = amax;
    if (rounding == rt::ScaleRounding::even) {
      const int mantissa_bits = element == DType::e2m1x2 ? 1 : FloatFormat::of(element)->mantissa_bits;
      const double place = std::ldexp(1.0, std::ilogb(amax) - mantissa_bits);
      rounded = std::floor(amax / place + 0.5) * place;
    }
    exponent = std::ilogb(rounded) - std::ilogb(limit());
    if (rounding == rt::ScaleRounding::up && amax > std::ldexp(double{limit()}, exponent)) ++exponent;
    exponent = std::max(exponent, least_mx_exponent);
  }
  for (float& value : values) value = std::ldexp(value, -exponent);
  return std::ldexp(1.0F, exponent);
}

float ReferenceFormat::scale_twice(float amax, std::span<float> values) const {
  const FloatFormat& e4m3 = *FloatFormat::of(DType::e4m3);
  const float global = inv_scale.value_or(1);
  const auto scale = static_cast<float>(e4m3.decode(e4m3.encode(amax * (1.0F / 6) * short_of_infinity(global))));
  const bool vanishes = scale == 0 || !std::isfinite(global / scale);
  for (float& value : values) value = vanishes ? 0 : value * (global / scale);
  return scale;
}

void ReferenceFormat::store(const Tensor& q, i64 row, i64 column, float value) const {
  const float top = limit();
  value = std::clamp(value, -top, top);
  if (const FloatFormat* const fp8 = FloatFormat::of(element)) return store_bits(q, row + column, fp8->encode(value));
  const i64 integer = std::isnan(value) ? -128 : std::lrint(value);
  if (element == DType::i8) return store_bits(q, row + column, integer);
  const u64 code = element == DType::e2m1x2 ? encode_e2m1(value) : integer & 15;
  const i64 at = row + column / 2;
  store_bits(q, at, column % 2 == 0 ? code : load_bits(q, at) + 16 * code);
}

float ReferenceFormat::load(const Tensor& q, i64 row, i64 column) const {
  if (const FloatFormat* const fp8 = FloatFormat::of(element))
    return static_cast<float>(fp8->decode(load_bits(q, row + column)));
  if (element == DType::i8) return static_cast<std::int8_t>(load_bits(q, row + column));
  const int code = static_cast<int>(load_bits(q, row + column / 2) >> column % 2 * 4 & 15);
  if (element == DType::u8) return static_cast<float>(code < 8 ? code : code - 16);
  return code < 8 ? e2m1_magnitudes[code] : -e2m1_magnitudes[code - 8];
}

void store_scale(Tensor scales, DType type, i64 offset, float scale) {
  scales.dtype = type;
  if (type != DType::e8m0) return store_number(scales, offset, scale);
  store_bits(scales, offset, std::isfinite(scale) ? std::ilogb(scale) - least_mx_exponent : 255);
}

float load_scale(Tensor scales, DType type, i64 offset) {
  scales.dtype = type;
  if (type != DType::e8m0) return static_cast<float>(load_number(scales, offset));
  const auto byte = static_cast<int>(load_bits(scales, offset));
  return byte == 255 ? NAN : std::ldexp(1.0F, byte + least_mx_exponent);
}

}  // namespace rtk

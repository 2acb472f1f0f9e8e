#include "ops/reference/floats.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace rtk {
namespace {

using Specials = FloatFormat::Specials;

constexpr FloatFormat e4m3{4, 3, 7, Specials::nan_only};
constexpr FloatFormat e5m2{5, 2, 15, Specials::ieee};
constexpr FloatFormat e4m3fnuz{4, 3, 8, Specials::fnuz};
constexpr FloatFormat e5m2fnuz{5, 2, 16, Specials::fnuz};
constexpr FloatFormat f16{5, 10, 15, Specials::ieee};
constexpr FloatFormat bf16{8, 7, 127, Specials::ieee};
constexpr FloatFormat f32{8, 23, 127, Specials::ieee};
constexpr FloatFormat f64{11, 52, 1023, Specials::ieee};

u64 sign_bit(const FloatFormat& format) { return u64{1} << (format.exponent_bits + format.mantissa_bits); }

u64 largest_finite_code(const FloatFormat& format) {
  const u64 top = sign_bit(format) - 1;
  if (format.specials == Specials::ieee) return top - (u64{1} << format.mantissa_bits);
  return format.specials == Specials::nan_only ? top - 1 : top;
}

/// Within the range of normal doubles, which holds every power that the narrower formats need.
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(exponent + f64.bias) << 52); }

template <typename Bits>
u64 load_as(const Tensor& tensor, i64 offset) {
  Bits bits = 0;
  std::memcpy(&bits, static_cast<const Bits*>(tensor.data) + offset, sizeof(bits));
  return bits;
}

template <typename Bits>
void store_as(const Tensor& tensor, i64 offset, u64 wide) {
  const auto bits = static_cast<Bits>(wide);
  std::memcpy(static_cast<Bits*>(tensor.data) + offset, &bits, sizeof(bits));
}

}  // namespace

const FloatFormat* FloatFormat::of(DType dtype) {
  switch (dtype) {
    case DType::e4m3: return &e4m3;
    case DType::e5m2: return &e5m2;
    case DType::e4m3fnuz: return &e4m3fnuz;
    case DType::e5m2fnuz: return &e5m2fnuz;
    case DType::f16: return &f16;
    case DType::bf16: return &bf16;
    case DType::f32: return &f32;
    case DType::f64: return &f64;
    default: return nullptr;
  }
}

double FloatFormat::decode(u64 bits) const {
  if (this == &f64) return std::bit_cast<double>(bits);
  const u64 code = bits & (sign_bit(*this) - 1);
  const double sign = bits == code ? 1 : -1;
  const u64 largest = largest_finite_code(*this);
  if (specials == Specials::ieee && code == largest + 1) return sign * std::numeric_limits<double>::infinity();
  if (code > largest || (specials == Specials::fnuz && bits == sign_bit(*this))) return std::nan("");

  const int exponent = std::max(static_cast<int>(code >> mantissa_bits), 1);
  const u64 steps = code - (static_cast<u64>(exponent - 1) << mantissa_bits);
  return sign * static_cast<double>(steps) * power_of_two(exponent - bias - mantissa_bits);
}

u64 FloatFormat::encode(double value) const {
  if (this == &f64) return std::bit_cast<u64>(value);
  if (std::isnan(value)) return specials == Specials::fnuz ? sign_bit(*this) : sign_bit(*this) - 1;

  // Count the steps of the value's own binade. A count that rounds up into the next binade carries by itself.
  const double magnitude = std::clamp(std::fabs(value), 0.0, power_of_two(bias + 2));
  const int exponent = magnitude < power_of_two(1 - bias) ? 1 : std::ilogb(magnitude) + bias;
  const double steps = std::nearbyint(magnitude * power_of_two(bias + mantissa_bits - exponent));
  const u64 code = (static_cast<u64>(exponent - 1) << mantissa_bits) + static_cast<u64>(steps);

  const bool saturates = sign_bit(*this) == 0x80;
  const bool negative = std::signbit(value) && (code != 0 || specials != Specials::fnuz);
  return std::min(code, largest_finite_code(*this) + (saturates ? 0 : 1)) | (negative ? sign_bit(*this) : 0);
}

double FloatFormat::limit() const { return decode(largest_finite_code(*this)); }

u64 load_bits(const Tensor& tensor, i64 offset) {
  switch (size_of(tensor.dtype)) {
    case 1: return load_as<u8>(tensor, offset);
    case 2: return load_as<std::uint16_t>(tensor, offset);
    case 4: return load_as<u32>(tensor, offset);
    default: return load_as<u64>(tensor, offset);
  }
}

void store_bits(const Tensor& tensor, i64 offset, u64 bits) {
  switch (size_of(tensor.dtype)) {
    case 1: store_as<u8>(tensor, offset, bits); break;
    case 2: store_as<std::uint16_t>(tensor, offset, bits); break;
    case 4: store_as<u32>(tensor, offset, bits); break;
    default: store_as<u64>(tensor, offset, bits);
  }
}

double load_number(const Tensor& tensor, i64 offset) {
  return FloatFormat::of(tensor.dtype)->decode(load_bits(tensor, offset));
}

void store_number(const Tensor& tensor, i64 offset, double value) {
  store_bits(tensor, offset, FloatFormat::of(tensor.dtype)->encode(value));
}

}  // namespace rtk

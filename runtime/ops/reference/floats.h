// The floating-point formats, defined by arithmetic on doubles. The references use this; it shares nothing with the
// bit tricks and hardware conversions of the kernels that they check.
#pragma once

#include "base/types.h"

namespace rtk {

struct FloatFormat {
  enum class Specials : u8 {
    ieee,      // The top exponent holds the infinities and NaNs.
    nan_only,  // Only the top code is NaN.
    fnuz,      // The code of -0 is the one NaN.
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  /// Null for an integer type.
  static const FloatFormat* of(DType dtype);

  double decode(u64 bits) const;

  /// Rounds to nearest even. The 8-bit formats saturate, infinities too; the others overflow to infinity.
  u64 encode(double value) const;

  /// The largest finite value.
  double limit() const;
};

constexpr bool is_integer(DType dtype) { return dtype >= DType::u8 && dtype <= DType::i64; }

/// The element `offset` elements from a host tensor's first, as its bits or as the number that they stand for.
u64 load_bits(const Tensor& tensor, i64 offset);
void store_bits(const Tensor& tensor, i64 offset, u64 bits);
double load_number(const Tensor& tensor, i64 offset);
void store_number(const Tensor& tensor, i64 offset, double value);

}  // namespace rtk

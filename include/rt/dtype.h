// The element types, and the one table of their names, sizes and codes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rt/c/base.h"

namespace rt {

enum class DType : std::int32_t {
  u8 = RT_U8,
  i8 = RT_I8,
  i16 = RT_I16,
  i32 = RT_I32,
  i64 = RT_I64,
  e4m3 = RT_E4M3,
  e5m2 = RT_E5M2,
  e4m3fnuz = RT_E4M3FNUZ,
  e5m2fnuz = RT_E5M2FNUZ,
  f16 = RT_F16,
  bf16 = RT_BF16,
  f32 = RT_F32,
  f64 = RT_F64,
  e2m1x2 = RT_E2M1X2,  ///< Two 4-bit floats in a byte, the even column in its low half.
  e8m0 = RT_E8M0,      ///< A power of two: its exponent plus 127, or 255 for NaN.
};

namespace detail {

struct DTypeFacts {
  DType dtype;
  std::string_view name;
  std::string_view torch_name;  ///< NumPy, CuPy and JAX use the same.
  int bytes;
  int dlpack_code;  ///< A DLDataTypeCode.
};

/// In the order of the C ABI's numbers, which start at 1.
inline constexpr auto dtypes = std::to_array<DTypeFacts>({
    {DType::u8, "u8", "uint8", 1, 1},
    {DType::i8, "i8", "int8", 1, 0},
    {DType::i16, "i16", "int16", 2, 0},
    {DType::i32, "i32", "int32", 4, 0},
    {DType::i64, "i64", "int64", 8, 0},
    {DType::e4m3, "e4m3", "float8_e4m3fn", 1, 10},
    {DType::e5m2, "e5m2", "float8_e5m2", 1, 12},
    {DType::e4m3fnuz, "e4m3fnuz", "float8_e4m3fnuz", 1, 11},
    {DType::e5m2fnuz, "e5m2fnuz", "float8_e5m2fnuz", 1, 13},
    {DType::f16, "f16", "float16", 2, 2},
    {DType::bf16, "bf16", "bfloat16", 2, 4},
    {DType::f32, "f32", "float32", 4, 2},
    {DType::f64, "f64", "float64", 8, 2},
    {DType::e2m1x2, "e2m1x2", "float4_e2m1fn_x2", 1, 17},
    {DType::e8m0, "e8m0", "float8_e8m0fnu", 1, 14},
});

}  // namespace detail

/// Bytes in one element; 0 for a value that is no DType.
constexpr int size_of(DType dtype) noexcept {
  const std::size_t row = static_cast<std::size_t>(dtype) - 1;
  return row < detail::dtypes.size() ? detail::dtypes[row].bytes : 0;
}

}  // namespace rt

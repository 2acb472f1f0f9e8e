// The vocabulary of the runtime. Its internals live in `rtk`, and share the public value types of `rt`.
#pragma once

#include <bit>
#include <cstdint>

#include "rt/error.h"
#include "rt/launch.h"
#include "rt/tensor.h"

namespace rtk {

using i64 = std::int64_t;
using u8 = std::uint8_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

using rt::Config;
using rt::Device;
using rt::DeviceKind;
using rt::Dims;
using rt::DType;
using rt::Error;
using rt::ErrorKind;
using rt::Launch;
using rt::Tensor;

constexpr i64 ceil_div(i64 value, i64 divisor) { return (value + divisor - 1) / divisor; }
constexpr i64 round_up(i64 value, i64 step) { return ceil_div(value, step) * step; }
constexpr bool is_pow2(i64 value) { return value > 0 && (value & (value - 1)) == 0; }
constexpr int ceil_log2(i64 value) { return value <= 1 ? 0 : static_cast<int>(std::bit_width(u64(value - 1))); }

inline std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace rtk

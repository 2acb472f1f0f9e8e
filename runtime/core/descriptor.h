// A TMA descriptor before the driver encodes it, and the rules of cuTensorMapEncodeTiled. No GPU is needed.
#pragma once

#include <array>

#include "base/text.h"
#include "base/types.h"

namespace rtk {

/// For each of TMA's rules.
template <typename... Parts>
void require_of_map(bool holds, const Parts&... parts) {
  if (!holds) refuse("tensor map: ", parts...);
}

/// Dimensions count from the innermost.
struct DescriptorFields {
  /// The values of CUtensorMapDataType.
  enum class Element : u8 { u8 = 0, u16 = 1, u32 = 2, i32 = 3, u64 = 4, i64 = 5, f16 = 6, f32 = 7, f64 = 8, bf16 = 9 };

  static constexpr int max_rank = 5;
  static constexpr int max_box_side = 256;
  static constexpr u64 max_size = u64{1} << 32;
  static constexpr u64 stride_limit = u64{1} << 40;

  void* address;
  Element element;
  int rank;
  std::array<u64, max_rank> sizes;
  std::array<u64, max_rank> strides;  // In bytes. The first is not used.
  std::array<u32, max_rank> box;
  int swizzle_bytes;
  bool fill_nan;

  int element_bytes() const;

  /// Refuses just what the driver does, and names the rule.
  void check() const;
};

}  // namespace rtk

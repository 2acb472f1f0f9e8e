// What the host and the kernels of tensor_scale agree on.
#pragma once

#include "common/floats.h"
#include "rows/params.h"

namespace rt::builtin {

/// The rows are cut into pieces: Vectors if they are aligned, and else elements.
struct TensorScaleOpParams {
  enum class Step : u8 { whole, start, fold };  // The first is both of the others, for one block or task.

  RowTensor x;
  u64 pieces;
  Divisor in_row;
  Divisor heads;
  f32* scale;
  f32 least_amax;
  f32 q_max;
  Step step;
  bool starts_next_early;

  /// Whether the pieces lie end to end.
  RT_FN bool is_flat() const { return in_row.value == pieces; }

  template <typename T, int piece>
  RT_FN const T* address(u64 number, bool flat) const {
    if (flat) return static_cast<const T*>(x.data) + number * piece;
    const auto [row, place] = divide(number, in_row);
    const auto [token, head] = divide(row, heads);
    return x.row<const T>(static_cast<i64>(token), static_cast<u32>(head)) + place * piece;
  }

  /// Scales are ordered as their bits are, with NaN above all, so the largest of the parts' is the whole tensor's.
  RT_FN i32 bits_of_scale(u32 largest) const {
    return bit_cast<i32>(bit_cast<f32>(max(largest, bit_cast<u32>(least_amax))) / q_max) & f32_magnitude;
  }
};

/// Of a thread on a GPU, at once.
constexpr int pieces_in_flight = 8;

}  // namespace rt::builtin

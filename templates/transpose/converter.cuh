// The arithmetic of a quantising transpose on a GPU, for one thread's share of one matrix: fp8(src * inv_scale), and
// max |src|.
#pragma once

#include "common/formats.h"
#include "transpose/tile.cuh"

namespace rt::builtin {

template <typename In, typename Out>
class Converter {
 public:
  RT_FN Converter(const QuantizingParams& params, i64 matrix)
      : amax_(params.amax + matrix * params.amax_stride),
        seen_(amax_ != nullptr ? load<i32>(amax_) : 0),
        group_(0, {params.inv_scale != nullptr ? load<f32>(params.inv_scale + matrix * params.inv_scale_stride) : 1}) {}

  RT_FN Out operator()(In raw) {
    const f32 value = widen(raw);
    largest_ = max_magnitude(largest_, value);
    return {static_cast<u8>(group_.template encode<1>(&value))};
  }

  /// Only the elements whose bits are set in `counted` count towards the maximum.
  RT_FN auto operator()(const Vector& raw, u32 counted = ~0U) {
    f32 values[vector_length<In>];
    widen_vector<In>(raw, values);
#pragma unroll
    for (int e = 0; e < vector_length<In>; ++e) {
      if ((counted >> e & 1) != 0) largest_ = max_magnitude(largest_, values[e]);
    }
    Words<vector_length<In> / 4> words;
#pragma unroll
    for (int i = 0; i < vector_length<In> / 4; ++i) words.word[i] = group_.template encode<4>(values + 4 * i);
    return words;
  }

  /// Every lane calls it. A warp offers its maximum unless what was there is as large, which soon it nearly always is.
  RT_FN void offer_maximum() const {
    const auto bits = static_cast<i32>(warp_max(bit_cast<u32>(largest_)));
    if (amax_ != nullptr && bits > seen_ && thread_index() % wave_size == 0) atomic_max(amax_, bits);
  }

 private:
  i32* amax_;
  i32 seen_;
  typename Format<Out, ScaleRule::given>::Group group_;
  f32 largest_ = 0;
};

/// Stores those of a Vector's codes whose bits are set in `wanted`: as one piece if it can, and otherwise singly.
template <typename Out, typename Codes>
RT_FN void store_codes(Out* to, const Codes& codes, u32 wanted = ~0U) {
  constexpr u32 all = (1U << sizeof(Codes)) - 1;
  if ((wanted & all) == all && misalignment<sizeof(Codes)>(to) == 0) return store(to, codes);
  if (wanted == 0) return;
#pragma unroll
  for (u32 e = 0; e < sizeof(Codes); ++e)
    store_if((wanted >> e & 1) != 0, to + e, static_cast<u8>(codes.word[e / 4] >> e % 4 * 8));
}

/// An aligned Vector of the source in which a tile's stretch of a row begins or ends. If it straddles two tiles, both
/// convert it, and the left one writes it to q whole. So a Vector is cut only at the ends of the row itself.
template <typename In>
class EndVector {
 public:
  EndVector() = default;

  /// The stretch has `count` elements from `start` on, and the row has `before` more on its left and `after` on its
  /// right. There is no such Vector at an end of the stretch that is aligned.
  RT_FN EndVector(const TransposeParams& params, const In* start, int count, bool is_right, i64 before, i64 after) {
    const int head = -static_cast<int>(misalignment<sizeof(Vector)>(start));
    column = is_right ? count - ((count - head) & (length - 1)) : head;
    exists = is_right ? column >= 0 && column < count : column < 0;
    if (!exists) return;
    raw = load_inside_source(params, start + column);
    const int end = static_cast<int>(min<i64>(count + after - column, length));
    owned = !is_right && before > 0 ? 0 : (1U << end) - (1U << max(-column, 0));
  }

  bool exists = false;
  int column = 0;  // Counted from the stretch's start.
  u32 owned = 0;   // A bit for each element that is this tile's to write.
  Vector raw{};

 private:
  static constexpr int length = vector_length<In>;
};

}  // namespace rt::builtin

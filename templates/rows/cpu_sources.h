// The first stage of a row kernel on the CPU. A source gives a row a chunk at a time, in the type of its inputs.
#pragma once

#include "rows/activation.h"
#include "rows/cpu_transform.h"

namespace rt::device {

/// Where one row lies in every tensor.
struct RowIndex {
  i64 token;
  u32 head;

  template <typename T>
  RT_FN T* in(const RowTensor& tensor) const {
    return tensor.row<T>(token, head);
  }
};

template <typename Spec>
class CpuSource {
  using T = typename Spec::In;

 public:
  /// A norm goes over the whole row here, and stores its residual.
  RT_FN CpuSource(const RowParams& params, RowIndex row) : params_(params), row_(row) {
    if constexpr (Spec::source == SourceKind::norm)
      r_ = 1 / square_root(sum_of_squares() / static_cast<f32>(params.n) + params.eps);
  }

  /// `count` columns, which are either x's own or made in `room`. `writes` is false where they are only passed over.
  RT_FN const T* chunk(i64 column, int count, T* __restrict room, bool writes) const {
    if constexpr (Spec::source == SourceKind::plain) return input(0) + column;
    if constexpr (Spec::source == SourceKind::norm) normalise(column, count, room, writes);
    if constexpr (Spec::source == SourceKind::gated) gate(column, count, room);
    return room;
  }

 private:
  static constexpr int block = 256;

  RT_FN const T* input(int which) const { return row_.in<const T>(params_.inputs[which]); }
  RT_FN static f32 rounded(f32 value) { return widen(narrow<T>(value)); }

  RT_FN f32 sum_of_squares() const {
    f32 subtrees[64];
    u64 blocks = 0;
    for (i64 column = 0; column < params_.n; column += block, ++blocks) {
      const int count = static_cast<int>(min<i64>(block, params_.n - column));
      const T* h = input(0) + column;
      if constexpr (Spec::has_residual) {
        T* const sums = row_.in<T>(params_.residual_out) + column;
        for (int i = 0; i < count; ++i) sums[i] = add(h[i], input(1)[column + i]);
        h = sums;
      }
      f32 squares[block] = {};
      for (int i = 0; i < count; ++i) squares[i] = widen(h[i]) * widen(h[i]);
      for (int half = block / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i) squares[i] = squares[2 * i] + squares[2 * i + 1];
      }
      int level = 0;
      for (; (blocks >> level & 1) != 0; ++level) squares[0] += subtrees[level];
      subtrees[level] = squares[0];
    }
    f32 sum = 0;
    for (int level = 0; blocks >> level != 0; ++level) sum += (blocks >> level & 1) != 0 ? subtrees[level] : 0;
    return sum;
  }

  RT_FN void normalise(i64 column, int count, T* __restrict room, bool writes) const {
    const T* const h = (Spec::has_residual ? row_.in<const T>(params_.residual_out) : input(0)) + column;
    const auto* const weight = static_cast<const typename Spec::Weight*>(params_.weight) + column;
    for (int i = 0; i < count; ++i) {
      const f32 unit = widen(h[i]) * r_;
      room[i] =
          narrow<T>((Spec::round_before_weight ? rounded(unit) : unit) * (widen(weight[i]) + params_.weight_offset));
    }
    if (Spec::keeps_normed && writes) __builtin_memcpy(row_.in<T>(params_.normed) + column, room, count * sizeof(T));
  }

  RT_FN void gate(i64 column, int count, T* __restrict room) const {
    const f32 limit = rounded(params_.clamp);
    for (int i = 0; i < count; ++i) {
      f32 g = widen(input(0)[(column + i) * params_.column_strides[0]]);
      f32 up = widen(input(1)[(column + i) * params_.column_strides[1]]);
      if constexpr (Spec::clamps) {
        g = g > limit ? limit : g;
        up = up > limit ? limit : up < -limit ? -limit : up;
      }
      if constexpr (Spec::activation == Activation::swiglu_oai) up = rounded(up + 1);
      room[i] = narrow<T>(rounded(activate<Spec::activation, T>(g)) * up);
    }
  }

  const RowParams& params_;
  RowIndex row_;
  f32 r_ = 0;
};

}  // namespace rt::device

// rope on the CPU: T(a * cos - b * sin) and T(b * cos + a * sin). A pair's columns may lie far apart, so it works on a
// whole chunk, after the chain. A chunk is whole heads.
#pragma once

#include "rows/cpu/pairs.h"
#include "rows/cpu/row.h"
#include "rows/indices.h"
#include "rows/stages/rope.h"

namespace rt::builtin {

template <typename Spec>
class Rope {
  using T = typename Spec::In;
  using Own = typename Spec::Turning;
  using Table = typename Own::Table;
  static constexpr int half = Own::width / 2;

 public:
  RT_FN explicit Rope(const typename Spec::Params& params) : own_(params.rope) {}

  /// A token's heads share their angles.
  RT_FN void start(RowIndex row) {
    const i64 at = own_.positions.tensor.offset(row.token, row.head);
    if (at == angles_of_) return;
    angles_of_ = at;
    for (int axis = 0; axis < (Own::is_multimodal ? position_axes : 1); ++axis) {
      const Index position(own_.positions, at + axis * own_.axis_stride);
      const bool exists = position.has_row(own_.positions);
      const Table* const from =
          static_cast<const Table*>(own_.table) + (exists ? position.row() : 0) * own_.table_stride;
      for (int j = 0; j < half; ++j) {
        if (axis != 0 && load_index(own_.axes, own_.axes_are_wide, j) != axis) continue;
        cosines_[j] = exists ? widen(from[j]) : 0;
        sines_[j] = exists ? widen(from[half + j]) : 0;
      }
    }
  }

  RT_FN void apply(T* values, Chunk chunk) const {
    if (Own::head_dim == 0 && chunk.first != 0) return;
    for (int head = 0; head < chunk.count; head += Own::head_dim != 0 ? Own::head_dim : chunk.count) {
      T* const turning = values + head + Own::offset;
      in_steps<pair_lanes>(half, [&](i64 j, int count) RT_INLINE { turn(turning, j, count); });
    }
  }

 private:
  RT_FN void turn(T* turning, i64 j, int count) const {
    const Pair cosines = load_first<Pair>(cosines_ + j, count), sines = load_first<Pair>(sines_ + j, count);
    if constexpr (Own::style == RopeStyle::neox) {
      const Pair a = widen_lanes<pair_lanes>(turning + j, count),
                 b = widen_lanes<pair_lanes>(turning + half + j, count);
      store_first(turning + j, in_columns(a * cosines - b * sines), count);
      store_first(turning + half + j, in_columns(b * cosines + a * sines), count);
    } else {
      const auto both = load_first<Simd<Bits<sizeof(T)>, 2 * pair_lanes>>(turning + 2 * j, 2 * count);
      const Pair a = widen_lanes<T>(Packed<T>(both.even)), b = widen_lanes<T>(Packed<T>(both.odd));
      const auto turned =
          shuffle<2 * pair_lanes>(in_columns(a * cosines - b * sines), in_columns(b * cosines + a * sines),
                                  [](int lane) { return lane % 2 * pair_lanes + lane / 2; });
      store_first(turning + 2 * j, turned, 2 * count);
    }
  }

  RT_FN static Packed<T> in_columns(Pair pair) {
    return convert_lanes(pair, [](f32 value) { return narrow<T>(value); });
  }

  const RopeParams& own_;
  i64 angles_of_ = -1;
  f32 cosines_[half];
  f32 sines_[half];
};

}  // namespace rt::builtin

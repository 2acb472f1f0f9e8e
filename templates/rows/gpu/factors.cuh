// The factors that a lane's columns are multiplied by, before the transform or after it.
#pragma once

#include "rows/gpu/staging.cuh"
#include "rows/stages/rotate.h"

namespace rt::builtin {

template <u32 width>
RT_FN u32 in_vector(u32 column, bool repeats) {
  if constexpr ((width & (width - 1)) == 0) return column & (repeats ? width - 1 : ~0U);
  return repeats ? column % width : column;
}

/// A run of one vector, for a tile's columns. A tile starts where a vector that repeats does.
template <typename Spec, typename T, int count>
RT_FN void read_factors(const FactorVectors& vectors, int which, const Tile& tile, u32 column, f32* factors) {
  const bool repeats = vectors.repeats[which];
  const T* const start = static_cast<const T*>(vectors.data[which]) + (repeats ? 0 : tile.column);
  load_run<count>(start + in_vector<Spec::width>(column, repeats), factors);
}

/// The product of two vectors. One of type None counts as 1.
template <typename Spec, typename A, typename B, int count>
RT_FN void read_product(const FactorVectors& vectors, const Tile& tile, u32 column, f32* product) {
#pragma unroll
  for (int i = 0; i < count; ++i) product[i] = 1;
  if constexpr (!is_same<A, None>) read_factors<Spec, A, count>(vectors, 0, tile, column, product);
  if constexpr (!is_same<B, None>) {
    f32 second[count];
    read_factors<Spec, B, count>(vectors, 1, tile, column, second);
#pragma unroll
    for (int i = 0; i < count; ++i) product[i] *= second[i];
  }
}

/// That product for all of a lane's columns, times a number on the way in.
template <typename Spec, typename A, typename B, Side side>
class Factors {
  using Place = Columns<Spec, side>;

 public:
  RT_FN void read(const Tile& tile, const FactorVectors& vectors, f32 scale = 1) {
    const Place columns(tile);
#pragma unroll
    for (int first = 0; first < Spec::elements; first += Place::piece) {
      read_product<Spec, A, B, Place::piece>(vectors, tile, columns.first + columns.readable(first), factors_ + first);
#pragma unroll
      for (int i = first; i < first + Place::piece && side == Side::in; ++i) factors_[i] *= scale;
    }
  }

  /// The same by way of the warp's `scratch`. A lane's factors fill a whole cache line, so reading them where they lie
  /// would make every load touch 32 lines.
  RT_FN void read_staged(const Tile& tile, const FactorVectors& vectors, f32 scale, Shared scratch) {
    using Turn = Staging<Spec, f32>;
    const Turn staging(scratch);
    const u32 first = tile.segment + thread_index() % Spec::lanes * Turn::length;
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Turn::length) {
      const u32 column = first + i * Spec::lanes;
      const bool inside = Spec::spans_are_full || static_cast<int>(column) < tile.columns;
      read_product<Spec, A, B, Turn::length>(vectors, tile, inside ? column : 0, factors_ + i);
#pragma unroll
      for (int j = i; j < i + Turn::length; ++j) factors_[j] *= scale;
    }
    wave_barrier();  // An earlier walk's last row may have gone through the scratch.
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Turn::length)
      staging.in_memory_order(i * Spec::lanes).store(narrow_to_vector<f32>(factors_ + i));
    wave_barrier();
    PackedRow<Spec, f32> turned;
    staging.read(turned);
    turned.widen_into(factors_);
    wave_barrier();
  }

  RT_FN void apply(f32 (&values)[Spec::elements]) const {
    if constexpr (side == Side::in || !is_same<A, None>) {
#pragma unroll
      for (int i = 0; i < Spec::elements; ++i) values[i] *= factors_[i];
    }
  }

 private:
  f32 factors_[Spec::elements];
};

}  // namespace rt::builtin

// The middle stage of a row kernel: the factors, the butterflies, and for a width that is no power of two, the mixing.
#pragma once

#include "rows/gpu/exchange.cuh"
#include "rows/gpu/factors.cuh"
#include "rows/gpu/mix.cuh"

namespace rt::builtin {

template <typename Spec>
class Rotation {
  using Segment = SegmentOf<Spec>;

 public:
  /// `scratch` has Spec::scratch floats for each thread of the block.
  RT_FN Rotation(const RowParams& params, const Tile& tile, Shared scratch)
      : tile_(tile), scratch_(scratch), signs_(thread_in_block<Spec>() % Spec::lanes) {
    if constexpr (Spec::stages_factors) {
      pre_.read_staged(tile, params.pre, params.scale,
                       scratch + thread_index() / wave_size * Staging<Spec, f32>::bytes);
    } else if constexpr (Spec::keeps_factors) {
      pre_.read(tile, params.pre, params.scale);
    }
  }

  /// A rotation that finishes in columns leaves its widest strides to the sink.
  RT_FN void apply(const RowParams& params, f32 (&values)[Spec::elements]) {
    if constexpr (!Spec::keeps_factors) pre_.read(tile_, params.pre, params.scale);
    if constexpr (Spec::multiplies) pre_.apply(values);
    Segment::transform(values, signs_);
    if constexpr (Spec::butterflies > Segment::columns && !Spec::finishes_in_columns)
      transform_across_warps<Spec::butterflies / Segment::columns, Spec::scratch>(values, scratch_);
    if constexpr (Spec::order != 0) Mix<Spec>::apply(values, tile_, scratch_);
  }

 private:
  const Tile& tile_;
  Shared scratch_;
  typename Segment::Signs signs_;
  Factors<Spec, typename Spec::Pre0, typename Spec::Pre1, Side::in> pre_;
};

}  // namespace rt::builtin

// rotate on a GPU: the factors, the butterflies, and for a width that is no power of two, the mixing.
#pragma once

#include "rows/gpu/exchange.cuh"
#include "rows/gpu/factors.cuh"
#include "rows/gpu/mix.cuh"

namespace rt::builtin {

template <typename Spec>
class Rotate {
  using Params = typename Spec::Params;
  using Segment = SegmentOf<Spec>;

 public:
  /// `scratch` has Spec::scratch floats for each thread of the block.
  RT_FN Rotate(const Params& params, const Tile& tile, Shared scratch)
      : tile_(tile), scratch_(scratch), signs_(thread_in_block<Spec>() % Spec::lanes) {
    if constexpr (Spec::stages_factors) {
      pre_.read_staged(tile, params.rotate.pre, params.rotate.scale,
                       scratch + thread_index() / wave_size * Staging<Spec, f32>::bytes);
    } else if constexpr (Spec::keeps_factors) {
      pre_.read(tile, params.rotate.pre, params.rotate.scale);
    }
    if constexpr (Spec::keeps_factors && !Spec::finishes_in_columns) post_.read(tile, params.rotate.post);
  }

  /// A rotation that finishes in columns leaves its widest strides, and `post`, to the store.
  RT_FN void apply(const Params& params, f32 (&values)[Spec::elements]) {
    if constexpr (!Spec::keeps_factors) pre_.read(tile_, params.rotate.pre, params.rotate.scale);
    pre_.apply(values);
    Segment::transform(values, signs_);
    if constexpr (Spec::butterflies > Segment::columns && !Spec::finishes_in_columns)
      transform_across_warps<Spec::butterflies / Segment::columns, Spec::scratch>(values, scratch_);
    if constexpr (Spec::order != 0) Mix<Spec>::apply(values, tile_, scratch_);
    if constexpr (!Spec::finishes_in_columns) {
      if constexpr (!Spec::keeps_factors) post_.read(tile_, params.rotate.post);
      post_.apply(values);
    }
  }

 private:
  const Tile& tile_;
  Shared scratch_;
  typename Segment::Signs signs_;
  Factors<Spec, typename Spec::Pre0, typename Spec::Pre1, Side::in> pre_;
  Factors<Spec, typename Spec::Post0, typename Spec::Post1, Side::out> post_;
};

}  // namespace rt::builtin

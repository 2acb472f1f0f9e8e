// The last stage of a row kernel: it takes a lane's rotated values, and stores them in the output's format.
//
// Each sink has `write(params, values, team)` for a row.
#pragma once

#include "common/quantize.h"
#include "rows/exchange.cuh"
#include "rows/factors.cuh"

namespace rt::device {

/// Where a lane's results go, row after row.
template <typename Spec>
class Output {
 public:
  RT_FN Output(const RowParams& params, const Patch& patch)
      : patch_(patch), columns_(patch), to_(patch.start<Out>(params.out, columns_.first)) {}

  /// The teams of one warp all make as many trips as the first does, so that they stay together for the shuffles.
  RT_FN bool row_exists() const { return Spec::team != TeamKind::lanes || trip_ < patch_.rows; }

  /// Returns the number of rows that are done.
  RT_FN int next_row(const RowParams& params) {
    to_ += params.out.trip_stride;
    return ++trip_;
  }

 protected:
  using Out = typename Spec::Out;
  using Values = f32[Spec::elements];
  using Place = Columns<Spec, Side::out>;

  /// Some of a lane's runs: those whose number differs from `first` only in `bits`.
  struct Runs {
    u32 first = 0;
    u32 bits = ~0U;

    RT_FN constexpr bool include(int element) const { return (element / Spec::run & ~bits) == first; }
  };

  RT_FN bool has(int element) const { return row_exists() && columns_.has(element); }

  RT_FN void store_runs(const Values& values, Runs runs) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Place::piece) {
      if (runs.include(i)) store_run<Place::piece>(to_ + columns_.offset(i), values + i, has(i));
    }
  }

  const Patch& patch_;
  Place columns_;
  Out* to_;
  int trip_ = 0;
};

/// f16, bf16 or f32, after the `post` factors.
template <typename Spec>
class FloatSink : public Output<Spec> {
  using Base = Output<Spec>;
  using typename Base::Values;
  using Post0 = typename Spec::Post0;
  using Post1 = typename Spec::Post1;

 public:
  RT_FN FloatSink(const RowParams& params, const Patch& patch, Shared scratch)
      : Base(params, patch), scratch_(scratch) {
    if constexpr (Spec::keeps_factors && !Spec::finishes_in_columns) post_.read(patch, params.post);
  }

  template <typename Team>
  RT_FN void write(const RowParams& params, Values& values, Team& /*team*/) {
    if constexpr (Spec::finishes_in_columns) {
      finish_in_columns(params, values);
    } else {
      if constexpr (!Spec::keeps_factors) post_.read(this->patch_, params.post);
      post_.apply(values);
      this->store_runs(values, {});
    }
  }

 private:
  /// The last strides, the factors and the stores of a wide rotation, whose patch is one transform.
  RT_FN void finish_in_columns(const RowParams& params, Values& values) const {
    using Segment = SegmentOf<Spec>;
    constexpr int piece = Spec::elements * Segment::columns / Spec::width;
    const u32 first = thread_index_here() * piece;
    auto* const to = this->to_ - this->columns_.first + first;
    finish_across_segments<Segment, Spec::width>(values, scratch_);
    // All the factors are read before any store, since a load cannot overtake one.
#pragma unroll
    for (int at = 0; at < Spec::elements && !is_same<Post0, None>; at += piece) {
      f32 factors[piece];
      read_product<Spec, Post0, Post1, piece>(params.post, this->patch_, first + at / piece * Segment::columns,
                                              factors);
#pragma unroll
      for (int i = 0; i < piece; ++i) values[at + i] *= factors[i];
    }
#pragma unroll
    for (int at = 0; at < Spec::elements; at += piece)
      store_run<piece>(to + at / piece * Segment::columns, values + at);
  }

  Shared scratch_;
  Factors<Spec, Post0, Post1, Side::out> post_;
};

/// fp8, with a scale for each group of columns. A group of 0 is the whole row.
template <typename Spec>
class QuantizingSink : public Output<Spec> {
  using Base = Output<Spec>;
  using typename Base::Runs;
  using typename Base::Values;
  using Segment = SegmentOf<Spec>;

 public:
  static constexpr bool group_spans_waves =
      Spec::team != TeamKind::lanes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements);

  RT_FN QuantizingSink(const RowParams& params, const Patch& patch, Shared /*scratch*/) : Base(params, patch) {}

  template <typename Team>
  RT_FN void write(const RowParams& params, Values& values, Team& team) {
    if constexpr (group_spans_waves) {
      write_group(params, values, team.maximum(lane_maximum(values)));
    } else {
      constexpr auto spread = Segment::spread_of(Spec::group == 0 ? Segment::columns : Spec::group);
#pragma unroll
      for (u32 first = 0; first < Segment::runs; ++first) {
        if ((first & spread.run_bits) != 0) continue;
        const Runs runs{first, spread.run_bits};
        f32 largest = lane_maximum(values, runs);
#pragma unroll
        for (int mask = 1; mask < Spec::lanes; mask *= 2) {
          if ((mask & spread.lane_bits) != 0) largest = max_magnitude(largest, shuffle_xor(largest, mask));
        }
        write_group(params, values, largest, runs);
      }
    }
  }

  /// A row with no columns has no lane with a first column, and still has a scale.
  RT_FN static void write_scale_of_nothing(const RowParams& params, const Patch& patch) {
    const GroupScale<typename Spec::Out> scale(0, params.amax_floor, params.pow2);
    store_if(thread_index() == 0, params.scales.row<f32>(patch.token, patch.head), scale.scale());
  }

  RT_FN static f32 lane_maximum(const Values& values, Runs runs = {}) {
    f32 chains[2] = {};  // Two, to halve the length of the dependency.
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i) {
      if (runs.include(i)) chains[i % 2] = max_magnitude(chains[i % 2], values[i]);
    }
    return max_magnitude(chains[0], chains[1]);
  }

  /// The lane with a group's first column stores its scale.
  RT_FN void write_group(const RowParams& params, Values& values, f32 largest, Runs runs = {}) const {
    const GroupScale<typename Spec::Out> scale(largest, params.amax_floor, params.pow2);
    const f32 multiplier = scale.multiplier();
#pragma unroll
    for (int i = 0; i < Spec::elements; ++i) {
      if (runs.include(i)) values[i] *= multiplier;
    }
    this->store_runs(values, runs);

    constexpr u32 divisor = max(Spec::group, 1);
    const Patch& patch = this->patch_;
    const int element = runs.first * Spec::run;
    const u64 column = patch.column + this->columns_.first + this->columns_.offset(element);
    if (this->has(element) && (Spec::group == 0 ? column : column % divisor) == 0) {
      f32* const row = params.scales.row<f32>(patch.token, patch.head) + this->trip_ * params.scales.trip_stride;
      store(row + (Spec::group == 0 ? 0 : column / divisor * params.scales_group_stride), scale.scale());
    }
  }
};

template <typename Spec>
using Sink = Conditional<Spec::quantizes, QuantizingSink<Spec>, FloatSink<Spec>>;

}  // namespace rt::device

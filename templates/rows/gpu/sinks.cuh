// The last stage of a row kernel: it takes a lane's rotated values, and stores them in the output's format.
//
// Each sink has `write(params, values, team)` for a row.
#pragma once

#include "rows/gpu/exchange.cuh"
#include "rows/gpu/factors.cuh"
#include "rows/scales.h"
#include "rows/gpu/window.cuh"

namespace rt::builtin {

/// Where a lane's results go, row after row.
template <typename Spec>
class Output {
 public:
  RT_FN Output(const RowParams& params, const Tile& tile, Shared scratch)
      : tile_(tile),
        scratch_(scratch),
        columns_(tile),
        to_(params.out.row<Out>(tile.token, tile.head) +
            u64(tile.column + columns_.anchor(tile)) / codes_in_byte<Out>) {}

  /// The teams of one warp all make as many trips as the first does, so that they stay together for the shuffles.
  RT_FN bool row_exists() const { return Spec::team != TeamKind::lanes || trip_ < tile_.rows; }

  /// Returns the number of rows that are done.
  RT_FN int next_row(const RowParams& params) {
    to_ += params.out.trip_stride;
    return ++trip_;
  }

 protected:
  using Out = typename Spec::Out;
  using Values = f32[Spec::elements];
  using Place = Columns<Spec, Side::out>;

  RT_FN bool has(int element) const { return row_exists() && columns_.has(element); }

  /// The neighbouring elements that a lane stores at once.
  static constexpr int piece = Spec::windowed ? Spec::run : max(Place::piece, codes_in_byte<Out>);

  /// Stores the bytes of the lane's elements from `element` on. Those in a window wait there for `flush`.
  template <typename Bytes>
  RT_FN void put(int element, const Bytes& bytes) const {
    if constexpr (Spec::windowed) {
      Window<Spec, Out>(tile_, scratch_).template put<Side::out>(element, bytes);
    } else {
      store_if(has(element), to_ + Place::offset(element) / codes_in_byte<Out>, bytes);
    }
  }

  RT_FN void flush() const {
    if constexpr (Spec::windowed) Window<Spec, Out>(tile_, scratch_).flush(to_, row_exists());
  }

  const Tile& tile_;
  Shared scratch_;
  Place columns_;
  Out* to_;
  int trip_ = 0;
};

/// f16, bf16 or f32, after the `post` factors.
template <typename Spec>
class FloatSink : public Output<Spec> {
  using Base = Output<Spec>;
  using typename Base::Out;
  using typename Base::Values;
  using Post0 = typename Spec::Post0;
  using Post1 = typename Spec::Post1;

 public:
  RT_FN FloatSink(const RowParams& params, const Tile& tile, Shared scratch) : Base(params, tile, scratch) {
    if constexpr (Spec::keeps_factors && !Spec::finishes_in_columns) post_.read(tile, params.post);
  }

  template <typename Team>
  RT_FN void write(const RowParams& params, Values& values, Team& /*team*/) {
    if constexpr (Spec::finishes_in_columns) {
      finish_in_columns(params, values);
    } else {
      if constexpr (!Spec::keeps_factors) post_.read(this->tile_, params.post);
      post_.apply(values);
      constexpr int step = min(Base::piece, vector_length<Out>);
#pragma unroll
      for (int i = 0; i < Spec::elements; i += step) this->put(i, narrow_run<step, Out>(values + i));
      this->flush();
    }
  }

 private:
  /// The last strides, the factors and the stores of a wide rotation, whose tile is one transform.
  RT_FN void finish_in_columns(const RowParams& params, Values& values) const {
    using Segment = SegmentOf<Spec>;
    constexpr int piece = Spec::elements * Segment::columns / Spec::width;
    const u32 first = thread_index_here() * piece;
    auto* const to = this->to_ - this->columns_.first + first;
    finish_across_segments<Segment, Spec::width>(values, this->scratch_);
    // All the factors are read before any store, since a load cannot overtake one.
#pragma unroll
    for (int at = 0; at < Spec::elements && !is_same<Post0, None>; at += piece) {
      f32 factors[piece];
      read_product<Spec, Post0, Post1, piece>(params.post, this->tile_, first + at / piece * Segment::columns,
                                              factors);
#pragma unroll
      for (int i = 0; i < piece; ++i) values[at + i] *= factors[i];
    }
#pragma unroll
    for (int at = 0; at < Spec::elements; at += piece)
      store_run<piece>(to + at / piece * Segment::columns, values + at);
  }

  Factors<Spec, Post0, Post1, Side::out> post_;
};

/// Codes, with a scale for each group of columns. A group of 0 is the whole row, and a static quantiser's is 1.
template <typename Spec>
class QuantizingSink : public Output<Spec> {
  using Base = Output<Spec>;
  using typename Base::Out;
  using typename Base::Place;
  using typename Base::Values;
  using Segment = SegmentOf<Spec>;
  using Format = typename Spec::Quantizer;
  using Group = typename Format::Group;

  /// Some of a lane's runs: those whose number differs from `first` only in `bits`.
  struct Runs {
    u32 first = 0;
    u32 bits = ~0U;

    RT_FN constexpr bool include(int element) const { return (element / Spec::run & ~bits) == first; }
  };

 public:
  static constexpr bool group_spans_warps =
      Spec::team != TeamKind::lanes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements);

  RT_FN QuantizingSink(const RowParams& params, const Tile& tile, Shared scratch)
      : Base(params, tile, scratch),
        starts_group_((Spec::group == 0 ? first_column() : first_column() % max(Spec::group, 1)) == 0),
        scales_(scale_at<Spec>(params, 0, first_column())),
        inv_scale_(Format::has_inv_scale && params.inv_scale != nullptr ? load<f32>(params.inv_scale) : 1) {}

  template <typename Team>
  RT_FN void write(const RowParams& params, const Values& values, Team& team) {
    if constexpr (!Format::has_scales) {
      store_codes(Group(0, scale_options(params, inv_scale_)), values, {});
    } else if constexpr (group_spans_warps) {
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
          if ((mask & spread.lane_bits) != 0) largest = Format::larger(largest, shuffle_xor(largest, mask));
        }
        write_group(params, values, largest, runs);
      }
    }
    this->flush();
  }

  /// A row with no columns has no lane with a first column, and still has a scale.
  RT_FN static void write_scale_of_nothing(const RowParams& params, const Tile& tile) {
    store_if(thread_index() == 0, scale_at<Spec>(params, params.scales.offset(tile.token, tile.head), 0),
             Group(0, scale_options(params, 1)).scale());
  }

  /// Every thread of the grid calls it once.
  RT_FN static void clear_padding(const RowParams& params) {
    const u64 thread = u64{block_index()} * block_threads() + thread_index();
    for_each_padding<Spec>(params, thread, u64{block_count()} * block_threads(), [](u8* to, u32 bytes) {
      if (Spec::aligned && bytes == sizeof(u32)) return store(to, u32{0});
#pragma unroll
      for (u32 i = 0; i < sizeof(u32); ++i) store_if(i < bytes, to + i, u8{0});
    });
  }

  RT_FN f32 lane_maximum(const Values& values, Runs runs = {}) const {
    f32 chains[2] = {};  // Two, to halve the length of the dependency.
#pragma unroll
    for (int first = 0; first < Spec::elements; first += Place::piece) {
      if (!runs.include(first) || (skips_the_end && !this->columns_.has(first))) continue;
#pragma unroll
      for (int i = first; i < first + Place::piece; ++i) chains[i % 2] = Format::larger(chains[i % 2], values[i]);
    }
    return Format::larger(chains[0], chains[1]);
  }

  /// The lane with a group's first column stores its scale.
  RT_FN void write_group(const RowParams& params, const Values& values, f32 largest, Runs runs = {}) const {
    const Group group(largest, scale_options(params, inv_scale_));
    store_codes(group, values, runs);

    // A lane's first column and the offset of one of its runs have no bit in common, so their scales' offsets add up.
    const int element = runs.first * Spec::run;
    if (this->has(element) && starts_group_)
      store(scales_ + row_offset(params) + scale_offset_of<Spec>(params, 0, Place::offset(element)), group.scale());
  }

 private:
  /// Columns beyond the end hold 0 or NaN. An integer format's maximum would keep that NaN, and its last group may have
  /// such columns.
  static constexpr bool skips_the_end = is_same<Out, i8> || is_same<Out, i4x2>;

  RT_FN u64 first_column() const { return this->tile_.column + this->columns_.first; }

  RT_FN u64 row_offset(const RowParams& params) const {
    const i64 first_row = params.scales.offset(this->tile_.token, this->tile_.head);
    return scale_offset_of<Spec>(params, first_row + this->trip_ * params.scales.trip_stride, 0);
  }

  RT_FN void store_codes(const Group& group, const Values& values, Runs runs) const {
    constexpr int piece = Base::piece, step = min(piece, codes_in_word<Out>);
#pragma unroll
    for (int i = 0; i < Spec::elements; i += piece) {
      if (!runs.include(i)) continue;
      Words<piece / step> words;
#pragma unroll
      for (int k = 0; k < piece / step; ++k) words.word[k] = group.template encode<step>(values + i + k * step);
      if constexpr (step == codes_in_word<Out>) {
        this->put(i, words);
      } else {
        this->put(i, static_cast<Bits<step / codes_in_byte<Out>>>(words.word[0]));
      }
    }
  }

  bool starts_group_;
  typename Format::Scale* scales_;  // Where the lane's first scale would be in row 0.
  f32 inv_scale_;
};

template <typename Spec>
using Sink = Conditional<Spec::quantizes, QuantizingSink<Spec>, FloatSink<Spec>>;

}  // namespace rt::builtin

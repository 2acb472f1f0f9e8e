// The last stage of a row kernel on the CPU: it takes the rotated values, and stores them in the output's format.
//
// A sink has `start(row)`. For each chunk it lends the rotation its `room()`, gets every Pair through `take`, and then
// hears `finish`. Where the rotation would change nothing, one that `takes_unrotated` gets the source's chunk through
// `write` instead. One that `measures_first()` is shown each of its `stretch()`es twice, at first without `writes`.
#pragma once

#include "rows/cpu/formats.h"
#include "rows/cpu/rotation.h"
#include "rows/scales.h"

namespace rt::builtin {

/// f16, bf16 or f32, times `post`.
template <typename Spec>
class CpuFloatSink {
  using Out = typename Spec::Out;
  using Post = CpuFactors<typename Spec::Post0, typename Spec::Post1, Spec::width>;

 public:
  /// A norm or an activation has rounded its results already, and given them the one NaN.
  static constexpr bool takes_unrotated =
      Spec::source != SourceKind::plain && is_same<Out, typename Spec::In> && Post::are_absent;

  struct Buffers {
    alignas(line_bytes) f32 values[Spec::chunk];
  };

  RT_FN CpuFloatSink(const RowParams& params, Buffers& buffers) : params_(params), buffers_(buffers) {}

  RT_FN void start(RowIndex row) {
    out_ = row.in<Out>(params_.out);
    streaming_ = params_.streaming && can_stream(out_);
  }

  RT_FN i64 stretch() const { return params_.n; }
  RT_FN bool measures_first() const { return false; }
  RT_FN f32* room() const { return buffers_.values; }

  RT_FN void take(Chunk chunk, i64 at, Pair pair, int count) const {
    stores_afterwards ? store(room() + at, pair) : scale_and_put(chunk.first + at, pair, count);
  }

  RT_FN void finish(Chunk chunk, bool /*writes*/) const {
    if constexpr (stores_afterwards) {
      in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE {
        scale_and_put(chunk.first + at, load<Pair>(room() + at), count);
      });
    }
  }

  RT_FN void write(Chunk chunk, const Out* from, bool /*writes*/) const {
    in_steps<pair_lanes>(
        chunk.count, [&](i64 at, int count) RT_INLINE { put(chunk.first + at, load_packed(from + at, count), count); });
  }

 private:
  /// A wide rotation's last pass gives Pairs that lie kilobytes apart. Streaming them in order instead saves a fifth of
  /// the time at a width of 4096, and costs time at 1024.
  static constexpr bool stores_afterwards = Spec::width >= 4096;

  RT_FN void scale_and_put(i64 column, Pair pair, int count) const {
    put(column, narrow_pair<Out>(pair * Post::at(params_.post, column, count)), count);
  }

  RT_FN void put(i64 column, Packed<Out> packed, int count) const {
    count == pair_lanes ? store_or_stream(out_ + column, packed, streaming_)
                        : store_first(out_ + column, packed, count);
  }

  const RowParams& params_;
  Buffers& buffers_;
  Out* out_ = nullptr;
  bool streaming_ = false;
};

/// A scale for each group, and the codes of its values. They wait in a buffer until their group's maximum is known.
template <typename Spec>
class CpuQuantizingSink {
  using Out = typename Spec::Out;
  using Format = typename Spec::Quantizer;
  using Group = typename Format::Group;

  static constexpr int chunk_size = Spec::chunk;
  static constexpr bool groups_fit_chunks = Spec::group != 0 && Spec::group <= chunk_size;
  static constexpr int capacity = groups_fit_chunks ? chunk_size : 32768;  // A longer group is computed twice.

 public:
  static constexpr bool takes_unrotated = is_same<typename Spec::In, bf16>;

  struct Buffers {
    alignas(line_bytes) f32 values[capacity];
  };

  RT_FN CpuQuantizingSink(const RowParams& params, Buffers& buffers)
      : params_(params),
        buffers_(buffers),
        options_(scale_options(params, Format::has_inv_scale && params.inv_scale != nullptr ? *params.inv_scale : 1)) {}

  RT_FN void start(RowIndex row) {
    out_ = row.in<Out>(params_.out);
    scales_row_ = params_.scales.offset(row.token, row.head);
    if constexpr (Spec::group == 0) {
      if (params_.n == 0) store_scale(0, {});
    }
  }

  RT_FN i64 stretch() const { return Spec::group > capacity ? Spec::group : params_.n; }
  RT_FN bool measures_first() const { return (Spec::group != 0 ? Spec::group : params_.n) > capacity; }
  RT_FN f32* room() const { return buffers_.values + waiting_; }
  RT_FN void take(Chunk /*chunk*/, i64 at, Pair pair, int /*count*/) const { store(room() + at, pair); }

  RT_FN void finish(Chunk chunk, bool writes) { write(chunk, room(), writes); }

  template <typename Value>
  RT_FN void write(Chunk chunk, const Value* values, bool writes) {
    if constexpr (!Format::has_scales)
      store_codes(chunk.first, values, chunk.count, Group(0, options_), false);
    else if constexpr (groups_fit_chunks)
      write_groups(chunk, values);
    else
      add_to_group(chunk, values, writes);
  }

 private:
  RT_FN static f32 largest_of(Range range) {
    return range.finite ? range.largest : Format::larger(range.largest, __builtin_nanf(""));
  }

  RT_FN Group store_scale(u64 column, Range range) const {
    const Group group(largest_of(range), options_);
    *scale_at<Spec>(params_, scales_row_, column) = group.scale();
    return group;
  }

  template <typename Value>
  RT_FN void store_codes(u64 column, const Value* values, int count, const Group& group, bool finite) const {
    write_codes<Format, (groups_fit_chunks && Format::has_scales ? Spec::group : capacity)>(
        out_ + column / codes_in_byte<Out>, values, count, group, finite, params_.streaming);
  }

  /// All the scales come first, in a loop that is vectorised, so that no group's values wait for its division.
  template <typename Value>
  RT_FN void write_groups(Chunk chunk, const Value* values) const {
    constexpr int group = Spec::group;
    constexpr int most_groups = chunk_size / group;
    f32 largest[most_groups] = {};
    bool finite = true;
    in_steps<group>(chunk.count, [&](i64 at, int count) RT_INLINE {
      Range range;
      range.include(values + at, count);
      largest[at / group] = largest_of(range);
      finite &= range.finite;
    });
    Group groups[most_groups];
    typename Format::Scale scales[most_groups];
#pragma clang loop vectorize_width(min(float_lanes, most_groups & -most_groups))
    for (int g = 0; g < most_groups; ++g) {
      groups[g] = Group(largest[g], options_);
      scales[g] = groups[g].scale();
    }
    in_steps<group>(chunk.count, [&](i64 at, int count) RT_INLINE {
      *scale_at<Spec>(params_, scales_row_, chunk.first + at) = scales[at / group];
      store_codes(chunk.first + at, values + at, count, groups[at / group], finite);
    });
  }

  template <typename Value>
  RT_FN void add_to_group(Chunk chunk, const Value* values, bool writes) {
    range_.include(values, chunk.count);
    if (!writes) return;
    auto* const kept = reinterpret_cast<Value*>(buffers_.values);
    if constexpr (!is_same<Value, f32>) {  // A rotation's values are there already.
      in_steps<simd_bytes>(chunk.count, [&](i64 at, int count) RT_INLINE {
        __builtin_memcpy(kept + waiting_ + at, values + at, count * sizeof(Value));
      });
    }
    waiting_ += chunk.count;
    const i64 end = chunk.first + chunk.count, first = end - waiting_;
    const bool ends_group = end == params_.n || (Spec::group != 0 && end % Spec::group == 0);
    if (!ends_group && !measures_first()) return;
    store_codes(first, kept, waiting_, store_scale(first, range_), range_.finite);
    waiting_ = 0;
    if (ends_group) range_ = {};
  }

  const RowParams& params_;
  Buffers& buffers_;
  ScaleOptions options_;
  Out* out_ = nullptr;
  i64 scales_row_ = 0;
  Range range_;      // Of the group so far,
  int waiting_ = 0;  // and how many of its values are in the buffer.
};

template <typename Spec>
using CpuSink = Conditional<Spec::quantizes, CpuQuantizingSink<Spec>, CpuFloatSink<Spec>>;

}  // namespace rt::builtin

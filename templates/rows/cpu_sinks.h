// The last stage of a row kernel on the CPU: it takes the rotated values, and stores them in the output's format.
//
// A sink has `start(row)`. For each chunk it lends the rotation its `room()`, gets every Pair through `take`, and then
// hears `finish`. Where the rotation would change nothing, one that `takes_unrotated` gets the source's chunk through
// `write` instead. One that `measures_first()` is shown each of its `stretch()`es twice, at first without `writes`.
#pragma once

#include "common/quantize.h"
#include "rows/cpu_formats.h"
#include "rows/cpu_rotation.h"

namespace rt::device {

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
    alignas(line_bytes) f32 values[chunk_columns<Spec>];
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

/// A scale for each group, and its values in fp8. They wait in a buffer until their group's maximum is known.
template <typename Spec>
class CpuQuantizingSink {
  using Out = typename Spec::Out;
  using Format = CpuFp8<Out>;

  static constexpr int chunk_size = chunk_columns<Spec>;
  static constexpr bool groups_fit_chunks = Spec::group != 0 && Spec::group <= chunk_size;
  static constexpr int capacity = groups_fit_chunks ? chunk_size : 32768;  // A longer group is computed twice.

 public:
  static constexpr bool takes_unrotated = is_same<typename Spec::In, bf16>;

  struct Buffers {
    alignas(line_bytes) f32 values[capacity];
  };

  RT_FN CpuQuantizingSink(const RowParams& params, Buffers& buffers) : params_(params), buffers_(buffers) {}

  RT_FN void start(RowIndex row) {
    out_ = row.in<Out>(params_.out);
    scales_ = row.in<f32>(params_.scales);
    if (Spec::group == 0 && params_.n == 0) store_scale(0, {});
  }

  RT_FN i64 stretch() const { return Spec::group > capacity ? Spec::group : params_.n; }
  RT_FN bool measures_first() const { return (Spec::group != 0 ? Spec::group : params_.n) > capacity; }
  RT_FN f32* room() const { return buffers_.values + waiting_; }
  RT_FN void take(Chunk /*chunk*/, i64 at, Pair pair, int /*count*/) const { store(room() + at, pair); }

  RT_FN void finish(Chunk chunk, bool writes) { write(chunk, room(), writes); }

  template <typename Value>
  RT_FN void write(Chunk chunk, const Value* values, bool writes) {
    if constexpr (groups_fit_chunks)
      write_groups(chunk, values);
    else
      add_to_group(chunk, values, writes);
  }

 private:
  /// Returns the multiplier.
  RT_FN f32 store_scale(u64 column, Range range) const {
    const GroupScale<Out> scale(range.largest, params_.amax_floor, params_.pow2);
    scales_[Spec::group != 0 ? column / Spec::group * params_.scales_group_stride : 0] = scale.scale();
    return scale.multiplier();
  }

  /// All the scales come first, so that no group's values wait for its division.
  template <typename Value>
  RT_FN void write_groups(Chunk chunk, const Value* values) const {
    constexpr int group = Spec::group;
    f32 multipliers[chunk_size / group];
    bool finite = true;
    in_steps<group>(chunk.count, [&](i64 at, int count) RT_INLINE {
      Range range;
      range.include(values + at, count);
      multipliers[at / group] = store_scale(chunk.first + at, range);
      finite &= range.finite;
    });
    in_steps<group>(chunk.count, [&](i64 at, int count) RT_INLINE {
      Format::write(out_ + chunk.first + at, values + at, count, multipliers[at / group], finite, params_.streaming);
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
    Format::write(out_ + first, kept, waiting_, store_scale(first, range_), range_.finite, params_.streaming);
    waiting_ = 0;
    if (ends_group) range_ = {};
  }

  const RowParams& params_;
  Buffers& buffers_;
  Out* out_ = nullptr;
  f32* scales_ = nullptr;
  Range range_;      // Of the group so far,
  int waiting_ = 0;  // and how many of its values are in the buffer.
};

template <typename Spec>
using CpuSink = Conditional<Spec::quantizes, CpuQuantizingSink<Spec>, CpuFloatSink<Spec>>;

}  // namespace rt::device

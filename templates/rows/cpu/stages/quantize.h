// quantize on the CPU: a scale for each group, and the codes of its values. They wait in a buffer until their group's
// maximum is known. It is a sink, as rows/cpu/kernel.h describes one.
#pragma once

#include "rows/cpu/destinations.h"
#include "rows/cpu/formats.h"
#include "rows/scales.h"

namespace rt::builtin {

template <typename Spec>
class Quantize {
  using Params = typename Spec::Params;
  using Format = typename Spec::Quantizer;
  using Out = typename Format::Element;
  using Group = typename Format::Group;

  static constexpr int chunk_size = Spec::chunk;
  static constexpr bool groups_fit_chunks = Spec::group != 0 && Spec::group <= chunk_size;
  static constexpr int capacity = groups_fit_chunks ? chunk_size : 32768;  // A longer group is computed twice.

 public:
  static constexpr bool takes_unrotated = is_same<typename Spec::In, bf16>;

  struct Buffers {
    alignas(line_bytes) f32 values[capacity];
  };

  RT_FN Quantize(const Params& params, Buffers& buffers)
      : params_(params),
        buffers_(buffers),
        options_(scale_options(params.quantize, tensor_scale_of<Spec>(params.quantize.scales))) {}

  RT_FN void start(RowIndex row) {
    row_ = row;
    if constexpr (Spec::quantize_copies != 0) destinations_.read(params_.quantize_slots, row);
    if constexpr (Spec::quantize_copies == 0) aim_at({});
    if constexpr (Spec::group == 0) {
      if (params_.walk.n == 0) for_each_destination([&] { store_scale(0, {}); });
    }
  }

  RT_FN i64 stretch() const { return Spec::group > capacity ? Spec::group : params_.walk.n; }
  RT_FN bool measures_first() const { return (Spec::group != 0 ? Spec::group : params_.walk.n) > capacity; }
  RT_FN f32* room() const { return buffers_.values + waiting_; }
  RT_FN void take(Chunk /*chunk*/, i64 at, Pair pair, int /*count*/) const { store(room() + at, pair); }

  RT_FN void finish(Chunk chunk, bool writes) { write(chunk, room(), writes); }

  template <typename Value>
  RT_FN void write(Chunk chunk, const Value* values, bool writes) {
    if constexpr (!Format::has_scales)
      for_each_destination([&]()
                               RT_INLINE { store_codes(chunk.first, values, chunk.count, Group(0, options_), false); });
    else if constexpr (groups_fit_chunks)
      for_each_destination([&]() RT_INLINE { write_groups(chunk, values); });
    else
      add_to_group(chunk, values, writes);
  }

 private:
  using Destination = typename Destinations<Spec::quantize_copies>::One;

  RT_FN void aim_at(const Destination& destination) {
    const QuantizeParams& own = params_.quantize;
    out_ = row_.in<Out>(own.q) + destination.shift;
    scales_row_ = own.scales.rows.offset(row_.token, row_.head) + destination.scales_shift;
    if constexpr (Spec::tensor_scale != TensorScale::one) {
      const bool goes_by_slot = Spec::tensor_scale == TensorScale::by_ends && Spec::quantize_copies != 0;
      const i64 row = Spec::tensor_scale == TensorScale::by_expert ? destination.slot.page
                      : goes_by_slot ? destination.slot.number
                                     : params_.tensor_scale.rows.offset(row_.token, row_.head);
      options_.inv_scale = tensor_scale_of<Spec>(own.scales, params_.tensor_scale, row);
    }
  }

  template <typename Write>
  RT_FN void for_each_destination(const Write& write) {
    for (const Destination& destination : destinations_) {
      if constexpr (Spec::quantize_copies != 0) aim_at(destination);
      write();
    }
  }

  RT_FN void put_scale(u64 column, typename Format::Scale scale) const {
    auto* const to = scale_at<Spec>(params_.quantize.scales, scales_row_, column);
    *to = scale;
    clear_own_padding<Spec>(params_.quantize.scales, to, column);
  }

  RT_FN static f32 largest_of(Range range) {
    return range.finite ? range.largest : Format::larger(range.largest, __builtin_nanf(""));
  }

  RT_FN Group store_scale(u64 column, Range range) const {
    const Group group(largest_of(range), options_);
    put_scale(column, group.scale());
    return group;
  }

  template <typename Value>
  RT_FN void store_codes(u64 column, const Value* values, int count, const Group& group, bool finite) const {
    write_codes<Format, (groups_fit_chunks && Format::has_scales ? Spec::group : capacity)>(
        out_ + column / codes_in_byte<Out>, values, count, group, finite, params_.walk.streaming);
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
      put_scale(chunk.first + at, scales[at / group]);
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
    const bool ends_group = end == params_.walk.n || (Spec::group != 0 && end % Spec::group == 0);
    if (!ends_group && !measures_first()) return;
    for_each_destination(
        [&]() RT_INLINE { store_codes(first, kept, waiting_, store_scale(first, range_), range_.finite); });
    waiting_ = 0;
    if (ends_group) range_ = {};
  }

  const Params& params_;
  Buffers& buffers_;
  ScaleOptions options_;
  RowIndex row_{};
  Destinations<Spec::quantize_copies> destinations_;
  Out* out_ = nullptr;
  i64 scales_row_ = 0;
  Range range_;      // Of the group so far,
  int waiting_ = 0;  // and how many of its values are in the buffer.
};

}  // namespace rt::builtin

// quantize on a GPU: codes, with a scale for each group of columns. A group of 0 is the whole row, and a static
// quantiser's is 1.
#pragma once

#include "common/packed.cuh"
#include "rows/gpu/indices.cuh"
#include "rows/gpu/output.cuh"
#include "rows/scales.h"

namespace rt::builtin {

template <typename Spec>
class Quantize {
  using Params = typename Spec::Params;
  using Values = f32[Spec::elements];
  using Segment = SegmentOf<Spec>;
  using Format = typename Spec::Quantizer;
  using Group = typename Format::Group;
  using Q = typename Format::Element;
  using Place = Columns<Spec, Side::out>;

  /// Some of a lane's runs: those whose number differs from `first` only in `bits`.
  struct Runs {
    u32 first = 0;
    u32 bits = ~0U;

    RT_FN constexpr bool include(int element) const { return (element / Spec::run & ~bits) == first; }
  };

 public:
  static constexpr bool group_spans_warps =
      Spec::team != TeamKind::lanes && (Spec::group == 0 || Spec::group > wave_size * Spec::elements);

  RT_FN Quantize(const Params& params, const Tile& tile, Shared scratch)
      : q_(params.quantize.q, tile, scratch),
        starts_group_((Spec::group == 0 ? first_column() : first_column() % max(Spec::group, 1)) == 0),
        scales_(scale_at<Spec>(params.quantize.scales, 0, first_column())) {
    // The slots come first, since inverting a scale waits for it.
    destinations_.read(quantize_slots<Spec>(params), tile);
    inv_scale_ = first_tensor_scale(params, tile);
  }

  /// `row` is those values again, or their packed form.
  template <typename Row, typename Team>
  RT_FN void write(const Params& params, const Values& values, const Row& row, Step step, Team& team) {
    if constexpr (!Format::has_scales) {
      write_group(params, values, step, 0);
    } else if constexpr (group_spans_warps) {
      write_group(params, values, step, team.maximum(lane_maximum(row)));
    } else {
      constexpr auto spread = Segment::spread_of(Spec::group == 0 ? Segment::columns : Spec::group);
#pragma unroll
      for (u32 first = 0; first < Segment::runs; ++first) {
        if ((first & spread.run_bits) != 0) continue;
        const Runs runs{first, spread.run_bits};
        f32 largest = lane_maximum(row, runs);
#pragma unroll
        for (int mask = 1; mask < Spec::lanes; mask *= 2) {
          if ((mask & spread.lane_bits) != 0) largest = Format::larger(largest, shuffle_xor(largest, mask));
        }
        write_group(params, values, step, largest, runs);
      }
    }
    q_.end_row(params.quantize.q, step);
  }

  /// A row with no columns has no lane with a first column, and still has a scale.
  RT_FN static void write_scale_of_nothing(const Params& params, const Tile& tile) {
    const ScalesParams& scales = params.quantize.scales;
    Destinations<Spec, Spec::quantize_copies> destinations;
    destinations.read(quantize_slots<Spec>(params), tile);
    destinations.for_each(
        quantize_slots<Spec>(params), {0, thread_index() == 0},
        [&](const SlotOffsets& to) { return row_offset(scales.rows, tile, 0) + to.scales; },
        [&](Step own, i64 row) {
          store_if(own.writes, scale_at<Spec>(scales, row, 0), Group(0, scale_options(params.quantize, 1)).scale());
        });
  }

  /// Every thread of the grid calls it once.
  RT_FN static void clear_padding(const Params& params, Blocks blocks) {
    const u64 thread = u64{blocks.index} * block_threads() + thread_index();
    for_each_padding<Spec>(params.quantize.scales, params.walk, thread, u64{blocks.count} * block_threads(),
                           [](u8* to, u32 bytes) {
                             if (Spec::aligned && bytes == sizeof(u32)) return store(to, u32{0});
#pragma unroll
                             for (u32 i = 0; i < sizeof(u32); ++i) store_if(i < bytes, to + i, u8{0});
                           });
  }

  /// It leaves out the columns beyond the row's end. An unaligned row may end at any of them, so there a lane that lies
  /// wholly inside saves itself a test for each.
  RT_FN f32 lane_maximum(const Values& values, Runs runs = {}) const {
    if (Spec::ends_in_zeros || (Spec::windowed && q_.columns.has(Spec::elements - 1)))
      return maximum_of<Spec::run>(values, runs, [](int) { return true; });
    return maximum_of<Place::piece>(values, runs, [&](int element) { return q_.columns.has(element); });
  }

  template <typename T>
  RT_FN f32 lane_maximum(const PackedRow<Spec, T>& row, Runs runs = {}) const {
    if constexpr (packed::has_magnitudes<T>) {
      constexpr bool keeps_nan = !IsFp8<Q>;
      u32 pair = 0;
#pragma unroll
      for (int v = 0; v < row.count; ++v) {
        const u32 with_vector = packed::larger_magnitudes<T, keeps_nan>(pair, row.vectors[v]);
        if (runs.include(v * row.length)) pair = q_.columns.has(v * row.length) ? with_vector : pair;
      }
      return Format::larger(bit_cast<f32>(bit_cast<u32>(widen_from_word<T>(pair, 0)) & f32_magnitude),
                            widen_from_word<T>(pair, 1));
    } else {
      Values values;
      row.widen_into(values);
      return lane_maximum(values, runs);
    }
  }

  /// A row's copies share its codes, unless each has its expert's scale.
  RT_FN void write_group(const Params& params, const Values& values, Step step, f32 largest, Runs runs = {}) const {
    const auto& slots = quantize_slots<Spec>(params);
    const ScalesParams& scales = params.quantize.scales;
    const auto scales_of = [&](i64 shift) {
      return static_cast<i64>(scale_offset_of<Spec>(scales, row_offset(scales.rows, q_.tile, step.index) + shift, 0));
    };
    if constexpr (scales_by_slot) {
      const auto number_of = [](const SlotOffsets& to) { return i64{to.slot.number}; };
      destinations_.for_each(slots, step, number_of, [&](Step own, i64 number) {
        const Slot slot = slot_of(slots, Index(static_cast<i32>(number)));
        const Group group(largest, scale_options(params.quantize, scale_of_slot(params, slot, own)));
        store_codes([&](int i) { return encode(group, values, i); }, own, runs, slots.rows.offset(slot));
        if constexpr (Format::has_scales) store_scale(scales, group, own, runs, scales_of(slots.scales.offset(slot)));
      });
    } else {
      const Group group(largest, scale_options(params.quantize, inv_scale_));
      constexpr bool has_copies = Spec::quantize_copies > 1;
      Codes shared[Spec::elements / piece];
#pragma unroll
      for (int i = 0; i < Spec::elements && has_copies; i += piece) {
        if (runs.include(i)) shared[i / piece] = encode(group, values, i);
      }
      const auto codes_at = [&](int i) { return has_copies ? shared[i / piece] : encode(group, values, i); };
      destinations_.for_each_row(slots, step, [&](Step own, i64 shift) { store_codes(codes_at, own, runs, shift); });
      if constexpr (holders_share_group) {
        store_copies_of_scale(params, group, step, runs);
      } else if constexpr (Format::has_scales) {
        destinations_.for_each(
            slots, step, [&](const SlotOffsets& to) { return scales_of(to.scales); },
            [&](Step own, i64 row) { store_scale(scales, group, own, runs, row); });
      }
    }
    if (runs.first == 0) destinations_.count_bad(slots, q_.tile, step);
  }

 private:
  static constexpr bool scales_by_slot = Spec::tensor_scale == TensorScale::by_expert ||
                                         (Spec::tensor_scale == TensorScale::by_ends && Spec::quantize_copies != 0);

  /// Whether the lanes that hold a row's slots between them all have the same scale, and the first has its column.
  static constexpr int holders = Destinations<Spec, Spec::quantize_copies>::Slots::holders;
  static constexpr bool holders_share_group =
      Format::has_scales && holders > 1 && !Segment::paired && (Spec::group == 0 || Spec::group >= holders * Spec::run);

  /// The codes that are stored at once, and those of them in a word.
  static constexpr int piece = min(Output<Spec, Q>::piece, Spec::q_alignment* codes_in_byte<Q>);
  static constexpr int in_word = min(piece, codes_in_word<Q>);
  using Codes = Words<piece / in_word>;

  /// Over the pieces of those runs for whose first element `counts` holds.
  template <int length, typename Counts>
  RT_FN static f32 maximum_of(const Values& values, Runs runs, const Counts& counts) {
    f32 chains[2] = {};  // Two, to halve the length of the dependency.
#pragma unroll
    for (int first = 0; first < Spec::elements; first += length) {
      if (!runs.include(first)) continue;
      f32 with_piece[2] = {chains[0], chains[1]};
#pragma unroll
      for (int i = first; i < first + length; ++i) with_piece[i % 2] = Format::larger(with_piece[i % 2], values[i]);
#pragma unroll
      for (int chain = 0; chain < 2; ++chain) chains[chain] = counts(first) ? with_piece[chain] : chains[chain];
    }
    return Format::larger(chains[0], chains[1]);
  }

  RT_FN u64 first_column() const { return q_.tile.column + q_.columns.first; }

  /// A team whose scale depends on its row takes only one row.
  RT_FN static f32 first_tensor_scale(const Params& params, const Tile& tile) {
    if constexpr (Spec::tensor_scale == TensorScale::one) {
      return tensor_scale_of<Spec>(params.quantize.scales);
    } else {
      return tensor_scale_of<Spec>(params.quantize.scales, params.tensor_scale,
                                   row_offset(params.tensor_scale.rows, tile, 0));
    }
  }

  /// Each copy of a scattered row belongs to the expert that its slot is in.
  RT_FN static f32 scale_of_slot(const Params& params, Slot slot, Step step) {
    if constexpr (Spec::tensor_scale == TensorScale::by_ends) {
      return tensor_scale_of<Spec>(params.quantize.scales, params.tensor_scale, slot.number);
    } else {
      return tensor_scale_of<Spec>(params.quantize.scales, step.writes ? slot.page : 0);
    }
  }

  /// The lane with a group's first column stores it. That column and the offset of one of the lane's runs have no bit
  /// in common, so their scales' offsets add up.
  RT_FN void store_scale(const ScalesParams& scales, const Group& group, Step step, Runs runs, i64 row) const {
    const int element = runs.first * Spec::run;
    if (step.writes && q_.columns.has(element) && starts_group_) {
      auto* const to = scales_ + row + scale_offset_of<Spec>(scales, 0, Place::offset(element));
      store(to, group.scale());
      clear_own_padding<Spec>(scales, to, first_column() + Place::offset(element));
    }
  }

  /// Each holder stores it for its own slot, which makes one store of what would be one for each copy.
  RT_FN void store_copies_of_scale(const Params& params, const Group& group, Step step, Runs runs) const {
    constexpr u32 none = ~0U;
    const int element = runs.first * Spec::run;
    const bool starts = step.writes && q_.columns.has(element) && starts_group_;
    const u32 in_tile = shuffle_from(starts ? q_.columns.first + Place::offset(element) : none, 0, holders);
    if (in_tile == none) return;
    const ScalesParams& scales = params.quantize.scales;
    const u64 column = q_.tile.column + in_tile;
    destinations_.for_each_held(params.quantize_slots, [&](const SlotOffsets& slot) {
      auto* const to = scale_at<Spec>(scales, row_offset(scales.rows, q_.tile, step.index) + slot.scales, column);
      store(to, group.scale());
      clear_own_padding<Spec>(scales, to, column);
    });
  }

  /// The piece that begins at `element`.
  RT_FN static Codes encode(const Group& group, const Values& values, int element) {
    Codes codes;
#pragma unroll
    for (int k = 0; k < piece / in_word; ++k)
      codes.word[k] = group.template encode<in_word>(values + element + k * in_word);
    return codes;
  }

  template <typename CodesAt>
  RT_FN void store_codes(const CodesAt& codes_at, Step step, Runs runs, i64 shift) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += piece) {
      if (!runs.include(i)) continue;
      if constexpr (in_word == codes_in_word<Q>) {
        q_.put(i, codes_at(i), step, shift);
      } else {
        q_.put(i, static_cast<Bits<in_word / codes_in_byte<Q>>>(codes_at(i).word[0]), step, shift);
      }
    }
  }

  Output<Spec, Q> q_;
  bool starts_group_;
  typename Format::Scale* scales_;  // Where the lane's first scale would be in row 0.
  f32 inv_scale_;
  Destinations<Spec, Spec::quantize_copies> destinations_;
};

}  // namespace rt::builtin

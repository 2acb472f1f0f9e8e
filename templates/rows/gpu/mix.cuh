// The K x K step of a rotation whose width is K times a power of two, P. It follows the butterflies.
//
// Its inputs lie P columns apart, in other lanes and warps. So the team leaves its span in shared memory, each thread
// mixes some columns there in place, with the signs compiled into its adds, and all take their own columns back.
//
// Banks:    neighbouring lanes mix neighbouring columns. A swizzle spreads the lanes' own runs.
// Barriers: two a row, and none for a team of lanes.
// Slices:   where K outputs are more than a thread's registers hold, each warp computes a slice of them. The slices of
//           a column must all have read it before any writes, which takes another barrier for each round of columns.
// Trips:    where shared memory cannot hold the span, it takes every second column, or fourth or eighth, at a time.
#pragma once

#include "rows/fours.h"
#include "rows/gpu/columns.cuh"

namespace rt::builtin {

/// Some neighbouring floats in shared memory. `beyond` is a constant, which becomes part of the instruction.
struct SharedFloats {
  Shared place;
  u32 beyond;

  template <int count>
  RT_FN void store(const f32* values) const {
    Words<count> words;
#pragma unroll
    for (int i = 0; i < count; ++i) words.word[i] = bit_cast<u32>(values[i]);
    place.store(words, beyond);
  }

  template <int count>
  RT_FN void load(f32* values) const {
    const auto words = place.load<Words<count>>(beyond);
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = bit_cast<f32>(words.word[i]);
  }
};

template <typename Spec>
class Mix {
 public:
  /// `scratch` has Spec::scratch floats for each thread of the block. A warp's columns go in its own part of that.
  RT_FN static void apply(f32 (&values)[Spec::elements], const Tile& tile, Shared scratch) {
#pragma unroll 1
    for (u32 trip = 0; trip < trips; ++trip) {
      wave_barrier();  // Other lanes may still be reading: the butterflies, the factors, or the last trip's columns.
      for_each_piece(scratch, trip, [&](int i, SharedFloats floats) { floats.store<piece>(values + i); });
      team_barrier();
      mix_in_place(scratch, tile.columns / trips);
      team_barrier();
      for_each_piece(scratch, trip, [&](int i, SharedFloats floats) { floats.load<piece>(values + i); });
    }
    wave_barrier();
  }

 private:
  using Segment = SegmentOf<Spec>;

  static constexpr bool in_lanes = Spec::team == TeamKind::lanes;
  static constexpr int order = Spec::order;
  static constexpr int together = Spec::mixed_together;
  static constexpr int slice_length = (order + Spec::slices - 1) / Spec::slices;
  static constexpr u32 trips = Spec::elements / Spec::scratch;
  static constexpr u32 apart = Spec::butterflies / trips;  // From one of a column's inputs to the next, in a trip.
  static constexpr int piece = trips == 1 ? min(Spec::run, 4) : 1;
  static_assert(apart >= together);

  /// So many neighbouring lines are each swizzled differently: one for each Vector in a lane's stretch of neighbouring
  /// columns. But inputs that are swizzled differently each take an address register, and there is room for 12.
  static constexpr u32 stretch = Segment::lane_stages == 0 ? Segment::stretch : Spec::run;
  static constexpr u32 neighbours = max<u32>(min<u32>(min<u32>(stretch, 32), order <= 12 ? 32 : apart) / 4, 1);

  using Outputs = f32[slice_length][together];

  RT_FN static void team_barrier() { in_lanes ? wave_barrier() : block_barrier(); }

  RT_FN static u32 segment_start(u32 thread) { return thread / Spec::lanes * Segment::columns; }
  RT_FN static u32 swizzled(u32 column) { return (column ^ column / 32 % neighbours * 4) * sizeof(f32); }

  /// Calls `visit(element, place)` for the lane's pieces that are in this trip. The swizzle is linear, and a piece's
  /// offset has no bit in common with the lane's first column, so the offset flips some low bits and adds the rest.
  template <typename Visit>
  RT_FN static void for_each_piece(Shared scratch, u32 trip, const Visit& visit) {
    const u32 thread = thread_index_here();  // Or the places would keep their registers while the team mixes.
    const u32 mine = segment_start(thread) + Segment::template lane_column<Side::out>(thread % Spec::lanes);
    const u32 first = swizzled(mine / trips);
#pragma unroll
    for (int i = 0; i < Spec::elements; i += piece) {
      const u32 offset = Columns<Spec, Side::out>::offset(i), further = swizzled(offset / trips);
      if ((mine + offset) % trips == trip)
        visit(i, SharedFloats{scratch + (first ^ further % 128), further / 128 * 128});
    }
  }

  /// Of input or output `k` of the column whose first is at `first`. The swizzle repeats, so inputs that are a whole
  /// number of repeats apart share an address register.
  RT_FN static SharedFloats place_of(Shared scratch, u32 first, u32 k) {
    const u32 within = k * apart % (32 * neighbours);
    return {scratch + swizzled(first + within), (k * apart - within) * u32{sizeof(f32)}};
  }

  RT_FN static void mix_in_place(Shared scratch, u32 count) {
    const u32 in_block = thread_index_here();
    const u32 start = in_lanes ? segment_start(in_block) / trips : 0;
    const u32 thread = in_lanes ? in_block % Spec::lanes : in_block;
    const u32 threads = in_lanes ? Spec::lanes : RowSizes<Spec>::threads();
    const u32 warp = thread / wave_size, slice = warp % Spec::slices;
    const u32 workers = Spec::slices == 1 ? threads : threads / wave_size / Spec::slices * wave_size;
    const u32 worker = Spec::slices == 1 ? thread : warp / Spec::slices * wave_size + thread % wave_size;
    const u32 columns = count / order;
#pragma unroll 1
    for (u32 round = 0; round < columns; round += workers * together) {
      const u32 column = round + worker * together;
      const bool has_work = column < columns && worker < workers;
      const u32 first = start + column / apart * (order * apart) + column % apart;
      Outputs outputs;
      if (has_work) compute<0>(slice, scratch, first, outputs);
      if constexpr (Spec::slices > 1) block_barrier();
      if (!has_work) continue;
#pragma unroll
      for (int k = 0; k < slice_length; ++k) {
        if (Spec::slices * slice_length == order || slice * slice_length + k < order)
          place_of(scratch, first, slice * slice_length + k).template store<together>(outputs[k]);
      }
    }
  }

  /// Each slice has its own signs, and so its own code.
  template <int slice>
  RT_FN static void compute(u32 wanted, Shared scratch, u32 first, Outputs& outputs) {
    if constexpr (slice + 1 < Spec::slices) {
      if (wanted != slice) return compute<slice + 1>(wanted, scratch, first, outputs);
    }
#pragma unroll
    for (int four = 0; four < (order + 3) / 4; ++four) {
      f32 inputs[4][together] = {};
#pragma unroll
      for (int i = 0; i < min(order, 4); ++i) place_of(scratch, first, 4 * four + i).template load<together>(inputs[i]);
#pragma unroll
      for (int c = 0; c < together; ++c) {
        f32 sums[8];
        signed_sums<order>({inputs[0][c], inputs[1][c], inputs[2][c], inputs[3][c]}, sums);
#pragma unroll
        for (int k = 0; k < slice_length; ++k) {
          const f32 value = term(sums, signs_of<Spec>(four, min(slice * slice_length + k, order - 1)));
          outputs[k][c] = four == 0 ? value : outputs[k][c] + value;
        }
      }
    }
  }
};

}  // namespace rt::builtin

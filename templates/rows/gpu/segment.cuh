// The Hadamard transform of a segment: `elements` columns in each of `lanes` lanes, with no shared memory.
//
// A lane holds its columns as runs of `run` neighbours, and the runs in pairs. Strides within a pair stay in registers.
//
// Shuffles: a stride that crosses lanes usually costs a shuffle for every element. Here it costs half of that. The two
//           lanes trade one run of each pair, so that each has both sides of half the butterflies, and does them whole.
//           Every lane must send the same registers, so those have to hold different columns in different lanes. That
//           comes free: a butterfly written as two multiply-adds by a lane's own +-1 puts its sum and difference in
//           either order, and rounds exactly as an add does.
// Columns:  the trades leave the runs in other lanes than they started in. `lane_column` says where.
#pragma once

#include "common/gpu.cuh"

namespace rt::builtin {

/// Strides from `first` up to but not including `end`, between the registers of one thread.
template <int first, int end, int count>
RT_FN void butterflies(f32 (&v)[count]) {
#pragma unroll
  for (int stride = first; stride < end; stride *= 2) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if ((i & stride) != 0) continue;
      const f32 a = v[i], b = v[i + stride];
      v[i] = a + b;
      v[i + stride] = a - b;
    }
  }
}

/// Before the transform, or after it.
enum class Side : u8 { in, out };

template <int width, int elements, int run, int lanes>
struct Segment {
  static constexpr int columns = elements * lanes;
  static constexpr int runs = elements / run;
  static constexpr bool paired = width > run;  // Otherwise neighbouring runs go to neighbouring lanes.
  static constexpr int lane_stages = paired ? min(log2(width / (2 * run)), log2(lanes)) : 0;
  static constexpr int stretch = paired ? 2 * run : run;  // A lane's neighbouring columns, on the way in.
  static_assert(elements >= stretch, "a lane holds at least one pair of runs");

  /// A run begins at the sum of a column for its lane and one for its place `k` in the lane.
  template <Side side>
  RT_FN static u32 lane_column(u32 lane) {
    if constexpr (side == Side::in || lane_stages == 0) {
      return lane * stretch;
    } else {
      const u32 traded = ~lane % (1U << (lane_stages - 1)) * 2 + parity(lane);
      return ((lane >> lane_stages << (lane_stages + 1)) + traded) * run;
    }
  }

  template <Side side>
  RT_FN static constexpr int run_column(int k) {
    return (paired ? k / 2 * 2 * lanes + (k % 2 << (side == Side::in ? 0 : lane_stages)) : k * lanes) * run;
  }

  /// The lane bits and the bits of k that vary within an aligned group of that many columns, on the way out.
  struct Spread {
    u32 lane_bits = 0;
    u32 run_bits = 0;
  };

  RT_FN static constexpr Spread spread_of(int group) {
    Spread spread;
    for (int bit = 0; run << bit < min(group, columns); ++bit) {
      if (bit >= log2(lanes) + (paired ? 1 : 0)) {
        spread.run_bits |= 1U << (bit - log2(lanes));
      } else if (!paired) {
        spread.lane_bits |= 1U << bit;
      } else if (bit == lane_stages) {
        spread.run_bits |= 1;
      } else {
        spread.lane_bits |= 1U << (bit == 0 ? lane_stages - 1 : bit - 1);
      }
    }
    return spread;
  }

  /// A lane's own +-1s.
  struct Signs {
    f32 order = 1;
    f32 sides[max(lane_stages, 1)] = {};  // +1 in the lane that keeps a butterfly's first input.

    RT_FN explicit Signs(u32 lane) {
      if constexpr (lane_stages > 0) order = kept(sign(parity(lane)));
#pragma unroll
      for (int stage = 0; stage < lane_stages; ++stage) sides[stage] = kept(sign(lane >> stage & 1));
    }
  };

  /// Every stride below min(width, columns), in rising order.
  RT_FN static void transform(f32 (&v)[elements], const Signs& signs) {
    if constexpr (lane_stages == 0) {
      butterflies<1, min(width, 2 * run)>(v);
    } else {
      butterflies<1, run>(v);
      for_each_pair(v, [&](f32& held, f32& sent) {
        const f32 a = held;
        held = multiply_add(sent, signs.order, a);
        sent = multiply_add(sent, -signs.order, a);
      });
#pragma unroll
      for (int stage = 0; stage < lane_stages; ++stage) trade(v, signs.sides[stage], stage);
    }
    butterflies<2 * run, min(width, columns) / lanes>(v);
  }

 private:
  RT_FN static f32 sign(u32 bit) { return bit != 0 ? -1.0F : 1.0F; }

  RT_FN static u32 parity(u32 lane) {
    u32 bit = 0;
#pragma unroll
    for (int stage = 0; stage < lane_stages; ++stage) bit ^= lane >> stage & 1;
    return bit;
  }

  template <typename Step>
  RT_FN static void for_each_pair(f32 (&v)[elements], const Step& step) {
#pragma unroll
    for (int i = 0; i < elements; ++i) {
      if ((i & run) == 0) step(v[i], v[i + run]);
    }
  }

  /// The partner is on the other side of this stride. It also differs in the previous stride's lane bit, which makes
  /// the run that it sends the match of the run that this lane keeps.
  RT_FN static void trade(f32 (&v)[elements], f32 side, int stage) {
    for_each_pair(v, [&](f32& held, f32& sent) {
      const f32 mine = held, theirs = shuffle_xor(sent, stage == 0 ? 1 : 3 << (stage - 1));
      if (stage < lane_stages - 1) {
        held = multiply_add(theirs, -side, mine);
        sent = multiply_add(mine, side, theirs);
      } else {  // One more multiply puts the sum first in every lane, so that stores are contiguous.
        held = mine + theirs;
        sent = multiply_add(mine, side, theirs * -side);
      }
    });
  }
};

}  // namespace rt::builtin

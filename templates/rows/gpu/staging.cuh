// A warp's segments in shared memory, on their way from the order of memory, in which neighbouring lanes have
// neighbouring Vectors, to that of the transform, in which a lane has neighbouring runs.
//
// Banks: a swizzle spreads both orders over them. It is linear, so a lane's place and a constant column combine by one
//        XOR.
#pragma once

#include "rows/gpu/columns.cuh"

namespace rt::builtin {

template <typename Spec, typename T>
struct Staging {
  using Segment = SegmentOf<Spec>;
  static constexpr int length = vector_length<T>;
  static constexpr int step = Spec::lanes * length;  // Between a lane's Vectors in the order of memory.
  static constexpr u32 bytes = wave_size * Spec::elements * sizeof(T);

  /// `start` is aligned to 128 bytes.
  RT_FN explicit Staging(Shared start) {
    const u32 lane = thread_index() % Spec::lanes;
    const u32 segment = (thread_index() % wave_size - lane) * Spec::elements;
    to = kept(start.offset + place(segment + lane * length));
    from = kept(start.offset + place(segment + Segment::template lane_column<Side::in>(lane)));
  }

  /// `column` is a multiple of `step`, and counts from the lane's first Vector in the order of memory.
  RT_FN Shared in_memory_order(int column) const { return {(to ^ place(column) % 128) + place(column) / 128 * 128}; }

  /// `later` is the distance to another row that is staged in the same way.
  RT_FN void read(PackedRow<Spec, T>& row, u32 later = 0) const {
#pragma unroll
    for (int v = 0; v < Spec::elements / length; ++v) {
      const u32 bytes_on = place(Columns<Spec, Side::in>::offset(v * length));
      row.vectors[v] = Shared{from ^ bytes_on % 128}.template load<Vector>(bytes_on / 128 * 128 + later);
    }
  }

  RT_FN static constexpr u32 place(u32 column) {
    constexpr u32 neighbours = min(max(Segment::stretch / length, 1), 8);
    return (column / length ^ column / length / 8 % neighbours) * sizeof(Vector);
  }

  u32 to;
  u32 from;
};

}  // namespace rt::builtin

// One lane's columns of a row: reading them, scaling them, and fetching them ahead of time.
#pragma once

#include "hadamard/params.h"
#include "hadamard/segment.cuh"

namespace rt::device {

template <typename Spec>
using SegmentOf = Segment<Spec::width, Spec::elements, Spec::run, Spec::lanes>;

/// Where a lane's runs lie in the row, on one side of the transform.
template <typename Spec, Side side>
struct Columns {
  using Layout = SegmentOf<Spec>;

  i64 first;  // 0 for a lane that is wholly beyond the end.
  int room;   // From there to the end.

  /// The lane's segment starts at `begin`.
  RT_FN Columns(i64 begin, i64 end) : first(begin + Layout::template lane_column<side>(thread_index() % Spec::lanes)) {
    room = static_cast<int>(min<i64>(max<i64>(end - first, 0), Layout::columns));
    if (room == 0) first = 0;
  }

  RT_FN static constexpr int offset(int k) { return Layout::template run_column<side>(k); }
  RT_FN bool has(int k) const { return offset(k) < room; }

  /// `from` is at column `first`. A run beyond the end is read from there too, so that no load needs a branch. Its
  /// factor is zero, which leaves 0 or NaN, and a maximum ignores both.
  template <typename T>
  RT_FN void read(const T* from, f32 (&values)[Spec::elements]) const {
#pragma unroll
    for (int k = 0; k < Layout::runs; ++k) load_run<Spec::run>(from + (has(k) ? offset(k) : 0), values + k * Spec::run);
  }
};

/// The product of two scale vectors and, on the way in, a number. A vector of type None counts as 1.
template <typename Spec, typename A, typename B, Side side>
class Factors {
 public:
  RT_FN void read(const Columns<Spec, side>& columns, const void* const (&vectors)[2], f32 scale = 1) {
#pragma unroll
    for (f32& factor : factors_) factor = 1;
    if constexpr (!is_same<A, None>) columns.read(static_cast<const A*>(vectors[0]) + columns.first, factors_);
    if constexpr (!is_same<B, None>) {
      f32 second[Spec::elements];
      columns.read(static_cast<const B*>(vectors[1]) + columns.first, second);
#pragma unroll
      for (int i = 0; i < Spec::elements; ++i) factors_[i] *= second[i];
    }
    if constexpr (side == Side::in) {
#pragma unroll
      for (int i = 0; i < Spec::elements; ++i) factors_[i] *= !Spec::quantize || columns.has(i / Spec::run) ? scale : 0;
    }
  }

  RT_FN void apply(f32 (&values)[Spec::elements]) const {
    if constexpr (side == Side::in || !is_same<A, None>) {
#pragma unroll
      for (int i = 0; i < Spec::elements; ++i) values[i] *= factors_[i];
    }
  }

 private:
  f32 factors_[Spec::elements];
};

/// The next rows of a wave's columns, on their way through a ring in shared memory. Neighbouring lanes fetch
/// neighbouring Vectors, and then each reads its own runs; a swizzle spreads both over the banks. No other wave is
/// involved.
template <typename Spec>
class RowsAhead {
  using T = typename Spec::In;
  using Layout = SegmentOf<Spec>;
  static constexpr int length = vector_length<T>;
  static constexpr u32 neighbours = min(max((Layout::paired ? 2 : 1) * Spec::run / length, 1), 8);
  static constexpr u32 buffer_bytes = wave_size * Spec::elements * sizeof(T);

 public:
  /// Starts on the first rows. `memory` is aligned to 128 bytes.
  RT_FN RowsAhead(const HadamardParams& params, i64 row, i64 begin, i64 end, Shared memory) {
    const u32 lane = thread_index() % Spec::lanes;
    const u32 segment = (thread_index() % wave_size - lane) * Spec::elements;
    const u32 ring = memory.offset + thread_index() / wave_size * Spec::buffers * buffer_bytes;
    to_ = ring + place(segment + lane * length);
    from_ = ring + place(segment + Layout::template lane_column<Side::in>(lane));
    room_ = static_cast<int>(min<i64>(max<i64>(end - begin - lane * length, 0), Layout::columns));
    next_ = static_cast<const T*>(params.x) + row * params.x_stride + begin + lane * length;
#pragma unroll 1
    for (int ahead = 0; ahead < Spec::buffers; ++ahead) fetch(params, row + ahead * params.walkers);
  }

  /// Gives the oldest row, which is `row`, and starts on another in its place.
  RT_FN void take(const HadamardParams& params, i64 row, f32 (&values)[Spec::elements]) {
    wait_for_copies<Spec::buffers - 1>();
    wave_barrier();
#pragma unroll
    for (int i = 0; i < Spec::elements; i += length) {
      const int column = Layout::template run_column<Side::in>(i / Spec::run) + i % Spec::run;
      widen_vector<T>(at(from_, column).template load<Vector>(), values + i);
    }
    wave_barrier();
    fetch(params, row + Spec::buffers * params.walkers);
  }

 private:
  RT_FN static constexpr u32 place(u32 column) {
    return (column / length ^ column / length / 8 % neighbours) * sizeof(Vector);
  }

  /// The swizzle is linear, so a lane's place and a constant column combine by one XOR.
  RT_FN static Shared at(u32 lane_place, int column) {
    return {(lane_place ^ place(column) % 128) + place(column) / 128 * 128};
  }

  /// Beyond the last row it commits an empty group, which keeps the count of groups in step with the count of rows.
  RT_FN void fetch(const HadamardParams& params, i64 row) {
#pragma unroll
    for (int column = 0; column < Layout::columns; column += Spec::lanes * length) {
      if (row < params.m && column < room_) at(to_, column).copy_async(next_ + column);
    }
    commit_copies();
    next_ += params.walkers * params.x_stride;
    const bool wraps = ++buffer_ == Spec::buffers;
    const u32 step = wraps ? buffer_bytes - Spec::buffers * buffer_bytes : buffer_bytes;
    to_ += step;
    from_ += step;
    if (wraps) buffer_ = 0;
  }

  const T* next_;
  int room_;
  u32 to_;
  u32 from_;
  int buffer_ = 0;
};

/// The same with no ring: each lane reads its own runs when they are needed.
template <typename Spec>
class RowsOnDemand {
 public:
  RT_FN RowsOnDemand(const HadamardParams& /*params*/, i64 /*row*/, i64 begin, i64 end, Shared /*memory*/)
      : columns_(begin, end) {}

  RT_FN void take(const HadamardParams& params, i64 row, f32 (&values)[Spec::elements]) const {
    const auto* const x = static_cast<const typename Spec::In*>(params.x);
    columns_.read(x + min(row, params.m - 1) * params.x_stride + columns_.first, values);
  }

 private:
  Columns<Spec, Side::in> columns_;
};

}  // namespace rt::device

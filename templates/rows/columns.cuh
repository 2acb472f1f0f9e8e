// One lane's columns of a row: reading them, scaling them, and fetching them ahead of time.
#pragma once

#include "rows/params.h"
#include "rows/segment.cuh"

namespace rt::device {

template <typename Spec>
using SegmentOf = Segment<Spec::width, Spec::elements, Spec::run, Spec::lanes>;

/// What a team works on. Columns within it are counted from its first, so that a lane's arithmetic has 32 bits.
struct Patch {
  i64 row;
  i64 column;
  int rows;  // A walker's step apart.
  int columns;

  template <typename T>
  RT_FN const T* source(const RowParams& params) const {
    return static_cast<const T*>(params.x) + row * params.x_stride + column;
  }
};

/// Where a lane's runs lie in a patch, on one side of the transform.
template <typename Spec, Side side>
struct Columns {
  using Layout = SegmentOf<Spec>;

  u32 first;  // 0 for a lane that is wholly beyond the end.
  int room;   // From there to the end.

  /// The lane's segment starts at `begin`.
  RT_FN Columns(const Patch& patch, u32 begin)
      : first(begin + Layout::template lane_column<side>(thread_index() % Spec::lanes)),
        room(kept(patch.columns - static_cast<int>(first))) {
    first = kept(room > 0 ? first : 0);
  }

  RT_FN static constexpr int offset(int k) { return Layout::template run_column<side>(k); }
  RT_FN bool has(int k) const { return offset(k) < room; }

  /// A run beyond the end is read from column `first` instead, so that no load needs a branch. Its factor is zero,
  /// which leaves 0 or NaN, and a maximum ignores both.
  RT_FN int readable(int k) const { return has(k) ? offset(k) : 0; }
};

/// A wave's segments in shared memory, on their way between the order of memory, in which neighbouring lanes have
/// neighbouring Vectors, and that of the transform, in which a lane has neighbouring runs. A swizzle spreads both over
/// the banks. It is linear, so a lane's place and a constant column combine by one XOR.
template <typename Spec, typename T>
struct Staging {
  using Layout = SegmentOf<Spec>;
  static constexpr int length = vector_length<T>;
  static constexpr int step = Spec::lanes * length;  // Between a lane's Vectors in the order of memory.
  static constexpr u32 bytes = wave_size * Spec::elements * sizeof(T);

  /// `start` is aligned to 128 bytes.
  RT_FN explicit Staging(Shared start) {
    const u32 lane = thread_index() % Spec::lanes;
    const u32 segment = (thread_index() % wave_size - lane) * Spec::elements;
    to = kept(start.offset + place(segment + lane * length));
    from = kept(start.offset + place(segment + Layout::template lane_column<Side::in>(lane)));
  }

  /// `column` is a multiple of `step`, and counts from the lane's first Vector in the order of memory.
  RT_FN Shared in_memory_order(int column) const { return at(to, column); }

  RT_FN void read(f32 (&values)[Spec::elements]) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += length) {
      const int column = Layout::template run_column<Side::in>(i / Spec::run) + i % Spec::run;
      widen_vector<T>(at(from, column).template load<Vector>(), values + i);
    }
  }

  RT_FN static constexpr u32 place(u32 column) {
    constexpr u32 neighbours = min(max((Layout::paired ? 2 : 1) * Spec::run / length, 1), 8);
    return (column / length ^ column / length / 8 % neighbours) * sizeof(Vector);
  }

  RT_FN static Shared at(u32 lane_place, int column) {
    return {(lane_place ^ place(column) % 128) + place(column) / 128 * 128};
  }

  u32 to;
  u32 from;
};

/// The product of two scale vectors for a run of a patch's columns. A vector of type None counts as 1.
template <typename A, typename B, int count>
RT_FN void read_product(const void* const (&vectors)[2], const Patch& patch, u32 column, f32* product) {
#pragma unroll
  for (int i = 0; i < count; ++i) product[i] = 1;
  if constexpr (!is_same<A, None>) load_run<count>(static_cast<const A*>(vectors[0]) + patch.column + column, product);
  if constexpr (!is_same<B, None>) {
    f32 second[count];
    load_run<count>(static_cast<const B*>(vectors[1]) + patch.column + column, second);
#pragma unroll
    for (int i = 0; i < count; ++i) product[i] *= second[i];
  }
}

/// That product for all of a lane's columns, times a number on the way in.
template <typename Spec, typename A, typename B, Side side>
class Factors {
 public:
  RT_FN void read(const Patch& patch, u32 begin, const void* const (&vectors)[2], f32 scale = 1) {
    const Columns<Spec, side> columns(patch, begin);
#pragma unroll
    for (int k = 0; k < SegmentOf<Spec>::runs; ++k) {
      read_product<A, B, Spec::run>(vectors, patch, columns.first + columns.readable(k), factors_ + k * Spec::run);
#pragma unroll
      for (int i = 0; i < Spec::run && side == Side::in; ++i)
        factors_[k * Spec::run + i] *= !Spec::quantize || columns.has(k) ? scale : 0;
    }
  }

  /// The same by way of the wave's `scratch`. A lane's factors fill a whole cache line, so reading them where they lie
  /// would make every load touch 32 lines.
  RT_FN void read_staged(const Patch& patch, u32 begin, const void* const (&vectors)[2], f32 scale, Shared scratch) {
    using Turn = Staging<Spec, f32>;
    const Turn staging(scratch);
    const u32 first = begin + thread_index() % Spec::lanes * Turn::length;
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Turn::length) {
      const u32 column = first + i * Spec::lanes;
      const bool inside = static_cast<int>(column) < patch.columns;
      read_product<A, B, Turn::length>(vectors, patch, inside ? column : 0, factors_ + i);
#pragma unroll
      for (int j = i; j < i + Turn::length; ++j) factors_[j] *= inside ? scale : 0;
    }
    wave_barrier();  // An earlier walk's last row may have gone through the scratch.
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Turn::length)
      staging.in_memory_order(i * Spec::lanes).store(narrow_to_vector<f32>(factors_ + i));
    wave_barrier();
    staging.read(factors_);
    wave_barrier();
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

/// The next rows of a wave's columns, on their way through a ring in shared memory. No other wave is involved.
template <typename Spec>
class RowsAhead {
  using T = typename Spec::In;
  using Buffer = Staging<Spec, T>;

 public:
  /// Starts on the first rows.
  RT_FN RowsAhead(const RowParams& params, const Patch& patch, u32 begin, Shared memory)
      : buffer_(memory + thread_index() / wave_size * Spec::buffers * Buffer::bytes), rows_left_(patch.rows) {
    const u32 first = begin + thread_index() % Spec::lanes * Buffer::length;
    room_ = kept(patch.columns - static_cast<int>(first));
    next_ = patch.source<T>(params) + first;
#pragma unroll
    for (int ahead = 0; ahead < Spec::buffers; ++ahead) fetch(params);
  }

  /// Gives the oldest row, and starts on another in its place.
  RT_FN void take(const RowParams& params, f32 (&values)[Spec::elements]) {
    wait_for_copies<Spec::buffers - 1>();
    wave_barrier();
    buffer_.read(values);
    wave_barrier();
    fetch(params);
  }

 private:
  /// Beyond the last row it commits an empty group, which keeps the count of groups in step with the count of rows.
  RT_FN void fetch(const RowParams& params) {
    if (rows_left_-- > 0) {
#pragma unroll
      for (int column = 0; column < SegmentOf<Spec>::columns; column += Buffer::step)
        buffer_.in_memory_order(column).copy_async(next_ + column, column < room_);
    }
    commit_copies();
    next_ += params.x_step;
    const bool wraps = ++position_ == Spec::buffers;
    const u32 step = wraps ? Buffer::bytes - Spec::buffers * Buffer::bytes : Buffer::bytes;
    buffer_.to += step;
    buffer_.from += step;
    if (wraps) position_ = 0;
  }

  Buffer buffer_;
  const T* next_;
  int room_;
  int rows_left_;
  int position_ = 0;
};

/// The same with no ring: each lane reads its own runs when they are needed.
template <typename Spec>
class RowsOnDemand {
  using T = typename Spec::In;

 public:
  RT_FN RowsOnDemand(const RowParams& params, const Patch& patch, u32 begin, Shared /*memory*/)
      : columns_(patch, begin), next_(patch.source<T>(params) + columns_.first), rows_left_(patch.rows) {}

  /// Beyond the last row it gives that one again.
  RT_FN void take(const RowParams& params, f32 (&values)[Spec::elements]) {
#pragma unroll
    for (int k = 0; k < SegmentOf<Spec>::runs; ++k)
      load_run<Spec::run>(next_ + columns_.readable(k), values + k * Spec::run);
    if (--rows_left_ > 0) next_ += params.x_step;
  }

 private:
  Columns<Spec, Side::in> columns_;
  const T* next_;
  int rows_left_;
};

}  // namespace rt::device

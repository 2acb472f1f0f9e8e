// Which part of the rows a team works on, and which of its columns a lane has.
#pragma once

#include "rows/gpu/segment.cuh"
#include "rows/gpu/sizes.cuh"

namespace rt::builtin {

template <typename Spec>
using SegmentOf = Segment<Spec::butterflies, Spec::elements, Spec::run, Spec::lanes>;

/// A team that takes one row has no loop to gain from working things out ahead, which would only take registers. A
/// sized kernel has no loop over its teams either, so there is nothing to move out of one.
template <typename Spec>
RT_FN u32 thread_in_block() {
  return Spec::walks || Spec::grid_has_every_team ? thread_index() : thread_index_here();
}

/// Where there is no loop at all, the compiler gains by seeing through a value.
template <typename Spec, typename T>
RT_FN T kept_for_loops(T value) {
  return Spec::walks || !Spec::grid_has_every_team ? kept(value) : value;
}

/// What a team works on. Columns within it are counted from its first, so that a lane's arithmetic has 32 bits.
struct Tile {
  i64 token;
  u32 head;
  i64 column;
  int rows;  // That the team takes in turn. Each is `walkers` tokens after the one before.
  int columns;
  u32 segment;  // The column at which this lane's segment starts.

  /// The columns from a lane's `first` to the end. Where no lane reaches beyond the end, a constant that is large
  /// enough takes every test of a bound out of the kernel.
  template <typename Spec>
  RT_FN int room_from(u32 first) const {
    return Spec::spans_are_full ? Spec::span : kept_for_loops<Spec>(columns - static_cast<int>(first));
  }
};

/// Where a lane's elements lie in a tile, on one side of the transform.
template <typename Spec, Side side>
struct Columns {
  using Segment = SegmentOf<Spec>;

  /// The elements that one access may move. In an unaligned row, a run may also end at any of them.
  static constexpr int piece = Spec::aligned ? Spec::run : 1;

  u32 first;  // 0 for a lane that is wholly beyond the end.
  int room;   // From there to the end.

  RT_FN explicit Columns(const Tile& tile)
      : first(tile.segment + Segment::template lane_column<side>(thread_in_block<Spec>() % Spec::lanes)),
        room(tile.room_from<Spec>(first)) {
    first = kept_for_loops<Spec>(room > 0 ? first : 0);
  }

  /// The column whose address a lane keeps: its own first, or its segment's if the row goes through a window.
  RT_FN u32 anchor(const Tile& tile) const { return Spec::windowed ? tile.segment : first; }

  /// From `first` to the lane's element `i`.
  RT_FN static constexpr int offset(int i) { return Segment::template run_column<side>(i / Spec::run) + i % Spec::run; }
  RT_FN bool has(int i) const { return offset(i) < room; }

  /// An element beyond the end is read from column `first` instead, so that no load needs a branch. So there a value
  /// may be anything, and whatever adds or compares across columns has to leave it out.
  RT_FN int readable(int i) const { return has(i) ? offset(i) : 0; }
};

/// A lane's elements of a row as they lie in memory, before the transform. A 16-bit row takes half the registers so.
template <typename Spec, typename T>
struct PackedRow {
  static constexpr int length = vector_length<T>;
  static constexpr int count = Spec::elements / length;
  using Place = Columns<Spec, Side::in>;

  Vector vectors[count];

  /// `from` is at the lane's first column. What lies beyond the end is zero in an unaligned row, and anything
  /// otherwise. Loads that keep their order go past the first-level cache, which a row that many teams read needs.
  template <bool is_shared_widely = false>
  RT_FN void read(const T* from, const Place& columns, i64 column_stride = 1) {
#pragma unroll
    for (int v = 0; v < count; ++v) {
      if constexpr (Spec::loads_at_once) {  // What is needed first comes last, so that no load can be put off.
        vectors[count - 1 - v] = load_in_order<true>(from + columns.readable((count - 1 - v) * length));
      } else if constexpr (Spec::aligned) {
        const T* const at = from + columns.readable(v * length);
        vectors[v] = Spec::few_rows && !is_shared_widely ? load_in_order(at) : load<Vector>(at);
      } else if (Spec::windowed && misalignment<sizeof(Vector)>(from) == 0 && columns.has((v + 1) * length - 1)) {
        vectors[v] = load<Vector>(from + columns.offset(v * length));  // A norm's weight is seldom unaligned itself.
      } else {
        vectors[v] = {};
#pragma unroll
        for (int i = v * length; i < (v + 1) * length; ++i)
          set_element(vectors[v], i % length, load_if<T>(columns.has(i), from + columns.offset(i) * column_stride));
      }
    }
  }

  template <Side side>
  RT_FN void write(T* to, const Columns<Spec, side>& columns, bool wanted) const {
#pragma unroll
    for (int i = 0; i < Spec::elements; i += Spec::aligned ? length : 1) {
      if constexpr (Spec::aligned) {
        store_if(wanted && columns.has(i), to + columns.offset(i), vectors[i / length]);
      } else {
        store_if(wanted && columns.has(i), to + columns.offset(i), element_of<T>(vectors[i / length], i % length));
      }
    }
  }

  RT_FN f32 operator[](int i) const { return widen_from_word<T>(word(i * int{sizeof(T)} / 4), i % int{4 / sizeof(T)}); }

  RT_FN void widen_into(f32 (&values)[Spec::elements]) const {
#pragma unroll
    for (int v = 0; v < count; ++v) widen_vector<T>(vectors[v], values + v * length);
  }

 private:
  RT_FN u32 word(int at) const { return vectors[at / 4].word[at % 4]; }
};

}  // namespace rt::builtin

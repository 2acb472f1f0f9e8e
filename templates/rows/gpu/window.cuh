// A segment's columns of an unaligned row in shared memory, between memory's Vectors and the lanes' own. The segment is
// a warp, or a part of one if the row is short.
//
// In:       the whole Vectors arrive by asynchronous copies, and each of the few loose elements by one lane. They lie
//           as in memory, so a lane shifts each of its Vectors out of two. Columns beyond the row's end are zero.
// Out:      the lanes leave their runs at their columns, and memory's Vectors are shifted out of those.
// Bytes:    a segment touches no byte beyond its own columns, so a call may work in place.
// Barriers: only within the warp. Each use of the window ends with one, and so leaves it free for the next.
#pragma once

#include "common/unaligned.cuh"
#include "rows/gpu/columns.cuh"

namespace rt::builtin {

template <typename Spec, typename T>
class Window {
 public:
  Window() = default;

  /// A segment has Spec::window_bytes for each lane, from `windows` on. That holds one output, or each `input`.
  RT_FN Window(const Tile& tile, Shared windows, int input = 0)
      : start_(windows + thread_index() / lanes * lanes * Spec::window_bytes + input * bytes),
        count_(min(max(tile.columns - static_cast<int>(tile.segment), 0) / codes_in_byte<T>, capacity)) {}

  /// `from` is at the segment's first column. The caller commits the copies.
  RT_FN void fetch(const T* from) {
    const RowCut cut(from, count_);
    shift_ = misalignment<sizeof(Vector)>(from);
#pragma unroll
    for (int v = 0; v < slots_each; ++v) {
      const int column = slot(v) * length - static_cast<int>(shift_);
      const bool is_whole = column >= 0 && column < cut.end;
      at(slot(v) * length).copy_async(from + column, is_whole);
      if (!is_whole) at(slot(v) * length).store(Vector{});
    }
    if (lane() == 0) at(capacity).store(Vector{});
#pragma unroll
    for (int k = 0; k < loose_each; ++k) {
      loose_columns_[k] = cut.loose(slot(k));
      loose_[k] = load_if<T>(loose_columns_[k] < count_, from + loose_columns_[k]);
    }
  }

  /// After the copies have been waited for.
  RT_FN void take(PackedRow<Spec, T>& row) const {
    wave_barrier();
#pragma unroll
    for (int k = 0; k < loose_each; ++k) {
      if (loose_columns_[k] < count_) at(shift_ + loose_columns_[k]).store(loose_[k]);
    }
    wave_barrier();
    read_shifted(row.vectors, shift_, [](int v) { return column_of<Side::in>(v * length); });
    wave_barrier();
  }

  /// Leaves the lane's run that begins at its `element` for `flush`.
  template <Side side, typename Run>
  RT_FN void put(int element, const Run& run) const {
    at(column_of<side>(element) / codes_in_byte<T>).store(run);
  }

  /// `to` is at the segment's first column.
  RT_FN void flush(T* to, bool wanted) const {
    const RowCut cut(to, wanted ? count_ : 0);
    wave_barrier();
    Vector vectors[slots_each];
    read_shifted(vectors, cut.begin, [](int v) { return slot(v) % slots * length; });
#pragma unroll
    for (int v = 0; v < slots_each; ++v) {
      const int column = cut.begin + slot(v) * length;
      store_if(column < cut.end, to + column, vectors[v]);
    }
#pragma unroll
    for (int k = 0; k < loose_each; ++k) {
      if (const int column = cut.loose(slot(k)); column < cut.count) store(to + column, at(column).template load<T>());
    }
    wave_barrier();
  }

  RT_FN void write(const PackedRow<Spec, T>& row, T* to, bool wanted) const {
#pragma unroll
    for (int v = 0; v < row.count; ++v) put<Side::in>(v * length, row.vectors[v]);
    flush(to, wanted);
  }

 private:
  static constexpr int length = vector_length<T>;
  static constexpr int lanes = Spec::lanes;
  static constexpr int capacity = lanes * Spec::elements / codes_in_byte<T>;
  static constexpr int slots = capacity / length;
  static constexpr int slots_each = max(slots / lanes, 1);  // Only an output of codes may have fewer than lanes.
  static constexpr u32 bytes = capacity * sizeof(T) + sizeof(Vector);  // A shifted row reaches into one more slot.
  static constexpr int loose_each = (2 * (length - 1) + lanes - 1) / lanes;

  RT_FN static int lane() { return static_cast<int>(thread_in_block<Spec>() % lanes); }

  template <Side side>
  RT_FN static u32 column_of(int element) {
    return SegmentOf<Spec>::template lane_column<side>(lane()) + Columns<Spec, side>::offset(element);
  }

  RT_FN static int slot(int v) { return v * lanes + lane(); }
  RT_FN Shared at(u32 element) const { return start_ + element * sizeof(T); }

  /// Vector v begins `by` elements after `element(v)`. If the whole warp shifts alike, a branch picks the words, and
  /// only the shift within a word takes instructions.
  template <int count, typename Element>
  RT_FN void read_shifted(Vector (&vectors)[count], u32 by, const Element& element) const {
    if constexpr (lanes < wave_size) {
#pragma unroll
      for (int v = 0; v < count; ++v) vectors[v] = load_shifted(at(element(v)), by * sizeof(T));
      return;
    }
    const u32 selector = 0x3210 + by * u32{sizeof(T)} % 4 * 0x1111;
    const auto read_from_word = [&](int first) {
#pragma unroll
      for (int v = 0; v < count; ++v) {
        const Shared low = at(element(v));
        const Vector both[] = {low.template load<Vector>(), low.template load<Vector>(sizeof(Vector))};
        const auto word = [&](int w) { return both[(first + w) / 4].word[(first + w) % 4]; };
#pragma unroll
        for (int w = 0; w < 4; ++w) vectors[v].word[w] = permute_bytes(word(w), word(w + 1), selector);
      }
    };
    switch (by * sizeof(T) / 4) {
      case 0: return read_from_word(0);
      case 1: return read_from_word(1);
      case 2: return read_from_word(2);
      default: return read_from_word(3);
    }
  }

  Shared start_{};
  int count_ = 0;  // The elements that are inside the row.
  u32 shift_ = 0;
  int loose_columns_[loose_each] = {};
  T loose_[loose_each] = {};
};

}  // namespace rt::builtin

// The transpose of matrices that would leave most of a square tile empty: those with a short side, and batches of small
// ones. Their rows are too short for Vectors, but they mostly follow each other without a gap, and together are not.
//
// Tile:     it keeps the config's area but takes its shape from the launch: several whole matrices, or the whole of the
//           short side by a stretch of the long one. On each side it is a few contiguous runs; see thin_params.h.
// Reading:  a run is copied as the aligned Vectors that cover it. The pitches in shared memory are congruent to the
//           source's strides modulo a Vector, so every run lands shifted by just its own misalignment, and an element's
//           place is still a linear function of its coordinates.
// Writing:  a thread gathers an aligned Vector of a run element by element, and follows the run from one line or matrix
//           into the next. What is left at a run's two ends goes in a second pass, by elements.
// Banks:    lanes that go down a column are as many Vectors apart as a row's pitch has elements. The swizzle folds the
//           bits in which eight such lanes' places differ into the three that choose a Vector's banks.
// Barriers: one between a tile's copy and its use; see common/pipeline.cuh.
#pragma once

#include "common/pipeline.cuh"
#include "transpose/thin_params.h"
#include "transpose/tile.cuh"

namespace rt::device {

template <typename Spec>
class ThinTranspose {
 public:
  using Params = ThinParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
    pipeline<Spec::num_stages, thin_tile_bytes(Spec::block_m, Spec::block_n, size)>(
        params.tiles, [&](u64 index) { return Tile(params, locate_tile(params, index)); },
        [&](const Tile& tile, Shared buffer) { fetch(params, tile, buffer); },
        [&](const Tile& tile, Shared buffer, auto wait) {
          const u32 origin = tile.origin(buffer);
          switch (params.dst_runs.span) {
            case RunSpan::line: write_vectors<RunSpan::line>(params, tile, origin, wait); break;
            case RunSpan::matrix: write_vectors<RunSpan::matrix>(params, tile, origin, wait); break;
            default: write_vectors<RunSpan::tile>(params, tile, origin, wait);
          }
          write_edges(params, tile, origin);
        });
  }

 private:
  using T = typename Spec::T;
  static constexpr u32 size = sizeof(T);
  static constexpr u32 length = vector_length<T>;
  static constexpr u32 batch = Spec::accumulate ? 4 : 1;  // An add needs several reads of the destination in flight.

  struct Tile {
    const T* src;  // At the tile's first element.
    T* dst;
    u32 matrices;  // How much of the tile is inside the batch.
    u32 rows;
    u32 cols;

    RT_FN Tile(const Params& params, const TileIndex& at) {
      const i64 matrix = at.batch * params.matrices, row = at.down * params.rows.value, col = at.across * params.cols;
      matrices = static_cast<u32>(min<i64>(params.batches - matrix, params.matrices));
      rows = static_cast<u32>(min<i64>(params.m - row, params.rows.value));
      cols = static_cast<u32>(min<i64>(params.n - col, params.cols));
      src = static_cast<const T*>(params.src) + matrix * params.src_strides.batch + row * params.src_strides.row + col;
      dst = static_cast<T*>(params.dst) + matrix * params.dst_strides.batch + col * params.dst_strides.col + row;
    }

    /// The place of its first element, before the swizzle.
    RT_FN u32 origin(Shared buffer) const { return buffer.offset + misalignment<sizeof(Vector)>(src) * size; }
  };

  /// Where a run begins.
  struct Run {
    u32 matrix;
    u32 line;
    i64 offset;

    RT_FN Run(const ThinRuns& runs, u32 number)
        : matrix(runs.per_matrix.quotient(number)),
          line(number - matrix * runs.per_matrix.value),
          offset(matrix * runs.matrix_stride + line * runs.line_stride) {}
  };

  /// A run of the destination, and the reading of its elements from shared memory.
  struct Column {
    T* start;
    u32 place;
    u32 elements;  // None, if the run is beyond the tile's last.
    u32 head;      // The elements before its first aligned Vector.

    RT_FN Column(const Params& params, const Tile& tile, u32 origin, u32 number) {
      const ThinRuns& runs = params.dst_runs;
      const Run run(runs, number);
      start = tile.dst + run.offset;
      place = origin + run.matrix * params.matrix_pitch + run.line * size;
      elements = number < runs.count(tile.matrices, tile.cols) ? runs.length(tile.matrices, tile.cols, tile.rows) : 0;
      head = min(-misalignment<sizeof(Vector)>(start) % length, elements);
    }

    /// Each step along the run goes down a row; but from a column's end to the top of the next, and from a matrix's end
    /// to the next matrix. A run of a narrower `span` never takes those steps, and is spared their divisions.
    template <RunSpan span>
    RT_FN T read(const Params& params, u32 element) const {
      u32 at = place + element * params.row_pitch;
      if constexpr (span != RunSpan::line)
        at += params.rows.quotient(element) * (size - params.rows.value * params.row_pitch);
      if constexpr (span == RunSpan::tile)
        at += params.matrix_elements.quotient(element) * (params.matrix_pitch - params.cols * size);
      return swizzled(params, at).template load<T>();
    }
  };

  RT_FN static Shared swizzled(const Params& params, u32 place) {
    return {place ^ (place >> params.swizzle_shift & params.swizzle_mask)};
  }

  RT_FN static void fetch(const Params& params, const Tile& tile, Shared buffer) {
    const ThinRuns& runs = params.src_runs;
    const u32 elements = runs.length(tile.matrices, tile.rows, tile.cols);
    const u32 slots = runs.count(tile.matrices, tile.rows) * params.src_vectors.value;
#pragma unroll 1
    for (u32 slot = thread_index_here(); slot < slots; slot += threads) {
      const u32 number = params.src_vectors.quotient(slot);
      const Run run(runs, number);
      const u32 place = tile.origin(buffer) + run.matrix * params.matrix_pitch + run.line * params.row_pitch;
      const int first = static_cast<int>((slot - number * params.src_vectors.value) * length - place / size % length);
      if (first < static_cast<int>(elements))
        fetch_inside_source(params, tile.src + run.offset + first, swizzled(params, place + first * size));
    }
  }

  /// One aligned Vector of a run of the destination.
  struct Slot {
    Column column;
    u32 first;

    RT_FN static Slot numbered(const Params& params, const Tile& tile, u32 origin, u32 number) {
      const u32 group = number >> params.log_lanes, lane = number - (group << params.log_lanes);
      const u32 stretch = params.dst_run_count.quotient(group);
      const Column column(params, tile, origin, group - stretch * params.dst_run_count.value);
      return {column, column.head + ((stretch << params.log_lanes) + lane) * length};
    }

    RT_FN Destination destination() const { return {column.start + first, first + length <= column.elements}; }

    template <RunSpan span>
    RT_FN Vector gather(const Params& params) const {
      Vector vector{};
      if (!destination().inside) return vector;
#pragma unroll
      for (u32 e = 0; e < length; ++e) set_element(vector, e, column.template read<span>(params, first + e));
      return vector;
    }
  };

  template <RunSpan span, typename Wait>
  RT_FN static void write_vectors(const Params& params, const Tile& tile, u32 origin, const Wait& wait) {
    const u32 thread = thread_index_here();
    u32 done = 0;
    // Every thread goes round at least once, since every thread has to wait.
#pragma unroll 1
    do {
      const auto slot = [&](u32 k) { return Slot::numbered(params, tile, origin, done + k * threads + thread); };
      const auto produce = [&](Vector* results) {
        if (done == 0) wait();
#pragma unroll
        for (u32 k = 0; k < batch; ++k) results[k] = slot(k).template gather<span>(params);
      };
      write_results<Spec, Vector, batch>([&](u32 k) { return slot(k).destination(); }, produce);
    } while ((done += batch * threads) < params.dst_vector_slots);
  }

  RT_FN static void write_edges(const Params& params, const Tile& tile, u32 origin) {
    const ThinRuns& runs = params.dst_runs;
    const u32 ends = misalignment<sizeof(Vector)>(tile.dst) | runs.length(tile.matrices, tile.cols, tile.rows);
    if ((ends | runs.line_stride | runs.matrix_stride) % length == 0) return;
    const u32 slots = runs.count(tile.matrices, tile.cols) * params.dst_edges.value;
#pragma unroll 1
    for (u32 slot = thread_index_here(); slot < slots; slot += threads) {
      const u32 number = params.dst_edges.quotient(slot);
      const Column column(params, tile, origin, number);
      u32 element = slot - number * params.dst_edges.value;
      if (element >= column.head) element += (column.elements - column.head) / length * length;
      if (element >= column.elements) continue;
      write_results<Spec, T, 1>(
          [&](int /*k*/) {
            return Destination{column.start + element, true};
          },
          [&](T* result) { *result = column.template read<RunSpan::tile>(params, element); });
    }
  }
};

}  // namespace rt::device

// The transpose of matrices that would leave most of a square tile empty: those with a short side, and batches of small
// ones. Their rows are too short for Vectors, but they mostly follow each other without a gap, and together are not.
//
// Tile:     it keeps the config's area but takes its shape from the launch: several whole matrices, or the whole of the
//           short side by a stretch of the long one. On each side it is a few contiguous runs; see thin_params.h.
// Teams:    a few neighbouring threads take a run at a time, so its address is worked out once for many Vectors.
// Reading:  a run is copied as the aligned Vectors that cover it. The pitches in shared memory are congruent to the
//           source's strides modulo a Vector, so every run lands shifted by just its own misalignment, and an element's
//           place is still a linear function of its coordinates.
// Writing:  a thread gathers an aligned Vector of a run element by element, and follows the run from one line or matrix
//           into the next. What is left at a run's two ends goes in a second pass, by elements.
// Halo:     a sector that two blocks each write a part of costs memory a read as well. So tiles that cut unaligned
//           columns overlap by a sector, and each column changes hands at the sector boundary that lies there.
// Banks:    a lane gathers from as many rows as a Vector has elements, so with a pitch of p elements the next lane is
//           p Vectors further on. If p is even, the lanes would share banks. The swizzle takes the bits of a Vector's
//           number in which eight such lanes differ, and XORs them into the lowest three, which choose its banks.
// Barriers: one between a tile's copy and its use; see common/pipeline.cuh.
#pragma once

#include "common/pipeline.cuh"
#include "transpose/thin_params.h"
#include "transpose/tile.cuh"

namespace rt::builtin {

template <typename Spec>
class ThinTranspose {
 public:
  using Params = ThinParams;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void run(const Params& params) {
    pipeline<Spec::num_stages, thin_tile_bytes(Spec::block_m, Spec::block_n, size)>(
        params.tiles, [&](u64 index) { return tile_in_any_batch<Tile>(params, locate_tile(params, index)); },
        [&](const Tile& tile, Shared buffer) { fetch(params, tile, buffer); },
        [&](const Tile& tile, Shared buffer, auto wait) {
          const u32 origin = tile.origin(buffer);
          wait();
          write(params, tile, origin);
        });
  }

 protected:
  using T = typename Spec::T;
  static constexpr u32 size = sizeof(T);
  static constexpr u32 length = vector_length<T>;
  static constexpr int batch = Spec::accumulate ? 4 : 1;  // An add needs several reads of the destination in flight.

  struct Tile {
    const T* src;  // At the tile's first element.
    T* dst;
    u32 matrices;  // How much of the tile is inside the batch.
    u32 rows;
    u32 cols;
    bool shares_top;  // With another tile, through the halo.
    bool shares_bottom;

    RT_FN Tile(const Params& params, const TileIndex& at) {
      const i64 matrix = at.batch * params.matrices, row = at.down * params.rows_apart(), col = at.across * params.cols;
      matrices = static_cast<u32>(min<i64>(params.batches - matrix, params.matrices));
      rows = static_cast<u32>(min<i64>(params.m - row, params.rows.value));
      cols = static_cast<u32>(min<i64>(params.n - col, params.cols));
      shares_top = params.halo != 0 && row != 0;
      shares_bottom = params.halo != 0 && row + rows != params.m;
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

    RT_FN Column(const Params& params, const Tile& tile, u32 origin, const Run& run)
        : start(tile.dst + run.offset), place(origin + run.matrix * params.matrix_pitch + run.line * size) {}

    /// The element that comes `step` after `first`, with which it shares a `span`. Each step along the run goes down a
    /// row; but from a column's end to the top of the next, and from a matrix's end to the next matrix.
    template <RunSpan span = RunSpan::line, bool is_swizzled = true>
    RT_FN T read(const Params& params, u32 first, u32 step = 0) const {
      const u32 columns = params.rows.quotient(span != RunSpan::line ? first + step : first);
      const u32 matrices = params.matrix_elements.quotient(span == RunSpan::tile ? first + step : first);
      const u32 at = place + matrices * (params.matrix_pitch - params.cols * size) +
                     columns * (size - params.rows.value * params.row_pitch) + (first + step) * params.row_pitch;
      return (is_swizzled ? swizzled(params, at) : Shared{at}).template load<T>();
    }
  };

  RT_FN static Shared swizzled(const Params& params, u32 place) {
    return {place ^ (place >> params.swizzle_shift & params.swizzle_mask)};
  }

  /// Calls `visit(run, first, step)` for each of the first `count` runs that this thread's team has. The thread's
  /// Vectors in it begin at element `first` and every `step` elements from there, counted from an aligned place.
  template <typename Visit>
  RT_FN static void for_each_run(const ThinRuns& runs, u32 count, const Visit& visit) {
    const u32 thread = thread_index_here(), lanes = 1 << runs.log_lanes;
#pragma unroll 1
    for (u32 number = thread >> runs.log_lanes; number < count; number += threads >> runs.log_lanes)
      visit(Run(runs, number), static_cast<int>((thread & (lanes - 1)) * length), static_cast<int>(lanes * length));
  }

  RT_FN static void fetch(const Params& params, const Tile& tile, Shared buffer) {
    const ThinRuns& runs = params.src_runs;
    const int elements = static_cast<int>(runs.length(tile.matrices, tile.rows, tile.cols));
    for_each_run(runs, runs.count(tile.matrices, tile.rows), [&](const Run& run, int first, int step) {
      const T* const start = tile.src + run.offset;
      const u32 place = tile.origin(buffer) + run.matrix * params.matrix_pitch + run.line * params.row_pitch;
      const auto copy_vectors = [&](const auto& copy) {
#pragma unroll 1
        for (int at = first - static_cast<int>(misalignment<sizeof(Vector)>(start)); at < elements; at += step)
          copy(start + at, swizzled(params, place + at * size));
      };
      const i64 before = start - static_cast<const T*>(params.src);
      if (before < length || before + elements + length > params.src_span) {
        copy_vectors([&](const T* from, Shared to) { fetch_inside_source(params, from, to); });
      } else {
        copy_vectors([](const T* from, Shared to) { to.copy_async(from); });
      }
    });
  }

  RT_FN static void write(const Params& params, const Tile& tile, u32 origin) {
    // An odd pitch needs no swizzle, which is half of the instructions that a byte takes.
    if (size == 1 && params.vector_span == RunSpan::line && params.swizzle_mask == 0) {
      write_vectors<RunSpan::line, false>(params, tile, origin);
    } else if (params.vector_span == RunSpan::line) {
      write_vectors<RunSpan::line>(params, tile, origin);
    } else if (params.vector_span == RunSpan::matrix) {
      write_vectors<RunSpan::matrix>(params, tile, origin);
    } else {
      write_vectors<RunSpan::tile>(params, tile, origin);
    }
    write_edges(params, tile, origin);
  }

  /// Lanes are counted from a sector's start, so that no two stores share a sector.
  template <RunSpan span, bool is_swizzled = true>
  RT_FN static void write_vectors(const Params& params, const Tile& tile, u32 origin) {
    const ThinRuns& runs = params.dst_runs;
    const u32 elements = runs.length(tile.matrices, tile.cols, tile.rows);
    for_each_run(runs, runs.count(tile.matrices, tile.cols), [&](const Run& run, int first, int step) {
      const Column column(params, tile, origin, run);
      const int past_sector = static_cast<int>(misalignment<sector_bytes>(column.start));
      const int to_sector = -past_sector & int{sector_bytes / size - 1};
      const int end =
          tile.shares_bottom ? static_cast<int>(params.rows_apart()) + to_sector : static_cast<int>(elements);
      const int last = end - int{length};
#pragma unroll 1
      for (first += tile.shares_top ? to_sector : -past_sector; first <= last; first += batch * step) {
        const auto destination = [&](int k) {
          const int at = first + k * step;
          return Destination{column.start + at, at >= 0 && at <= last};
        };
        write_results<Spec, Vector, batch>(destination, [&](Vector* results) {
#pragma unroll
          for (int k = 0; k < batch; ++k)
            results[k] = destination(k).inside ? gather<span, is_swizzled>(params, column, first + k * step) : Vector{};
        });
      }
    });
  }

  template <RunSpan span, bool is_swizzled>
  RT_FN static Vector gather(const Params& params, const Column& column, u32 first) {
    Vector vector{};
#pragma unroll
    for (u32 e = 0; e < length; ++e) set_element(vector, e, column.template read<span, is_swizzled>(params, first, e));
    return vector;
  }

  /// The elements before each run's first whole Vector and after its last.
  RT_FN static void write_edges(const Params& params, const Tile& tile, u32 origin) {
    const ThinRuns& runs = params.dst_runs;
    const u32 elements = runs.length(tile.matrices, tile.cols, tile.rows);
    const i64 ends = misalignment<sizeof(Vector)>(tile.dst) | elements | runs.line_stride | runs.matrix_stride;
    if (ends % length == 0 || (tile.shares_top && tile.shares_bottom)) return;
    const u32 slots = runs.count(tile.matrices, tile.cols) * params.dst_edges.value;
#pragma unroll 1
    for (u32 slot = thread_index_here(); slot < slots; slot += threads) {
      const u32 number = params.dst_edges.quotient(slot);
      const Column column(params, tile, origin, Run(runs, number));
      const u32 head = min(-misalignment<sizeof(Vector)>(column.start) % length, elements);
      u32 element = slot - number * params.dst_edges.value;
      if (element >= head) element += (elements - head) / length * length;
      if (element >= elements || (element < head ? tile.shares_top : tile.shares_bottom)) continue;
      write_results<Spec, T, 1>([&](int /*k*/) { return Destination{column.start + element, true}; },
                                [&](T* result) { *result = column.read(params, element); });
    }
  }
};

}  // namespace rt::builtin

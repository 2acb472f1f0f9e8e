// What the host and the thin transpose agree on.
#pragma once

#include "transpose/params.h"

namespace rt::builtin {

/// Divides the numbers of a tile's elements with one multiplication. It is exact while dividend * value < 2^31.
struct TileDivisor {
  u32 value;
  u32 multiplier;  // 2^31 / value, rounded up.

  RT_FN u32 quotient(u32 dividend) const { return static_cast<u32>(u64{2 * dividend} * multiplier >> 32); }
};

/// A line is a row of the source, or a row of the destination. Lines that follow each other without a gap make one run,
/// and so do matrices.
enum class RunSpan : u32 { line, matrix, tile };

/// How one side of a tile falls into contiguous runs.
struct ThinRuns {
  RunSpan span;
  u32 log_lanes;  // In a team, which goes along one run.
  TileDivisor per_matrix;
  i64 line_stride;  // From one run to the next, or 0 if no step of that kind begins a new run.
  i64 matrix_stride;

  RT_FN constexpr u32 count(u32 matrices, u32 lines) const {
    return span == RunSpan::line ? matrices * lines : span == RunSpan::matrix ? matrices : 1;
  }

  RT_FN constexpr u32 length(u32 matrices, u32 lines, u32 line_length) const {
    return line_length * (span == RunSpan::line ? 1 : span == RunSpan::matrix ? lines : lines * matrices);
  }
};

struct ThinParams : TransposeParams {
  // The shape of a tile. It has several matrices only if they are whole.
  u32 matrices;
  TileDivisor rows;
  u32 cols;
  u32 halo;  // Its last rows, which are also the first of the tile below.
  TileDivisor matrix_elements;

  // The tile in shared memory, in bytes. See thin.cuh for the swizzle.
  u32 row_pitch;
  u32 matrix_pitch;
  u32 swizzle_shift;
  u32 swizzle_mask;

  ThinRuns src_runs;
  ThinRuns dst_runs;
  RunSpan vector_span;    // What each whole Vector of the destination lies within.
  TileDivisor dst_edges;  // The most elements of a run that are in no whole Vector.

  RT_FN constexpr u32 rows_apart() const { return rows.value - halo; }
};

struct ThinQuantizeParams : ThinParams, QuantizingParams {};

/// Shared memory for one tile, with an eighth more for the gaps between its runs.
RT_FN constexpr int thin_tile_bytes(int block_m, int block_n, int size) {
  return block_m * block_n * size / 8 * 9 + 128;
}

}  // namespace rt::builtin

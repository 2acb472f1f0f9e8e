#include "ops/transpose/thin.h"

#include <bit>

#include "ops/transpose/axes.h"

namespace rtk {
namespace {

using device::RunSpan;
using device::ThinParams;
using device::ThinRuns;

constexpr int least_area_bytes = 8 << 10;  // Holds one column of the longest short side, with a gap after every row.
constexpr int most_area_bytes = 32 << 10;  // Keeps the numbers of a tile's elements within a TileDivisor's range.

// A problem that is too small to give every multiprocessor so many tiles of the config's area gets smaller ones.
constexpr i64 tiles_per_multiprocessor = 8;
constexpr i64 least_tile_bytes = 2 << 10;

device::TileDivisor tile_divisor(i64 value) {
  return {static_cast<u32>(value), static_cast<u32>(ceil_div(i64{1} << 31, value))};
}

/// The stretch of a long side that a tile takes, at most `room` elements. The tiles are about equally long, and are
/// whole `units`.
i64 stretch_of(i64 side, i64 room, i64 unit) {
  const i64 tiles = ceil_div(side, std::max<i64>(room / unit, 1) * unit);
  return std::min(ceil_div(ceil_div(side, tiles), unit) * unit, side);
}

/// Whole lines of memory, or else whole Vectors, where there is room for that.
i64 unit_within(i64 room, int size) {
  return room * size >= line_bytes ? line_bytes / size : room * size >= vector_bytes ? vector_bytes / size : 1;
}

/// The rows by which tiles of `room` elements overlap. A halo is at most half of the rest of its tile.
i64 halo_of(const ThinParams& params, i64 room, int size) {
  const i64 sector = device::sector_bytes / size;
  const bool cuts_columns = params.m >= params.n && params.m * params.n > room;
  const bool splits_sectors = !columns_begin_on(params, size, device::sector_bytes);
  return cuts_columns && splits_sectors && room / params.n >= 3 * sector ? sector : 0;
}

/// A tile of at most `room` elements, but never less than the short side.
TransposeShape tile_shape(const ThinParams& params, i64 room, int size) {
  const i64 m = params.m, n = params.n, halo = params.halo;
  if (m * n <= room) return {std::min(room / (m * n), params.batches), m, n};
  if (m < n) return {1, m, stretch_of(n, room / m, unit_within(room / m, size))};
  return {1, stretch_of(m - halo, room / n - halo, halo != 0 ? halo : unit_within(room / n, size)) + halo, n};
}

/// For one side, on which a tile's matrices are `tile.m` lines of `tile.n` elements.
ThinRuns separate_lines(const TransposeShape& tile, i64 line_stride, i64 matrix_stride) {
  return {.span = RunSpan::line,
          .per_matrix = tile_divisor(tile.m),
          .line_stride = line_stride,
          .matrix_stride = tile.batches > 1 ? matrix_stride : 0};
}

/// The same, with as few runs as can be. Only `whole_lines` can join.
ThinRuns runs_of(const TransposeShape& tile, bool whole_lines, i64 line_stride, i64 matrix_stride) {
  if (tile.m != 1 && (!whole_lines || line_stride != tile.n)) return separate_lines(tile, line_stride, matrix_stride);
  if (tile.batches > 1 && matrix_stride == tile.m * tile.n)
    return {.span = RunSpan::tile, .per_matrix = tile_divisor(1)};
  return {
      .span = RunSpan::matrix, .per_matrix = tile_divisor(1), .matrix_stride = tile.batches > 1 ? matrix_stride : 0};
}

/// Teams are as small as will keep the block busy, since each has a run's address to work out. But one instruction of a
/// team should move a whole line of memory, if the run has that much.
void form_teams(ThinRuns& runs, const TransposeShape& tile, int size, int threads) {
  const u32 vectors = runs.length(tile.batches, tile.m, tile.n) * size / vector_bytes;
  const u32 for_a_line = std::min<u32>(std::bit_ceil(vectors), line_bytes / vector_bytes);
  runs.log_lanes = ceil_log2(std::max(for_a_line, threads / std::bit_ceil(runs.count(tile.batches, tile.m))));
}

/// From one run to the next in shared memory: far enough that they share no Vector, and congruent to their `stride`.
i64 pitch_of(i64 extent, i64 stride, int length) {
  const i64 least = extent + length - 1;
  return least + ((stride - least) & (length - 1));
}

/// Lays the source's side of a tile out in shared memory, and returns the bytes that it takes.
int lay_out_source(const TransposeShape& tile, int size, bool may_join, ThinParams& params) {
  const int length = vector_bytes / size;
  const i64 row_stride = params.src_strides.row;
  const i64 matrix_stride = params.src_strides.batch;
  const ThinRuns& runs = params.src_runs = may_join ? runs_of(tile, tile.n == params.n, row_stride, matrix_stride)
                                                    : separate_lines(tile, row_stride, matrix_stride);
  const i64 row_pitch = runs.span == RunSpan::line ? pitch_of(tile.n, row_stride, length) : tile.n;
  const i64 matrix = (tile.m - 1) * row_pitch + tile.n;
  const i64 matrix_pitch = runs.span == RunSpan::tile ? matrix : pitch_of(matrix, runs.matrix_stride, length);
  params.row_pitch = row_pitch * size;
  params.matrix_pitch = matrix_pitch * size;

  // Lanes that are `row_pitch` Vectors apart differ first in this bit of a Vector's number.
  const int lowest_bit = std::countr_zero(static_cast<u64>(row_pitch));
  params.swizzle_shift = std::max(lowest_bit, 3);
  params.swizzle_mask = ((1 << std::min(lowest_bit, 3)) - 1) * vector_bytes;
  const i64 elements = length - 1 + (tile.batches - 1) * matrix_pitch + matrix;
  return static_cast<int>(ceil_div(elements * size, line_bytes) * line_bytes);
}

/// A Vector that lies within less than its run is gathered with fewer divisions.
RunSpan vector_span(const TransposeShape& tile, int size, const ThinParams& params) {
  const RunSpan of_runs = params.dst_runs.span;
  if (columns_begin_on(params, size, vector_bytes) && tile.m * size % vector_bytes == 0) return RunSpan::line;
  return matrices_begin_on(params, size, vector_bytes) ? std::min(of_runs, RunSpan::matrix) : of_runs;
}

}  // namespace

void fit_thin_area(Tiling& tiling, int size) {
  while (tiling.elements() * size < least_area_bytes) (tiling.rows < tiling.cols ? tiling.rows : tiling.cols) *= 2;
  while (tiling.elements() * size > most_area_bytes) tiling.halve();
}

int plan_thin_tiles(const Tiling& tiling, int size, const Target& target, ThinParams& params, ThinFreedoms freedoms) {
  const i64 enough_tiles = std::max<i64>(tiles_per_multiprocessor * target.multiprocessors, 1);
  i64 elements = params.batches * params.m * params.n;
  for (const device::OuterAxis& axis : std::span(params.outer, params.outer_rank)) elements *= axis.size;
  i64 room = std::clamp<i64>(elements / enough_tiles, least_tile_bytes / size, tiling.elements());
  TransposeShape tile{};
  int bytes = 0;
  // Many short runs need more for their gaps than a buffer has to spare.
  do {
    params.halo = halo_of(params, room, size);
    tile = tile_shape(params, room, size);
    if (!freedoms.several_matrices) tile.batches = 1;
    bytes = lay_out_source(tile, size, freedoms.joined_lines, params);
    room /= 2;
  } while (bytes > device::thin_tile_bytes(tiling.rows, tiling.cols, size));

  params.matrices = tile.batches;
  params.rows = tile_divisor(tile.m);
  params.cols = tile.n;
  params.matrix_elements = tile_divisor(tile.m * tile.n);
  const TransposeShape turned{tile.batches, tile.n, tile.m};
  params.dst_runs = runs_of(turned, tile.m == params.m, params.dst_strides.col, params.dst_strides.batch);
  form_teams(params.src_runs, tile, size, tiling.threads(target));
  form_teams(params.dst_runs, turned, size, tiling.threads(target));
  params.vector_span = vector_span(tile, size, params);
  const i64 most_edges = 2 * (i64{vector_bytes} / size - 1);
  params.dst_edges = tile_divisor(std::min<i64>(params.dst_runs.length(tile.batches, tile.n, tile.m), most_edges));
  set_tiles(params, ceil_div(params.batches, tile.batches), ceil_div(params.m - params.halo, params.rows_apart()),
            ceil_div(params.n, tile.n));
  return bytes;
}

}  // namespace rtk

// What the host and the transpose kernels agree on.
#pragma once

#include "common/tile_map.h"

namespace rt::builtin {

/// Strides count elements, and are named after the source's axes: dst[b * batch + j * col + i * row] takes
/// src[b * batch + i * row + j * col]. So the usual case has src.col == 1 and dst.row == 1.
struct TransposeStrides {
  i64 batch;
  i64 row;
  i64 col;
};

/// A copy between views may have up to two more axes around its batch. Only the ragged, thin and CPU kernels take them.
struct OuterAxis {
  i64 size;
  i64 src_stride;
  i64 dst_stride;
  Divisor step;  // What one place along this axis adds to TileIndex::batch.
};

/// Parameters reach a multiprocessor in lines of 64 bytes, and each line that a tiny problem waits for costs it about
/// 0.1 us. So those that lead to its first load come first, and the outer axes last.
struct TransposeParams {
  const void* src;
  void* dst;
  TransposeStrides src_strides;
  bool starts_next_early;
  TransposeStrides dst_strides;
  i64 batches;
  i64 m;
  i64 n;
  i64 src_span;  // Elements from the source's first to just past its last.

  u64 tiles;
  Divisor tiles_down;
  Divisor tiles_across;

  // The strided kernel keeps its tile's area, and reshapes it to the matrix: 2^log_rows by 2^log_cols.
  u32 log_rows;
  u32 log_cols;

  bool across_first;  // For the kernels that call locate_tile_as_told.

  int outer_rank;
  OuterAxis outer[2];  // The innermost first.
};

/// What a quantising transpose has beside its source and `dst`, the transposed output. Any of those may be null but the
/// source.
struct QuantizingParams {
  void* q;
  TransposeStrides q_strides;
  const f32* inv_scale;
  i32* amax;  // The bits of an f32. As signed integers, they put a magnitude above every smaller or negative number.
  i64 inv_scale_stride;  // From one matrix's to the next one's, or 0 if they share it.
  i64 amax_stride;
};

struct TransposeQuantizeParams : TransposeParams, QuantizingParams {
  bool q_lies_alike;  // Wherever an aligned Vector of the source begins, its codes in q are aligned too.
};

struct TmaTransposeParams {
  TensorMap src;
  TensorMap dst;
  TransposeParams grid;  // Only its tiles are set.
};

/// The public rt_transpose_entry.
struct GroupedEntry {
  const void* src;
  void* dst;
  i64 m;
  i64 n;
  i64 src_stride;
  i64 dst_stride;
};

/// Whether an entry that is not empty can be a matrix: its addresses are those of elements, its source's rows are
/// different rows, and its destination's do not overlap.
RT_FN bool is_sound(const GroupedEntry& entry, u32 element_bytes) {
  const auto src = reinterpret_cast<u64>(entry.src), dst = reinterpret_cast<u64>(entry.dst);
  return src != 0 && dst != 0 && ((src | dst) & (element_bytes - 1)) == 0 && (entry.m == 1 || entry.src_stride != 0) &&
         (entry.n == 1 || entry.dst_stride >= entry.m || entry.dst_stride <= -entry.m);
}

RT_FN TransposeParams as_matrix(const GroupedEntry& entry) {
  return {entry.src, entry.dst, {0, entry.src_stride, 1}, false, {0, 1, entry.dst_stride}, 1, entry.m, entry.n};
}

struct GroupedParams {
  const GroupedEntry* table;
  i64 count;
  i64 tasks;       // On the CPU.
  u32 partitions;  // On a GPU. Together they are the grid.
  u32 partition_blocks;
  u64* bad_indices;  // On a GPU.

  // With TMA: two descriptors for each block, and the patterns that it makes them from.
  Descriptor* workspace;
  TensorMap src;
  TensorMap dst;
};

/// Where a tile lies, counted in tiles.
struct TileIndex {
  i64 batch;
  i64 down;
  i64 across;
};

/// Tiles go down the source's rows first. Blocks that run together then write neighbouring pieces of the same
/// destination rows, and memory rewards long runs of writes more than long runs of reads.
RT_FN TileIndex locate_tile(const TransposeParams& params, u64 tile) {
  const Division column = divide(tile, params.tiles_down);
  const Division matrix = divide(column.quotient, params.tiles_across);
  return {static_cast<i64>(matrix.quotient), static_cast<i64>(column.remainder), static_cast<i64>(matrix.remainder)};
}

/// Across first, tiles that share a sector of a row run close together in time, so memory moves that sector once.
RT_FN TileIndex locate_tile_as_told(const TransposeParams& params, u64 tile) {
  if (!params.across_first) return locate_tile(params, tile);
  const Division row = divide(tile, params.tiles_across);
  const Division matrix = divide(row.quotient, params.tiles_down);
  return {static_cast<i64>(matrix.quotient), static_cast<i64>(matrix.remainder), static_cast<i64>(row.remainder)};
}

/// A tile's index within its own batch, and the elements that come before that batch on each side.
struct PlaceInBatch {
  TileIndex at;
  i64 src;
  i64 dst;
};

RT_FN PlaceInBatch place_in_batch(const TransposeParams& params, const TileIndex& at) {
  PlaceInBatch place{at, 0, 0};
#pragma unroll 1  // Or every call would wait for these parameters.
  for (int axis = params.outer_rank - 1; axis >= 0; --axis) {
    const OuterAxis& outer = params.outer[axis];
    const Division split = divide(place.at.batch, outer.step);
    place.src += static_cast<i64>(split.quotient) * outer.src_stride;
    place.dst += static_cast<i64>(split.quotient) * outer.dst_stride;
    place.at.batch = static_cast<i64>(split.remainder);
  }
  return place;
}

constexpr int sector_bytes = 32;

/// The ragged kernel writes destination rows in whole, aligned pieces of this size. An add reads them too, and memory
/// is slow to read a 128-byte line in two parts; so it takes whole lines, if the tile is tall enough for their halo.
RT_FN constexpr int ragged_grain_bytes(int block_m, int block_n, int size, bool accumulate) {
  return accumulate && block_m * size >= 512 && block_n * size >= 128 ? 128 : sector_bytes;
}

/// Whether every matrix begins on a multiple of `bytes` in the destination, which is a power of two.
RT_FN bool matrices_begin_on(const TransposeParams& params, int size, int bytes) {
  i64 steps = params.dst_strides.batch;
#pragma unroll 1
  for (int axis = 0; axis < params.outer_rank; ++axis) steps |= params.outer[axis].dst_stride;
  return (reinterpret_cast<u64>(params.dst) | steps * size) % bytes == 0;
}

/// Whether each of their columns does too.
RT_FN bool columns_begin_on(const TransposeParams& params, int size, int bytes) {
  return matrices_begin_on(params, size, bytes) && params.dst_strides.col * size % bytes == 0;
}

/// The rows that the ragged kernel's tiles have to cover. A column's runs begin up to a grain early, and the last tile
/// makes up for a sector of that. With a longer grain, it may lie wholly below the matrix.
RT_FN i64 ragged_rows(const TransposeParams& params, int size, int grain_bytes) {
  return !columns_begin_on(params, size, grain_bytes) ? params.m + (grain_bytes - sector_bytes) / size : params.m;
}

/// Shared memory for one tile of each GPU kernel.
RT_FN constexpr int aligned_tile_bytes(int block_m, int block_n, int size) { return block_m * block_n * size; }

/// Two tiles, an mbarrier and two descriptors.
RT_FN constexpr int tma_tile_bytes(int block_m, int block_n, int size) {
  return 2 * block_m * block_n * size + 3 * 128;
}

RT_FN constexpr int elementwise_tile_bytes(int block_m, int block_n, int size) {
  return block_m * (block_n * size + max(size, 4));
}

RT_FN constexpr int ragged_tile_bytes(int block_m, int block_n, int size, bool accumulate) {
  const int rows = block_m + ragged_grain_bytes(block_m, block_n, size, accumulate) / size;
  return rows * (block_n * size + 16) + rows * size;
}

/// The grouped kernel's tree of tile counts comes after its tiles, and has 16 bytes for each thread.
RT_FN constexpr int grouped_tree_offset(int block_m, int block_n, int size, bool tma) {
  return tma ? tma_tile_bytes(block_m, block_n, size) : ragged_tile_bytes(block_m, block_n, size, false);
}

RT_FN constexpr int strided_tile_bytes(int block_m, int block_n, int size) {
  return block_m * block_n * size + block_m * block_n * size / 128 * max(size, 4);
}

}  // namespace rt::builtin

// The transpose on the CPU. A task is one tile.
//
// Memory wants long runs on both sides, and a transpose gives them to one side only. So a tile is turned into a buffer
// that stays in the cache, reading source rows along their length, and the buffer is written out a whole destination
// row at a time. The turning is done in registers, in squares of 16 bytes a side, several squares to a SIMD vector.
#pragma once

#include "common/cpu.h"
#include "transpose/params.h"

namespace rt::builtin {

template <typename Spec>
struct CpuTile {
  TileIndex at;
  int rows;
  int cols;

  RT_FN CpuTile(const TransposeParams& params, const TileIndex& index)
      : at(index),
        rows(static_cast<int>(min<i64>(params.m - at.down * Spec::block_m, Spec::block_m))),
        cols(static_cast<int>(min<i64>(params.n - at.across * Spec::block_n, Spec::block_n))) {}

  RT_FN i64 origin(const TransposeStrides& strides) const {
    return at.batch * strides.batch + at.down * Spec::block_m * strides.row + at.across * Spec::block_n * strides.col;
  }
};

template <typename Spec>
struct CpuTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  using Lane = Bits<sizeof(T)>;

  static constexpr int side = 16 / sizeof(T);
  static constexpr int rows_ahead = 16;  // A tile's rows are too short for the hardware to prefetch.
  static constexpr int strip_rows = min<int>(simd_bytes / sizeof(T), Spec::block_m);
  using Column = Simd<Lane, strip_rows>;

  /// A line of padding keeps the buffer's rows out of each other's cache sets.
  static constexpr int pitch = Spec::block_m + (Spec::block_m * sizeof(T) > line_bytes ? line_bytes / sizeof(T) : 0);

  struct Buffers {
    alignas(line_bytes) T staged[strip_rows][Spec::block_n];
    alignas(line_bytes) T turned[Spec::block_n][pitch];
  };

  /// 16 bytes from every `side`th row, laid end to end.
  template <int lanes>
  RT_FN static Simd<Lane, lanes> stack_rows(const T* from) {
    if constexpr (lanes == side) {
      return load<Simd<Lane, side>>(from);
    } else {
      return shuffle<lanes>(stack_rows<lanes / 2>(from), stack_rows<lanes / 2>(from + lanes / 2 * Spec::block_n),
                            [](int lane) { return lane; });
    }
  }

  /// Interleaves one half of each 16 bytes of a and b: a single instruction on every vector unit.
  template <int half>
  RT_FN static Column interleave(Column a, Column b) {
    return shuffle<strip_rows>(
        a, b, [](int lane) { return lane % 2 * strip_rows + lane / side * side + half * side / 2 + lane % side / 2; });
  }

  /// Turns `strip_rows` rows by `side` columns. log2(side) perfect shuffles make a transpose.
  RT_FN static void turn(const T* from, T* to) {
    Column now[side];
#pragma unroll
    for (int r = 0; r < side; ++r) now[r] = stack_rows<strip_rows>(from + r * Spec::block_n);
#pragma unroll
    for (int round = 1; round < side; round *= 2) {
      Column next[side];
#pragma unroll
      for (int r = 0; r < side / 2; ++r) {
        next[2 * r] = interleave<0>(now[r], now[r + side / 2]);
        next[2 * r + 1] = interleave<1>(now[r], now[r + side / 2]);
      }
      __builtin_memcpy(now, next, sizeof(now));
    }
#pragma unroll
    for (int c = 0; c < side; ++c) store(to + c * pitch, now[c]);
  }

  RT_FN static void fill(Buffers& __restrict buffers, const T* src, const TransposeStrides& from, int rows, int cols) {
    auto& [staged, turned] = buffers;
    if (from.col != 1 || rows < strip_rows || cols < side) {
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < cols; ++j) turned[j][i] = src[i * from.row + j * from.col];
      }
      return;
    }
    // The last strip and the last square are moved back to end at the edge, and redo a little of their neighbours.
    for (int strip = 0; strip < rows; strip += strip_rows) {
      const int i = min(strip, rows - strip_rows);
      // Rows that are a power of two apart fall into the same cache sets, so each is read once, into a copy.
      for (int r = 0; r < strip_rows; ++r) {
        const T* const row = src + (i + r) * from.row;
        prefetch(row + rows_ahead * from.row, cols * sizeof(T));
        if (cols == Spec::block_n) {
          __builtin_memcpy_inline(staged[r], row, sizeof(staged[r]));
        } else {
          __builtin_memcpy(staged[r], row, cols * sizeof(T));
        }
      }
      for (int square = 0; square < cols; square += side) {
        const int j = min(square, cols - side);
        turn(&staged[0][j], &turned[j][i]);
      }
    }
  }

  RT_FN static void write_row(T* __restrict to, i64 stride, const T* __restrict from, int count) {
    for (int i = 0; i < count; ++i) {
      if constexpr (Spec::accumulate) {
        to[i * stride] = add(to[i * stride], from[i]);
      } else {
        to[i * stride] = from[i];
      }
    }
  }

  template <int from_pitch>
  RT_FN static void write_rows(T* to, i64 row_stride, i64 col_stride, const T (*from)[from_pitch], int rows, int cols) {
    for (int i = 0; i < rows; ++i, to += row_stride) {
      if (col_stride != 1) {
        write_row(to, col_stride, from[i], cols);
      } else if (Spec::streaming) {
        // The lines at a run's two ends may be shared with other tiles, and then go through the cache.
        const T* const later = to + 8 * row_stride;
        if (reinterpret_cast<u64>(later) % line_bytes != 0) {
          prefetch(later, 1);
          prefetch(later + cols, 1);
        }
        stream_out(to, from[i], cols * sizeof(T));
      } else {
        prefetch(to + 4 * row_stride, cols * sizeof(T));
        write_row(to, 1, from[i], cols);
      }
    }
    if (Spec::streaming) finish_streaming();
  }

  /// `src` is at the tile's first element.
  static void transpose(const Params& params, const CpuTile<Spec>& tile, const T* src, const TransposeStrides& from,
                        Buffers& __restrict buffers) {
    fill(buffers, src, from, tile.rows, tile.cols);
    const TransposeStrides& to = params.dst_strides;
    write_rows(static_cast<T*>(params.dst) + tile.origin(to), to.col, to.row, buffers.turned, tile.cols, tile.rows);
  }

  static void run(const Params& params, i64 task, Buffers& buffers) {
    const PlaceInBatch place = place_in_batch(params, locate_tile(params, task));
    const CpuTile<Spec> tile(params, place.at);
    const T* const src = static_cast<const T*>(params.src) + place.src + tile.origin(params.src_strides);
    Params batch = params;
    batch.dst = static_cast<T*>(params.dst) + place.dst;
    transpose(batch, tile, src, params.src_strides, buffers);
  }
};

}  // namespace rt::builtin

// The transpose of matrices with contiguous rows of any length and alignment, one element at a time. A small matrix
// waits on latency, not on bandwidth, and this has far less to work out before its first load than ragged.cuh has.
//
// Banks:    each row is followed by a word of padding, so lanes that go down a column meet different banks.
// Barriers: one before the tile is filled, which also keeps the compiler from waiting for some loads before it has
//           started the rest, and one before it is emptied.
#pragma once

#include "transpose/tile.cuh"

namespace rt::builtin {

template <typename Spec>
class ElementwiseTranspose {
 public:
  using Params = TransposeParams;
  using T = typename Spec::T;
  using Tile = TransposeTile<Spec>;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  RT_FN static void move(const Params& params, const Tile& tile) {
    Walk<Spec::block_n, const T> source(tile.src, params.src_strides.row, tile.rows, tile.cols);
    const Shared filled = place(source.line, source.along);
#pragma unroll 1
    for (u32 first = 0; first < count; first += batch) {
      T values[batch] = {};
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        if (const auto [from, inside] = source.next(first + k); inside) values[k] = load<T>(from);
      }
      if (first == 0) block_barrier();
#pragma unroll
      for (u32 k = 0; k < batch && is_active(); ++k)
        (filled + place(source.lines_to(first + k), source.along_to(first + k)).offset).store(values[k]);
    }

    Walk<Spec::block_m, T> destination(tile.dst, params.dst_strides.col, tile.cols, tile.rows);
    const Shared emptied = place(destination.along, destination.line);
#pragma unroll 1
    for (u32 first = 0; first < count; first += batch) {
      Destination to[batch];
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const auto [pointer, inside] = destination.next(first + k);
        to[k] = {pointer, inside};
      }
      const auto produce = [&](T* results) {
        if (first == 0) block_barrier();
#pragma unroll
        for (u32 k = 0; k < batch; ++k) {
          const Shared from = emptied + place(destination.along_to(first + k), destination.lines_to(first + k)).offset;
          results[k] = is_active() ? from.template load<T>() : T{};
        }
      };
      write_results<Spec, T, batch>([&](int k) { return to[k]; }, produce);
    }
  }

  RT_FN static void run(const Params& params) {
    // Only a sized kernel, which has a block for each tile, can do without the loop. It then waits for fewer parameters
    // before its first load.
#pragma unroll 1
    for (u64 index = block_index();;) {
      move(params, tile_at(params, index));
      if (!Spec::loops || (index += block_count()) >= params.tiles) return;
    }
  }

 private:
  static constexpr u32 area = Spec::block_m * Spec::block_n;
  static constexpr u32 count = max(area / threads, 1U);  // Elements for each thread.
  static constexpr u32 batch = min(count, 16U);

  /// A sized kernel, whose Spec::m is not 0, divides by constants. It has fewer than 2^32 tiles, as its matrices are
  /// tiny.
  RT_FN static Tile tile_at(const Params& params, u64 index) {
    if constexpr (Spec::m != 0) {
      constexpr u32 down = (Spec::m - 1) / Spec::block_m + 1, across = (Spec::n - 1) / Spec::block_n + 1;
      const auto tile = static_cast<u32>(index);
      return Tile(params, {tile / (down * across), tile % down, tile / down % across}, Spec::m, Spec::n);
    } else {
      return Tile(params, locate_tile(params, index));
    }
  }

  /// A thread's elements on one side, where the threads go along lines of that length.
  template <u32 length, typename Element>
  struct Walk {
    struct Place {
      Element* pointer;
      bool inside;
    };

    RT_FN Walk(Element* start, i64 line_stride, int lines, int end) : stride(line_stride) {
      const u32 thread = thread_index_here() % threads;
      line = thread / length;
      along = thread % length;
      pointer = start + line * stride + along;
      lines_left = lines - static_cast<int>(line);
      room = end - static_cast<int>(along);
    }

    /// From the thread's first element to its k-th.
    RT_FN static u32 lines_to(u32 k) { return k * threads / length; }
    RT_FN static u32 along_to(u32 k) { return k * threads % length; }

    /// For k = 0, 1, ... in turn.
    RT_FN Place next(u32 k) {
      const Place found{pointer + along_to(k),
                        static_cast<int>(lines_to(k)) < lines_left && static_cast<int>(along_to(k)) < room};
      pointer += (lines_to(k + 1) - lines_to(k)) * stride;
      return found;
    }

    Element* pointer;
    i64 stride;
    u32 line;
    u32 along;
    int lines_left;
    int room;
  };

  RT_FN static bool is_active() { return area >= threads || thread_index() < area; }

  RT_FN static Shared place(u32 row, u32 col) {
    return {row * elementwise_tile_bytes(1, Spec::block_n, sizeof(T)) + col * u32{sizeof(T)}};
  }
};

}  // namespace rt::builtin

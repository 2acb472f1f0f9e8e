// The transpose of matrices whose rows, on both sides, are whole aligned 16-byte vectors.
//
// Bytes:    every global access is a Vector. A tile is copied asynchronously to shared memory, as it lies in src.
// Turning:  a thread reads one 32-bit word from each of `length` rows, and shuffles bytes in registers to make a
//           destination Vector for each element of the word. So 1-byte types cost no more shared-memory reads than f32.
// Banks:    eight lanes go down the rows, which makes each store a whole 128-byte line, and four go across the words of
//           a Vector. Vectors are swizzled by the row's group, so those 32 lanes meet 32 banks with no padding.
// Barriers: one between a tile's copy and its use; see common/pipeline.cuh.
#pragma once

#include "common/pipeline.cuh"
#include "transpose/tile.cuh"

namespace rt::builtin {

/// `words[r]` holds a few neighbouring elements of source row r; `columns[e]` gets element e of every row.
template <typename T, typename Word>
RT_FN void turn_words(const Word* words, Vector* columns) {
  if constexpr (sizeof(T) >= 4) {
    columns[0] = {};
#pragma unroll
    for (int r = 0; r < vector_length<T>; ++r) set_element(columns[0], r, words[r]);
  } else {
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Word* rows = words + w * (4 / sizeof(T));
      if constexpr (sizeof(T) == 2) {
        columns[0].word[w] = permute_bytes(rows[0], rows[1], 0x5410);
        columns[1].word[w] = permute_bytes(rows[0], rows[1], 0x7632);
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const u32 interleave = half == 0 ? 0x5140 : 0x7362;
          const u32 upper = permute_bytes(rows[0], rows[1], interleave);
          const u32 lower = permute_bytes(rows[2], rows[3], interleave);
          columns[2 * half].word[w] = permute_bytes(upper, lower, 0x5410);
          columns[2 * half + 1].word[w] = permute_bytes(upper, lower, 0x7632);
        }
      }
    }
  }
}

/// A tile in shared memory, and the reading of it by columns.
template <typename T, u32 block_m, u32 block_n>
struct SwizzledTile {
  using Word = Bits<max<int>(sizeof(T), 4)>;
  static constexpr u32 length = vector_length<T>;
  static constexpr u32 per_word = sizeof(Word) / sizeof(T);
  static constexpr u32 words_in_vector = sizeof(Vector) / sizeof(Word);
  static constexpr u32 vectors_across = block_n / length;
  static constexpr u32 groups_down = block_m / length;  // A group of rows makes one destination Vector.
  static constexpr u32 lanes_down = min<u32>(groups_down, 8);
  static_assert(groups_down >= 1 && vectors_across >= 1, "each side of a tile is at least one Vector long");

  /// A strip is `length` rows by one word.
  static constexpr u32 strips = groups_down * vectors_across * words_in_vector;
  struct Strip {
    u32 row;
    u32 col;
  };

  RT_FN static u32 place(u32 row, u32 col) {
    const u32 vector = row * vectors_across + col / length;
    return (vector ^ (row / length % 8)) * u32{sizeof(Vector)} + col % length * u32{sizeof(T)};
  }

  RT_FN static Strip strip(u32 index) {
    const u32 lane = index % lanes_down;
    const u32 word = index / lanes_down % words_in_vector;
    const u32 rest = index / lanes_down / words_in_vector;
    constexpr u32 runs_down = groups_down / lanes_down;
    return {(rest % runs_down * lanes_down + lane) * length, rest / runs_down * length + word * per_word};
  }

  /// Fills `per_word` columns.
  RT_FN static void read_strip(Shared tile, Strip at, Vector* columns) {
    Word words[length];
#pragma unroll
    for (u32 r = 0; r < length; ++r) {
      // The rows of a strip share their swizzle, which reaches no further than 128 bytes.
      const u32 down = r * block_n * u32{sizeof(T)};
      words[r] = (tile + (place(at.row, at.col) ^ down % 128) + down / 128 * 128).template load<Word>();
    }
    turn_words<T>(words, columns);
  }
};

template <typename Spec>
struct AlignedTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  using Tile = TransposeTile<Spec>;
  static constexpr u32 threads = Spec::num_warps * wave_size;
  using Swizzled = SwizzledTile<T, Spec::block_m, Spec::block_n>;

  RT_FN static void fetch(const Params& params, const Tile& tile, Shared buffer) {
    // Memory likes reads of 256 bytes. The rest of one is for a tile that follows soon.
    constexpr int reach = Spec::block_n * sizeof(T) == 128 ? 256 : 16;
    constexpr u32 across = min(Swizzled::vectors_across, threads);
    const u32 thread = thread_index_here() % threads;
    const int top = thread / across;
    const int left = thread % across * Swizzled::length;
    const T* from = tile.src + top * params.src_strides.row + left;
#pragma unroll 8
    for (int row = 0; row < Spec::block_m; row += threads / across, from += threads / across * params.src_strides.row) {
#pragma unroll 4
      for (int col = 0; col < Spec::block_n; col += across * Swizzled::length) {
        (buffer + Swizzled::place(top + row, left + col))
            .template copy_async<reach>(from + col, top + row < tile.rows && left + col < tile.cols);
      }
    }
  }

  template <typename Wait>
  RT_FN static void consume(const Params& params, const Tile& tile, Shared buffer, const Wait& wait) {
    // Up to four Vectors at a time: enough reads of the destination in flight for an add, in few registers.
    constexpr u32 batch = min(max(Swizzled::strips / threads, 1U), 4 / Swizzled::per_word);
    const u32 thread = thread_index_here();
    const bool active = Swizzled::strips >= threads || thread < Swizzled::strips;
#pragma unroll 2
    for (u32 first = 0; first < Swizzled::strips; first += batch * threads) {
      const auto strip = [&](u32 k) {
        return Swizzled::strip(first + k * threads + thread % min(threads, Swizzled::strips));
      };
      write_results<Spec, Vector, batch * Swizzled::per_word, 256>(
          [&](int i) {
            const auto at = strip(i / Swizzled::per_word);
            return Destination{tile.dst + (at.col + i % Swizzled::per_word) * params.dst_strides.col + at.row,
                               active && static_cast<int>(at.row) < tile.rows && static_cast<int>(at.col) < tile.cols};
          },
          [&](Vector* columns) {
            if (first == 0) wait();
#pragma unroll
            for (u32 k = 0; k < batch; ++k) Swizzled::read_strip(buffer, strip(k), columns + k * Swizzled::per_word);
          });
    }
  }

  RT_FN static void run(const Params& params) {
    pipeline<Spec::num_stages, aligned_tile_bytes(Spec::block_m, Spec::block_n, sizeof(T))>(
        params.tiles, [&](u64 index) { return Tile(params, locate_tile_as_told(params, index)); },
        [&](const Tile& tile, Shared buffer) { fetch(params, tile, buffer); },
        [&](const Tile& tile, Shared buffer, auto wait) { consume(params, tile, buffer, wait); });
  }
};

}  // namespace rt::builtin

// The transpose of matrices with contiguous rows of any length and alignment, still with aligned 16-byte accesses.
//
// Reading:  a source row is copied as the aligned Vectors that cover it, so it lands in shared memory shifted by its
//           own misalignment. Only at the two ends of the source would such a Vector stick out; those go element by
//           element.
// Writing:  a sector that two blocks each write a part of costs memory a read as well. So a tile does not own rows
//           [0, block_m) of each column, but the run of that length which starts at the last sector boundary of that
//           column's destination row (for a tall add, the last line boundary). It fetches a halo of the rows above
//           it to have them.
// Turning:  a thread gathers a destination Vector element by element. Columns `grain` apart have the same alignment, so
//           it works out its shared-memory addresses once, and then only adds constants to them.
// Banks:    rows are skewed so that eight lanes going down meet eight different Vectors' banks. The other lanes of a
//           warp take columns one word apart. Their runs start at different rows, so each reads its Vector's words in a
//           rotated order that keeps all of them on equally shifted rows, where different words are different banks.
#pragma once

#include "common/pipeline.cuh"
#include "transpose/tile.cuh"

namespace rt::device {

/// A kernel that fills the buffer itself, and only has it emptied here, may leave its rows not `shifted`.
template <typename Spec, bool shifted = true>
struct RaggedTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  using Tile = TransposeTile<Spec>;
  static constexpr u32 threads = Spec::num_warps * wave_size;

  static constexpr u32 size = sizeof(T);
  static constexpr u32 length = vector_length<T>;
  static constexpr u32 per_word = max(4 / size, 1U);
  static constexpr u32 words = length / per_word;
  static constexpr u32 grain_bytes = ragged_grain_bytes(Spec::block_m, Spec::block_n, size, Spec::accumulate);
  static constexpr u32 grain = grain_bytes / size;
  static constexpr u32 halo = grain;  // Row r of the tile is row halo + r of the buffer.
  static constexpr u32 buffer_rows = halo + Spec::block_m;
  static constexpr u32 vectors_across = Spec::block_n / length;  // A shifted row takes one more.
  static constexpr u32 groups_down = Spec::block_m / length;
  static constexpr u32 lanes_down = min(groups_down, 8U);
  static_assert(Spec::block_m >= grain && Spec::block_n >= grain, "each side of a tile is at least one grain long");

  RT_FN static constexpr u32 place(u32 row) { return (row * (vectors_across + 1) + row / length) * sizeof(Vector); }

  /// How far into its first Vector a row of the buffer begins.
  RT_FN static u32 shift(const Params& params, const Tile& tile, u32 row) {
    if constexpr (!shifted) return 0;
    return (misalignment<sizeof(Vector)>(tile.src) + (row - halo) * static_cast<u32>(params.src_strides.row)) % length;
  }

  /// How many rows above the tile a column's run begins.
  RT_FN static u32 lead(const Params& params, const Tile& tile, u32 col) {
    return (misalignment<grain_bytes>(tile.dst) + col * static_cast<u32>(params.dst_strides.col)) % grain;
  }

  /// The first row of the buffer that any column needs. Leads differ by multiples of the stride's lowest set bit.
  RT_FN static u32 first_needed_row(const Params& params, const Tile& tile) {
    const u32 stride = static_cast<u32>(params.dst_strides.col) | grain;
    const u32 step = stride & -stride;
    return tile.first_row == 0 ? halo : step - (lead(params, tile, 0) & (step - 1));
  }

  template <bool near_an_end>
  RT_FN static void fetch_vector(const Params& params, const Tile& tile, Shared buffer, u32 row, u32 vector) {
    const int col = static_cast<int>(vector * length - shift(params, tile, row));
    if (row < first_needed_row(params, tile) || row >= halo + tile.rows || col >= tile.cols) return;
    const T* from = tile.src + static_cast<int>(row - halo) * params.src_strides.row + col;
    const Shared to = buffer + place(row) + vector * sizeof(Vector);
    if constexpr (near_an_end) {
      fetch_inside_source<128>(params, from, to);
    } else {
      to.template copy_async<128>(from);
    }
  }

  /// If the source's rows go `backwards`, every tile is taken to be near one of its ends.
  RT_FN static void fetch(const Params& params, const Tile& tile, Shared buffer, bool backwards = false) {
    const u32 thread = thread_index_here();
    const i64 at = tile.src - static_cast<const T*>(params.src);
    const i64 lowest = at - min<i64>(tile.first_row, halo) * params.src_strides.row;
    const i64 highest = at + (tile.rows - 1) * params.src_strides.row + tile.cols;
    if (backwards || lowest < length || highest + length > params.src_span) {
#pragma unroll 1
      for (u32 index = thread; index < buffer_rows * (vectors_across + 1); index += threads) {
        fetch_vector<true>(params, tile, buffer, index / (vectors_across + 1), index % (vectors_across + 1));
      }
      return;
    }
    constexpr u32 step = threads / vectors_across;
    if constexpr (step > 0 && step % length == 0) {
      // A thread's rows are all shifted alike, so it works out one address and steps it.
      const u32 top = thread % threads / vectors_across, vector = thread % vectors_across;
      const int col = static_cast<int>(vector * length - shift(params, tile, top));
      const u32 first = first_needed_row(params, tile);
      const u32 needed = col < tile.cols ? max<int>(halo + tile.rows - first, 0) : 0;
      const T* from = tile.src + static_cast<int>(top - halo) * params.src_strides.row + col;
      const Shared to = buffer + place(top) + vector * sizeof(Vector);
#pragma unroll 10
      for (u32 row = 0; row < buffer_rows; row += step, from += step * params.src_strides.row) {
        (to + place(row)).template copy_async<128>(from, top + row - first < needed);
      }
    } else {
#pragma unroll 4
      for (u32 index = thread; index < buffer_rows * vectors_across; index += threads) {
        fetch_vector<false>(params, tile, buffer, index / vectors_across, index % vectors_across);
      }
    }
#pragma unroll 1
    for (u32 row = thread; row < buffer_rows; row += threads) {
      fetch_vector<false>(params, tile, buffer, row, vectors_across);
    }
  }

  /// Reads `length` elements down a column of the buffer.
  class Gather {
   public:
    RT_FN Gather(const Params& params, const Tile& tile, Shared buffer, u32 first_row, u32 col)
        : rotation_(first_row / per_word % words) {
#pragma unroll
      for (u32 k = 0; k < length; ++k) {
        const u32 row = first_row + (k - rotation_ * per_word) % length;
        from_[k] = buffer + place(row) + (shift(params, tile, row) + col) * size;
      }
    }

    /// The same, `down` rows and `across` columns further on. `down` is a multiple of `length`.
    RT_FN Vector operator()(u32 down, u32 across) const {
      Vector vector{};
#pragma unroll
      for (u32 k = 0; k < length; ++k)
        set_element(vector, k, (from_[k] + place(down) + across * size).template load<T>());
#pragma unroll
      for (u32 bit = 1; bit < words; bit *= 2) {
        const Vector before = vector;
#pragma unroll
        for (u32 w = 0; w < 4; ++w) {
          // Not ?:, which a compiler may turn into an index, and so move the words out of their registers.
          const u32 either = (rotation_ & bit) != 0 ? 0x7654 : 0x3210;
          vector.word[w] = permute_bytes(before.word[w], before.word[(w + bit * 4 / words) % 4], either);
        }
      }
      return vector;
    }

   private:
    Shared from_[length];
    u32 rotation_;
  };

  template <typename Wait>
  RT_FN static void consume(const Params& params, const Tile& tile, Shared buffer, const Wait& wait) {
    // A role is a place in the tile's first patch of `lanes_down` Vectors by `grain` columns. Threads beyond the roles
    // share out the patches.
    constexpr u32 roles = lanes_down * grain;
    constexpr u32 patches_down = groups_down / lanes_down;
    constexpr u32 patches = patches_down * (Spec::block_n / grain);
    constexpr u32 teams = min(max(threads / roles, 1U), patches);
    constexpr u32 batch = min(patches / teams, 4U);
    const auto down = [](u32 patch) { return patch % patches_down * lanes_down * length; };
    const auto across = [](u32 patch) { return patch / patches_down * grain; };
    const u32 thread = thread_index_here();
    const int top = tile.first_row == 0 ? 0 : -int{halo};

#pragma unroll 1
    for (u32 round = 0; round < roles * teams; round += threads) {
      const u32 index = (round + thread) % (roles * teams);
      const u32 team = index / roles;
      const u32 slot = index % roles / lanes_down;
      const u32 col = across(team) + slot / length * length + slot % words * per_word + slot / words % per_word;
      const int row = static_cast<int>(down(team) + index % lanes_down * length - lead(params, tile, col));
      const Gather gather(params, tile, buffer, halo + row, col);
      T* const to = tile.dst + col * params.dst_strides.col + row;
      const int cols = roles * teams >= threads || thread < roles * teams ? tile.cols - static_cast<int>(col) : 0;
      const auto destination = [&](u32 patch) {
        const int first = row + static_cast<int>(down(patch));
        return Destination{to + across(patch) * params.dst_strides.col + down(patch),
                           first >= top && first + int{length} <= tile.rows && static_cast<int>(across(patch)) < cols};
      };

#pragma unroll 2
      for (u32 first = 0; first < patches; first += batch * teams) {
        const auto produce = [&](Vector* results) {
          if (round == 0 && first == 0) wait();
#pragma unroll
          for (u32 k = 0; k < batch; ++k) results[k] = gather(down(first + k * teams), across(first + k * teams));
        };
        write_results<Spec, Vector, batch, 128>([&](int k) { return destination(first + k * teams); }, produce);
      }
    }
    if (tile.first_row == 0) write_edge<true>(params, tile, buffer);
    if (tile.rows != Spec::block_m) write_edge<false>(params, tile, buffer);
  }

  /// What lies inside the matrix of each column's Vector that sticks out of its top, or else its bottom. All the
  /// threads share it out by elements, since the last tile's time adds to the whole kernel's.
  template <bool at_top>
  RT_FN static void write_edge(const Params& params, const Tile& tile, Shared buffer) {
    constexpr u32 elements = Spec::block_n * length;
    constexpr u32 batch = min(max(elements / threads, 1U), 4U);
    const int edge = at_top ? 0 : tile.rows;
#pragma unroll 1
    for (u32 first = thread_index_here(); first < elements; first += batch * threads) {
      Destination to[batch];
      Shared from[batch];
#pragma unroll
      for (u32 k = 0; k < batch; ++k) {
        const u32 col = (first + k * threads) / length;
        const int run = -static_cast<int>(lead(params, tile, col));
        const int start = edge - ((edge - run) & int{length - 1});
        const int row = start + static_cast<int>(first % length);
        const bool is_ours = start != edge && start >= run && start < run + Spec::block_m;
        // In a matrix that is shorter than a Vector, one may stick out of both. It counts as the top's.
        const bool inside = row < tile.rows && (at_top ? row >= 0 : tile.first_row + start >= 0);
        to[k] = {tile.dst + col * params.dst_strides.col + row, is_ours && inside && static_cast<int>(col) < tile.cols};
        from[k] = buffer + place(halo + row) + (shift(params, tile, halo + row) + col) * size;
      }
      write_results<Spec, T, batch>([&](int k) { return to[k]; },
                                    [&](T* results) {
#pragma unroll
                                      for (u32 k = 0; k < batch; ++k)
                                        results[k] = to[k].inside ? from[k].template load<T>() : T{};
                                    });
    }
  }

  RT_FN static void run(const Params& params) {
    // The tiles at the source's end are slow, so the last column of tiles goes first.
    const auto locate = [&](u64 index) {
      const u64 column = params.tiles_down.value;
      return Tile(params, locate_tile(params, index - column + (index < column ? params.tiles : 0)));
    };
    pipeline<Spec::num_stages, ragged_tile_bytes(Spec::block_m, Spec::block_n, size, Spec::accumulate)>(
        params.tiles, locate, [&](const Tile& tile, Shared buffer) { fetch(params, tile, buffer); },
        [&](const Tile& tile, Shared buffer, auto wait) { consume(params, tile, buffer, wait); });
  }
};

}  // namespace rt::device

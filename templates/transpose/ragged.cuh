// The transpose of matrices with contiguous rows of any length and alignment, still with aligned 16-byte accesses.
//
// Reading:  a source row is copied as the aligned Vectors that cover it, so it lands in shared memory shifted by its
//           own misalignment. Only at the two ends of the source would such a Vector stick out; those go element by
//           element.
// Writing:  a sector that two blocks each write a part of costs memory a read as well. So a tile does not own rows
//           [0, block_m) of each column, but the run of that length which starts at the last sector boundary of that
//           column's destination row (for a tall add, the last line boundary). It fetches a halo of the rows above
//           it to have them. The last tile also writes what is left below its runs.
// Turning:  a thread gathers a destination Vector element by element. Columns `grain` apart have the same alignment, so
//           it works out its shared-memory addresses once, and then only adds constants to them.
// Banks:    rows are skewed so that eight lanes going down meet eight different Vectors' banks. The other lanes of a
//           warp take columns one word apart. Their runs start at different rows, so each reads its Vector's words in a
//           rotated order that keeps all of them on equally shifted rows, where different words are different banks.
#pragma once

#include "common/pipeline.cuh"
#include "transpose/tile.cuh"

namespace rt::builtin {

/// A kernel that fills the buffer itself, and only has it emptied here, may convert a source of another type `From` as
/// it does so, and may know that no row is `shifted`.
template <typename Spec, typename From = typename Spec::T, bool shifted = true>
struct RaggedTranspose {
  using Params = TransposeParams;
  using T = typename Spec::T;
  using Tile = TransposeTile<Spec, From>;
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
    const u32 down = (row - halo) * static_cast<u32>(params.src_strides.row);
    return (misalignment<sizeof(Vector)>(tile.src) + down) % vector_length<From>;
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

  /// Some rows of the buffer.
  struct Rows {
    u32 first;
    u32 count;

    RT_FN bool include(u32 row) const { return row - first < count; }
  };

  RT_FN static Rows needed_rows(const Params& params, const Tile& tile) {
    const u32 first = first_needed_row(params, tile);
    return {first, static_cast<u32>(max<int>(halo + tile.rows - first, 0))};
  }

  /// Those whose Vectors cannot stick out of the source. If rows are a Vector or more apart, only the outer two's can.
  RT_FN static Rows safe_rows(const Params& params, const Tile& tile, Rows needed) {
    const i64 stride = params.src_strides.row, at = tile.src - static_cast<const T*>(params.src);
    const bool near_start = at + static_cast<int>(needed.first - halo) * stride < length;
    const bool near_end = at + (tile.rows - 1) * stride + tile.cols + length > params.src_span;
    if (stride < length || needed.count < 2) return {needed.first, 0};
    return {needed.first + near_start, needed.count - near_start - near_end};
  }

  template <bool is_safe>
  RT_FN static void fetch_vector(const Params& params, const Tile& tile, Shared buffer, u32 row, u32 vector) {
    const int col = static_cast<int>(vector * length - shift(params, tile, row));
    if (col >= tile.cols) return;
    const T* from = tile.src + static_cast<int>(row - halo) * params.src_strides.row + col;
    const Shared to = buffer + place(row) + vector * sizeof(Vector);
    if constexpr (is_safe) {
      to.template copy_async<128>(from);
    } else {
      fetch_inside_source<128>(params, from, to);
    }
  }

  RT_FN static void fetch(const Params& params, const Tile& tile, Shared buffer) {
    const u32 thread = thread_index_here();
    const Rows needed = needed_rows(params, tile), safe = safe_rows(params, tile, needed);
    constexpr u32 step = threads / vectors_across;
    if constexpr (step > 0 && step % length == 0) {
      // A thread's rows are all shifted alike, so it works out one address and steps it.
      const u32 top = thread % threads / vectors_across, vector = thread % vectors_across;
      const int col = static_cast<int>(vector * length - shift(params, tile, top));
      const Rows mine{safe.first, col < tile.cols ? safe.count : 0};
      const T* from = tile.src + static_cast<int>(top - halo) * params.src_strides.row + col;
      const Shared to = buffer + place(top) + vector * sizeof(Vector);
#pragma unroll 10
      for (u32 row = 0; row < buffer_rows; row += step, from += step * params.src_strides.row)
        (to + place(row)).template copy_async<128>(from, mine.include(top + row));
    } else {
#pragma unroll 4
      for (u32 index = thread; index < safe.count * vectors_across; index += threads)
        fetch_vector<true>(params, tile, buffer, safe.first + index / vectors_across, index % vectors_across);
    }
#pragma unroll 1
    for (u32 row = thread; row < safe.count; row += threads)
      fetch_vector<true>(params, tile, buffer, safe.first + row, vectors_across);
#pragma unroll 1
    for (u32 index = thread; index < (needed.count - safe.count) * (vectors_across + 1); index += threads) {
      const u32 row = needed.first + index / (vectors_across + 1);
      fetch_vector<false>(params, tile, buffer, row < safe.first ? row : row + safe.count,
                          index % (vectors_across + 1));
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
          for (u32 k = 0; k < batch; ++k) {
            const u32 patch = first + k * teams;
            // A branch around the patches outside gains bytes up to 0.05 of a copy, and costs wider types as much.
            results[k] = size > 1 || destination(patch).inside ? gather(down(patch), across(patch)) : Vector{};
          }
        };
        write_results<Spec, Vector, batch, 128>([&](int k) { return destination(first + k * teams); }, produce);
      }
    }
    const bool is_last = tile.first_row + Spec::block_m >= ragged_rows(params, size, grain_bytes);
    if (tile.first_row == 0) write_edge<true>(params, tile, buffer, is_last);
    if (is_last || tile.rows != Spec::block_m) write_edge<false>(params, tile, buffer, is_last);
  }

  /// The elements of each column before its first whole Vector, or else after its last. All the threads share them out,
  /// since the last tile's time adds to the whole kernel's. A thread's columns are a multiple of the grain apart.
  template <bool at_top>
  RT_FN static void write_edge(const Params& params, const Tile& tile, Shared buffer, bool is_last) {
    constexpr u32 batch = min(Spec::block_n / grain, 4U), apart = Spec::block_n / batch;
#pragma unroll 1
    for (u32 index = thread_index_here(); index < apart * length; index += threads) {
      const u32 col = index / length;
      const int run = -static_cast<int>(lead(params, tile, col)), run_end = run + Spec::block_m;
      const int first_vector = tile.first_row == 0 ? run & int{length - 1} : run;
      const int beyond_vectors = max(min(tile.rows - ((tile.rows - run) & int{length - 1}), run_end), first_vector);
      const int end = min(tile.rows, at_top ? first_vector : is_last ? tile.rows : run_end);
#pragma unroll 1
      for (int row = (at_top ? 0 : beyond_vectors) + static_cast<int>(index % length); row < end; row += length) {
        const Shared from = buffer + place(halo + row) + (shift(params, tile, halo + row) + col) * size;
        T* const to = tile.dst + col * params.dst_strides.col + row;
        const auto destination = [&](u32 k) {
          return Destination{to + k * apart * params.dst_strides.col, static_cast<int>(col + k * apart) < tile.cols};
        };
        write_results<Spec, T, batch>(destination, [&](T* results) {
#pragma unroll
          for (u32 k = 0; k < batch; ++k) results[k] = from.template load<T>(k * apart * size);
        });
      }
    }
  }

  RT_FN static void run(const Params& params) {
    // The tiles at the source's end are slow, so the last column or row of tiles goes first.
    const auto locate = [&](u64 index) {
      const u64 last = params.across_first ? params.tiles_across.value : params.tiles_down.value;
      index = index - last + (index < last ? params.tiles : 0);
      return tile_in_any_batch<Tile>(params, locate_tile_as_told(params, index));
    };
    pipeline<Spec::num_stages, ragged_tile_bytes(Spec::block_m, Spec::block_n, size, Spec::accumulate)>(
        params.tiles, locate, [&](const Tile& tile, Shared buffer) { fetch(params, tile, buffer); },
        [&](const Tile& tile, Shared buffer, auto wait) { consume(params, tile, buffer, wait); });
  }
};

}  // namespace rt::builtin

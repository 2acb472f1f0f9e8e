// What the transpose kernels have in common: where a tile lies, and how its results are written.
#pragma once

#include "common/gpu.cuh"
#include "transpose/params.h"

namespace rt::builtin {

/// One tile of a matrix whose source and destination rows are both contiguous. The source's elements are `From`.
template <typename Spec, typename From = typename Spec::T>
struct TransposeTile {
  using T = typename Spec::T;

  const From* src;  // At the tile's first element.
  T* dst;
  i64 first_row;
  int rows;  // How much of the tile is inside the matrix. The ragged kernel's last tile can have fewer than none.
  int cols;

  RT_FN TransposeTile(const TransposeParams& params, const TileIndex& at)
      : TransposeTile(params, at, params.m, params.n) {}

  RT_FN TransposeTile(const TransposeParams& params, const TileIndex& at, i64 m, i64 n) {
    const i64 first_col = at.across * Spec::block_n;
    first_row = at.down * Spec::block_m;
    rows = static_cast<int>(min<i64>(m - first_row, Spec::block_m));
    cols = static_cast<int>(min<i64>(n - first_col, Spec::block_n));
    const TransposeStrides& from = params.src_strides;
    const TransposeStrides& to = params.dst_strides;
    src = static_cast<const From*>(params.src) + at.batch * from.batch + first_row * from.row + first_col;
    dst = static_cast<T*>(params.dst) + at.batch * to.batch + first_col * to.col + first_row;
  }
};

/// A kernel's Tile, for an index that counts through the outer axes too.
template <typename Tile, typename Params>
RT_FN Tile tile_in_any_batch(const Params& params, const TileIndex& at) {
  const PlaceInBatch place = place_in_batch(params, at);
  Tile tile(params, place.at);
  tile.src += place.src;
  tile.dst += place.dst;
  return tile;
}

/// An aligned Vector that holds some of the source may stick out of either end of it.
template <typename T>
RT_FN bool is_inside_source(const TransposeParams& params, const T* from) {
  const i64 at = from - static_cast<const T*>(params.src);
  return at >= 0 && at + vector_length<T> <= params.src_span;
}

/// Only the elements inside are read, and the rest are zero.
template <typename T>
RT_FN Vector load_inside_source(const TransposeParams& params, const T* from) {
  if (is_inside_source(params, from)) return load<Vector>(from);
  const i64 at = from - static_cast<const T*>(params.src);
  Vector part{};
#pragma unroll
  for (int e = 0; e < vector_length<T>; ++e) {
    if (static_cast<u64>(at + e) < params.src_span) set_element(part, e, load<T>(from + e));
  }
  return part;
}

/// Starts copying the same to shared memory. `reach` is as for Shared::copy_async.
template <int reach = 16, typename T>
RT_FN void fetch_inside_source(const TransposeParams& params, const T* from, Shared to) {
  if (is_inside_source(params, from)) return to.template copy_async<reach>(from);
  to.store(load_inside_source(params, from));
}

struct Destination {
  void* pointer;
  bool inside;
};

/// Writes `count` results, each a Vector or one element, or adds them to what is there. `address(i)` gives the
/// Destination of each, and `produce(results)` makes them. What is there is asked for first, so that it is on its way
/// together with the source, and with that `reach`.
template <typename Spec, typename Value, int count, int reach = 16, typename Address, typename Produce>
RT_FN void write_results(const Address& address, const Produce& produce) {
  Value old[count] = {};
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (const Destination to = address(i); Spec::accumulate) old[i] = load_if<Value, reach>(to.inside, to.pointer);
  }
  Value results[count];
  produce(results);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if constexpr (Spec::accumulate && is_same<Value, Vector>) {
      results[i] = add_vectors<typename Spec::T>(old[i], results[i]);
    } else if constexpr (Spec::accumulate) {
      results[i] = add(old[i], results[i]);
    }
    const Destination to = address(i);
    store_if(to.inside, to.pointer, results[i]);
  }
}

}  // namespace rt::builtin

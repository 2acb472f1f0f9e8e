// rotate on the CPU: it widens a chunk, multiplies it by `pre` and the scale, rotates it, and multiplies it by `post`.
// A recipe without the stage uses it only to widen.
#pragma once

#include "rows/cpu/mix.h"
#include "rows/cpu/row.h"
#include "rows/cpu/transform.h"
#include "rows/stages/rotate.h"

namespace rt::builtin {

/// The products of up to two vectors, of types A and B, for runs of `width` columns.
template <typename A, typename B, int width>
struct CpuFactors {
  RT_FN static Pair at(const FactorVectors& vectors, i64 column, int count) {
    return of<A>(vectors, 0, column, count) * of<B>(vectors, 1, column, count);
  }

 private:
  template <typename T>
  RT_FN static Pair of(const FactorVectors& vectors, int which, i64 column, int count) {
    if constexpr (is_same<T, None>) {
      return 1;
    } else {
      const T* const vector = static_cast<const T*>(vectors.data[which]);
      if (width % pair_lanes != 0 && vectors.repeats[which]) return wrapped(vector, column);
      return widen_lanes<pair_lanes>(vector + (vectors.repeats[which] ? u64(column) % width : column), count);
    }
  }

  /// For a vector that may start again within a Pair.
  template <typename T>
  RT_FN static Pair wrapped(const T* vector, u64 column) {
    if constexpr (pair_lanes % width == 0) {
      const Pair once = widen_lanes<pair_lanes>(vector, width);
      return shuffle<pair_lanes>(once, once, [](int lane) { return lane % width; });
    } else {
      f32 factors[pair_lanes];
#pragma nounroll
      for (int lane = 0; lane < pair_lanes; ++lane) factors[lane] = widen(vector[(column + lane) % width]);
      return load<Pair>(factors);
    }
  }
};

template <typename Spec>
class Rotate {
  using Params = typename Spec::Params;
  using Pre = CpuFactors<typename Spec::Pre0, typename Spec::Pre1, Spec::width>;
  using Post = CpuFactors<typename Spec::Post0, typename Spec::Post1, Spec::width>;
  using Transform = CpuTransform<Spec::butterflies>;

 public:
  /// Gives the sink each Pair of the result. Its `room()` holds the values between passes.
  template <typename Sink>
  RT_FN static void apply(const Params& params, const typename Spec::In* x, Chunk chunk, const Lookahead<Spec>& ahead,
                          const Sink& sink) {
    f32* const room = sink.room();
    const auto take = [&](i64 at, Pair pair, int count) RT_INLINE {
      if constexpr (Spec::rotates) pair *= Post::at(params.rotate.post, chunk.first + at, count);
      sink.take(chunk, at, pair, count);
    };
    if constexpr (Spec::order == 0) {
      butterflies(params, x, chunk, ahead, room, take);
    } else {
      butterflies(params, x, chunk, ahead, room, [&](i64 at, Pair pair, int) RT_INLINE { store(room + at, pair); });
      CpuMix<Spec>::apply(room, chunk.count);
      in_steps<pair_lanes>(chunk.count, [&](i64 at, int count) RT_INLINE { take(at, load<Pair>(room + at), count); });
    }
  }

 private:
  template <typename Take>
  RT_FN static void butterflies(const Params& params, const typename Spec::In* x, Chunk chunk,
                                const Lookahead<Spec>& ahead, f32* room, const Take& take) {
    const auto read = [&](i64 at, int count) RT_INLINE {
      ahead.prefetch_if_plain(at);
      Pair pair = widen_dealt<typename Spec::In>(load_packed(x + at, count));
      if constexpr (Spec::rotates)
        pair *= deal(Pre::at(params.rotate.pre, chunk.first + at, count) * params.rotate.scale);
      return pair;
    };
    const int whole = chunk.count & -Transform::block;
    Transform::run(
        whole, room, [&](int at) RT_INLINE { return read(at, pair_lanes); },
        [&](int at, Pair pair) RT_INLINE { take(at, pair, pair_lanes); });
    if (Spec::butterflies >= Transform::block || whole == chunk.count) return;

    // A narrow rotation may leave part of a block, which is padded with zeros.
    f32* const rest = room + whole;
    __builtin_memset(rest, 0, Transform::block * sizeof(f32));
#pragma nounroll
    for (int at = whole; at < chunk.count; at += pair_lanes)
      store(room + at, read(at, min(chunk.count - at, pair_lanes)));
    Transform::run(
        Transform::block, rest, [&](int at) { return load<Pair>(rest + at); },
        [&](int at, Pair pair) { store(rest + at, pair); });
#pragma nounroll
    for (int at = whole; at < chunk.count; at += pair_lanes)
      take(at, load<Pair>(room + at), min(chunk.count - at, pair_lanes));
  }
};

}  // namespace rt::builtin

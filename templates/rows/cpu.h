// A row kernel on the CPU: a source, a rotation and a sink. A task is one span of a few rows.
//
// Arithmetic is the limit, not memory. So a row goes a short chunk at a time, with the next on its way meanwhile.
#pragma once

#include "common/quantize.h"
#include "rows/cpu_sources.h"

namespace rt::device {

template <typename Spec>
class CpuRows {
 public:
  using Params = RowParams;

  static constexpr int chunk = max(Spec::width, 256);
  static constexpr int capacity = Spec::quantizes ? 32768 : chunk;  // A longer group is computed twice.

  struct Buffers {
    alignas(line_bytes) f32 values[capacity];
    alignas(line_bytes) typename Spec::In made[chunk];
  };

  static void run(const Params& shared, i64 task, Buffers& __restrict buffers) {
    const Params params = shared;  // The compiler knows that no store can change a copy, and keeps it in registers.
    const Division place = divide(task, params.spans);
    const i64 begin = place.remainder * params.span;
    const i64 end = min(begin + params.span, params.n);
    const i64 first_row = place.quotient * params.trips;
    for (i64 at = first_row; at < min<i64>(first_row + params.trips, params.tokens * params.heads.value); ++at) {
      const auto [token, head] = divide(at, params.heads);
      const RowIndex index{static_cast<i64>(token), static_cast<u32>(head)};
      const Row row{index, {params, index}};
      if constexpr (Spec::quantizes) {
        if (params.n == 0) store_scale(params, row, 0, 0);
        const i64 group = Spec::group != 0 ? Spec::group : params.n;
        const i64 step = Spec::group != 0 ? max<i64>(group, chunk) : group;
        for (i64 column = begin; column < end; column += step)
          quantize(params, row, column, min(step, end - column), group, buffers);
      } else {
        for (i64 column = begin; column < end; column += chunk)
          rotate_and_scale(params, row, column, static_cast<int>(min<i64>(chunk, end - column)), buffers);
      }
    }
    if (params.streaming) finish_streaming();
  }

 private:
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Transform = CpuTransform<Spec::width>;

  static constexpr int prefetch_bytes = 2048;

  struct Row : RowIndex {
    CpuSource<Spec> source;
  };

  template <int count, typename T>
  RT_FN static Simd<f32, count> factors(const FactorVectors& vectors, int which, i64 column) {
    if constexpr (is_same<T, None>) {
      return 1;
    } else {
      const T* const vector = static_cast<const T*>(vectors.data[which]);
      if (!vectors.repeats[which]) return widen_lanes<count>(vector + column);
      if constexpr (Spec::width >= count) return widen_lanes<count>(vector + column % Spec::width);
      Simd<f32, count> repeated;
      for (int i = 0; i < count; ++i) repeated[i] = widen(vector[i % Spec::width]);
      return repeated;
    }
  }

  /// `count` neighbouring products of up to two vectors.
  template <int count, typename A, typename B>
  RT_FN static Simd<f32, count> factors(const FactorVectors& vectors, i64 column) {
    return factors<count, A>(vectors, 0, column) * factors<count, B>(vectors, 1, column);
  }

  /// Gives `write` the whole blocks of up to a chunk, and leaves the rest in the buffer. Returns where that begins.
  template <typename Write>
  RT_FN static int rotate(const Params& params, const Row& row, i64 column, int count, f32* buffer, In* room,
                          bool writes, const Write& write) {
    using Pre0 = typename Spec::Pre0;
    using Pre1 = typename Spec::Pre1;
    const In* const x = row.source.chunk(column, count, room, writes);
    // A wide transform reads in a burst, so it asks for the next one while it writes.
    constexpr bool is_wide = chunk * sizeof(In) > prefetch_bytes;
    const auto look_ahead = [&](int i) {
      if (Spec::source == SourceKind::plain && i * sizeof(In) % line_bytes == 0)
        __builtin_prefetch(x + i + max<int>(chunk, prefetch_bytes / sizeof(In)), 0, 2);
    };
    const auto read = [&](int i) __attribute__((always_inline)) {
      if (!is_wide) look_ahead(i);
      return load_dealt(x + i) * deal(factors<pair_lanes, Pre0, Pre1>(params.pre, column + i) * params.scale);
    };
    const int whole = count / Transform::block * Transform::block;
    Transform::run(whole, buffer, read, [&](int i, Pair pair) __attribute__((always_inline)) {
      if (is_wide) look_ahead(i);
      write(i, pair);
    });
    if (Spec::width >= Transform::block || whole == count) return count;

    f32* const rest = buffer + whole;
#pragma clang loop vectorize(disable) unroll(disable)
    for (int i = whole; i < whole + Transform::block; ++i)
      buffer[i] = i < count ? widen(x[i]) * (factors<1, Pre0, Pre1>(params.pre, column + i)[0] * params.scale) : 0;
    Transform::run(
        Transform::block, rest, [&](int i) { return load_dealt(rest + i); },
        [&](int i, Pair pair) { store(rest + i, pair); });
    return whole;
  }

  RT_FN static Out* output(const Params& params, const Row& row, i64 column) {
    return row.template in<Out>(params.out) + column;
  }

  RT_FN static void rotate_and_scale(const Params& params, const Row& row, i64 column, int count, Buffers& buffers) {
    using Post0 = typename Spec::Post0;
    using Post1 = typename Spec::Post1;
    Out* const out = output(params, row, column);
    const bool streaming = params.streaming && can_stream(out);
    f32* const buffer = buffers.values;
    int done = rotate(
        params, row, column, count, buffer, buffers.made, true, [&](int i, Pair pair) __attribute__((always_inline)) {
          pair *= factors<pair_lanes, Post0, Post1>(params.post, column + i);
          store_or_stream(out + i, convert_lanes(pair, [](f32 value) { return narrow<Out>(value); }), streaming);
        });
#pragma clang loop vectorize(disable) unroll(disable)
    for (; done < count; ++done)
      out[done] = narrow<Out>(buffer[done] * factors<1, Post0, Post1>(params.post, column + done)[0]);
  }

  RT_FN static void rotate_into(const Params& params, const Row& row, i64 column, int count, Buffers& buffers,
                                bool writes) {
    for (int at = 0; at < count; at += chunk) {
      f32* const to = buffers.values + at;
      rotate(params, row, column + at, min(chunk, count - at), to, buffers.made, writes,
             [&](int i, Pair pair) { store(to + i, pair); });
    }
  }

  /// The largest magnitude, and whether every value is finite.
  struct Range {
    f32 largest = 0;
    bool finite = true;

    /// Magnitudes are ordered as their bits are, with NaNs on top.
    RT_FN void include(const f32* values, int count) {
      Simd<u32, simd_bytes> tops = 0;
      const int whole = count / simd_bytes * simd_bytes;
      for (int at = 0; at < whole; at += simd_bytes)
        tops = __builtin_elementwise_max(tops, load<decltype(tops)>(values + at) & f32_magnitude);
      const u32 top = __builtin_reduce_max(tops);
      if (top < f32_infinity) largest = max(largest, bit_cast<f32>(top));
#pragma clang loop vectorize(disable) unroll(disable)
      for (int at = top < f32_infinity ? whole : 0; at < count; ++at) {
        largest = max_magnitude(largest, values[at]);
        finite &= __builtin_isfinite(values[at]) != 0;
      }
    }
  };

  /// Finite values need no saturating, since none is above their maximum.
  RT_FN static void write_bytes(const Params& params, Out* out, const f32* values, int count, f32 multiplier,
                                bool finite) {
    const bool streaming = params.streaming && can_stream(out);
    const auto in_range = [](f32 value) {
      const u32 bits = bit_cast<u32>(value);
      return static_cast<u8>(soft::to_fp8_in_range<Out>(bits, bits & f32_magnitude));
    };
    int at = 0;
    for (; finite && at + simd_bytes <= count; at += simd_bytes)
      store_or_stream(out + at, convert_lanes(load<Simd<f32, simd_bytes>>(values + at) * multiplier, in_range),
                      streaming);
#pragma clang loop vectorize(disable) unroll(disable)
    for (; at < count; ++at) out[at] = narrow<Out>(values[at] * multiplier);
  }

  RT_FN static f32 store_scale(const Params& params, const Row& row, i64 group, f32 largest) {
    const GroupScale<Out> scale(largest, params.amax_floor, params.pow2);
    row.template in<f32>(params.scales)[group * params.scales_group_stride] = scale.scale();
    return scale.multiplier();
  }

  /// Whole groups, but for the last of a row.
  RT_FN static void quantize(const Params& params, const Row& row, i64 column, i64 count, i64 group, Buffers& buffers) {
    const int piece = static_cast<int>(min<i64>(group, capacity));
    f32* const buffer = buffers.values;
    Range range;
    for (i64 at = 0; group > capacity && at < count; at += capacity) {
      const int size = static_cast<int>(min<i64>(capacity, count - at));
      rotate_into(params, row, column + at, size, buffers, false);
      range.include(buffer, size);
    }
    for (i64 at = 0; at < count; at += capacity) {
      const int size = static_cast<int>(min<i64>(capacity, count - at));
      rotate_into(params, row, column + at, size, buffers, true);
      for (int first = 0; first < size; first += piece) {
        if (group <= capacity) (range = {}).include(buffer + first, min(piece, size - first));
        const f32 multiplier = store_scale(params, row, (column + at + first) / group, range.largest);
        write_bytes(params, output(params, row, column + at + first), buffer + first, min(piece, size - first),
                    multiplier, range.finite);
      }
    }
  }
};

}  // namespace rt::device

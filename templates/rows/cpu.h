// Scale, rotate, and then scale again or quantise, on the CPU. A task is one span of a few rows.
//
// Arithmetic is the limit, not memory. So a row goes a short chunk at a time, with the next on its way meanwhile.
#pragma once

#include "common/quantize.h"
#include "rows/cpu_transform.h"
#include "rows/params.h"

namespace rt::device {

template <typename Spec>
class CpuRows {
 public:
  using Params = RowParams;

  static constexpr int chunk = max(Spec::width, 256);
  static constexpr int capacity = Spec::quantize ? 32768 : chunk;  // A longer group is computed twice.
  using Buffers = f32[capacity];

  static void run(const Params& shared, i64 task, f32* __restrict buffer) {
    const Params params = shared;  // Which no store can change.
    const Division place = divide(task, params.spans);
    const i64 begin = place.remainder * params.span;
    const i64 end = min(begin + params.span, params.n);
    const i64 first_row = place.quotient * params.trips;
    for (i64 row = first_row; row < min(first_row + params.trips, params.m); ++row) {
      if constexpr (Spec::quantize) {
        const i64 group = Spec::group != 0 ? Spec::group : params.n;
        const i64 step = Spec::group != 0 ? max<i64>(group, chunk) : group;
        for (i64 at = begin; at < end; at += step) quantize(params, row, at, min(step, end - at), group, buffer);
      } else {
        for (i64 at = begin; at < end; at += chunk)
          rotate_and_scale(params, row, at, static_cast<int>(min<i64>(chunk, end - at)), buffer);
      }
    }
    if (params.streaming) finish_streaming();
  }

 private:
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Transform = CpuTransform<Spec::width>;

  static constexpr int prefetch_bytes = 2048;

  /// `count` neighbouring products of up to two scale vectors.
  template <int count, typename A, typename B>
  RT_FN static Simd<f32, count> factors(const void* const (&vectors)[2], i64 column) {
    Simd<f32, count> product = 1;
    if constexpr (!is_same<A, None>) product = widen_lanes<count>(static_cast<const A*>(vectors[0]) + column);
    if constexpr (!is_same<B, None>) product *= widen_lanes<count>(static_cast<const B*>(vectors[1]) + column);
    return product;
  }

  /// Gives `write` the whole blocks of up to a chunk, and leaves the rest in the buffer. Returns where that begins.
  template <typename Write>
  RT_FN static int rotate(const Params& params, i64 row, i64 column, int count, f32* buffer, const Write& write) {
    using Pre0 = typename Spec::Pre0;
    using Pre1 = typename Spec::Pre1;
    const In* const x = static_cast<const In*>(params.x) + row * params.x_stride + column;
    // A wide transform reads in a burst, so it asks for the next one while it writes.
    constexpr bool is_wide = chunk * sizeof(In) > prefetch_bytes;
    const auto look_ahead = [&](int i) {
      if (i * sizeof(In) % line_bytes == 0)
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

  RT_FN static Out* output(const Params& params, i64 row, i64 column) {
    return static_cast<Out*>(params.out) + row * params.out_stride + column;
  }

  RT_FN static void rotate_and_scale(const Params& params, i64 row, i64 column, int count, f32* buffer) {
    using Post0 = typename Spec::Post0;
    using Post1 = typename Spec::Post1;
    Out* const out = output(params, row, column);
    const bool streaming = params.streaming && can_stream(out);
    int done = rotate(params, row, column, count, buffer, [&](int i, Pair pair) __attribute__((always_inline)) {
      pair *= factors<pair_lanes, Post0, Post1>(params.post, column + i);
      store_or_stream(out + i, convert_lanes(pair, [](f32 value) { return narrow<Out>(value); }), streaming);
    });
#pragma clang loop vectorize(disable) unroll(disable)
    for (; done < count; ++done)
      out[done] = narrow<Out>(buffer[done] * factors<1, Post0, Post1>(params.post, column + done)[0]);
  }

  RT_FN static void rotate_into(const Params& params, i64 row, i64 column, int count, f32* buffer) {
    for (int at = 0; at < count; at += chunk) {
      f32* const to = buffer + at;
      rotate(params, row, column + at, min(chunk, count - at), to, [&](int i, Pair pair) { store(to + i, pair); });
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

  RT_FN static f32 store_scale(const Params& params, i64 row, i64 group, f32 largest) {
    const GroupScale<Out> scale(largest, params.amax_floor, params.pow2);
    params.scales[row * params.scales_row_stride + group * params.scales_group_stride] = scale.scale();
    return scale.multiplier();
  }

  /// Whole groups.
  RT_FN static void quantize(const Params& params, i64 row, i64 column, i64 count, i64 group, f32* buffer) {
    const int piece = static_cast<int>(min<i64>(group, capacity));
    Range range;
    for (i64 at = 0; group > capacity && at < count; at += capacity) {
      const int size = static_cast<int>(min<i64>(capacity, count - at));
      rotate_into(params, row, column + at, size, buffer);
      range.include(buffer, size);
    }
    for (i64 at = 0; at < count; at += capacity) {
      const int size = static_cast<int>(min<i64>(capacity, count - at));
      rotate_into(params, row, column + at, size, buffer);
      for (int first = 0; first < size; first += piece) {
        if (group <= capacity) (range = {}).include(buffer + first, piece);
        const f32 multiplier = store_scale(params, row, (column + at + first) / group, range.largest);
        write_bytes(params, output(params, row, column + at + first), buffer + first, min(piece, size - first),
                    multiplier, range.finite);
      }
    }
  }
};

}  // namespace rt::device

// Scale, rotate, and then scale again or quantise, on the CPU. A task is one span of a few rows.
//
// A chunk of a row is widened into a buffer that stays in the first-level cache, and each step is a plain loop over it
// that the compiler vectorises. The transform takes three strides to a pass, in registers.
#pragma once

#include "common/cpu.h"
#include "common/quantize.h"
#include "hadamard/params.h"

namespace rt::device {

template <typename Spec>
class CpuHadamard {
 public:
  using Params = HadamardParams;

  static void run(const Params& params, i64 task) {
    const Division place = divide(task, params.spans);
    const i64 begin = place.remainder * params.span;
    const i64 end = min(begin + params.span, params.n);
    const i64 first_row = place.quotient * params.trips;
    alignas(line_bytes) f32 buffer[capacity];
    for (i64 row = first_row; row < min(first_row + params.trips, params.m); ++row) {
      if constexpr (Spec::quantize) {
        const i64 group = Spec::group != 0 ? Spec::group : params.n;
        const i64 step = Spec::group != 0 ? max<i64>(group, chunk) : group;
        for (i64 at = begin; at < end; at += step) quantize(params, row, at, min(step, end - at), group, buffer);
      } else {
        for (i64 at = begin; at < end; at += chunk) {
          const int count = static_cast<int>(min<i64>(chunk, end - at));
          rotate(params, row, at, count, buffer);
          write(params, row, at, count, [&](int i) { return buffer[i] * factor<Post0, Post1>(params.post, at + i); });
        }
      }
    }
    if (params.streaming) finish_streaming();
  }

 private:
  using In = typename Spec::In;
  using Out = typename Spec::Out;
  using Post0 = typename Spec::Post0;
  using Post1 = typename Spec::Post1;

  static constexpr int lanes = simd_bytes / sizeof(f32);
  using Floats = Simd<f32, lanes>;
  static constexpr int piece = 256;  // Short, so that waiting for memory overlaps with arithmetic.
  static constexpr int prefetch_bytes = 2048;
  static constexpr int chunk = max(Spec::width, piece);
  static constexpr int capacity = Spec::quantize ? 32768 : chunk;  // A longer group is computed twice.

  template <typename A, typename B>
  RT_FN static f32 factor(const void* const (&vectors)[2], i64 column) {
    f32 product = 1;
    if constexpr (!is_same<A, None>) product = widen(static_cast<const A*>(vectors[0])[column]);
    if constexpr (!is_same<B, None>) product *= widen(static_cast<const B*>(vectors[1])[column]);
    return product;
  }

  /// The strides inside one vector, from `stride` up. Multiplying by +-1 is exact.
  template <int stride>
  RT_FN static Floats within_vector(Floats v) {
    if constexpr (stride < min(Spec::width, lanes)) {
      const Floats sign =
          shuffle<lanes>(Floats(1), Floats(-1), [](int lane) { return (lane & stride) != 0 ? lanes : 0; });
      return within_vector<2 * stride>(shuffle<lanes>(v, v, [](int lane) { return lane ^ stride; }) + v * sign);
    } else {
      return v;
    }
  }

  /// One pass over the buffer for up to three strides from `stride`, and then the passes that are left.
  template <int stride>
  RT_FN static void across_vectors(f32* buffer, int count) {
    constexpr int radix = min(max(Spec::width / stride, 1), 8);
    for (int block = 0; block < count; block += stride * radix) {
      for (f32* at = buffer + block; at < buffer + block + stride; at += lanes) {
        Floats v[radix];
#pragma unroll
        for (int i = 0; i < radix; ++i)
          v[i] = within_vector<stride == lanes ? 1 : lanes>(load<Floats>(at + i * stride));
#pragma unroll
        for (int step = 1; step < radix; step *= 2) {
#pragma unroll
          for (int i = 0; i < radix; ++i) {
            if ((i & step) != 0) continue;
            const Floats a = v[i];
            v[i] = a + v[i + step];
            v[i + step] = a - v[i + step];
          }
        }
#pragma unroll
        for (int i = 0; i < radix; ++i) store(at + i * stride, v[i]);
      }
    }
    if constexpr (stride * radix < Spec::width) across_vectors<stride * radix>(buffer, count);
  }

  /// `count` is at most a chunk. The buffer is zero from there to the end of a vector.
  static void rotate(const Params& params, i64 row, i64 column, int count, f32* __restrict buffer) {
    const In* const x = static_cast<const In*>(params.x) + row * params.x_stride + column;
    prefetch(x + count + prefetch_bytes / sizeof(In), min(count, piece) * sizeof(In));
    store(buffer + (count - 1) / lanes * lanes, Floats(0));
#pragma clang loop vectorize_width(2 * lanes) interleave_count(1)
    for (int i = 0; i < count; ++i) {
      buffer[i] =
          widen(x[i]) * (factor<typename Spec::Pre0, typename Spec::Pre1>(params.pre, column + i) * params.scale);
    }
    if constexpr (Spec::width > 1) across_vectors<lanes>(buffer, count);
  }

  template <typename Value>
  RT_FN static void write(const Params& params, i64 row, i64 column, int count, const Value& value) {
    Out* const out = static_cast<Out*>(params.out) + row * params.out_stride + column;
    for (int first = 0; first < count; first += piece) {
      alignas(line_bytes) Out narrowed[piece];
      const int size = min(piece, count - first);
#pragma clang loop vectorize_width(simd_bytes / sizeof(Out)) interleave_count(1)
      for (int i = 0; i < size; ++i) narrowed[i] = narrow<Out>(value(first + i));
      if (params.streaming) {
        stream_out(out + first, narrowed, size * sizeof(Out));
      } else {
        __builtin_memcpy(out + first, narrowed, size * sizeof(Out));
      }
    }
  }

  /// Magnitudes are ordered as their bits are, and integers can be compared in any order.
  RT_FN static f32 largest_of(const f32* values, i64 count) {
    i32 largest = 0;
#pragma clang loop interleave_count(4)
    for (i64 i = 0; i < count; ++i) largest = max(largest, bit_cast<i32>(max_magnitude(0, values[i])));
    return bit_cast<f32>(largest);
  }

  RT_FN static f32 store_scale(const Params& params, i64 row, i64 group, f32 largest) {
    const GroupScale<Out> scale(largest, params.amax_floor, params.pow2);
    params.scales[row * params.scales_row_stride + group * params.scales_group_stride] = scale.scale();
    return scale.multiplier();
  }

  /// Whole groups.
  static void quantize(const Params& params, i64 row, i64 column, i64 count, i64 group, f32* buffer) {
    const auto for_each_chunk = [&](const auto& visit) {
      for (i64 at = 0; at < count; at += chunk) visit(at, static_cast<int>(min<i64>(chunk, count - at)));
    };
    if (count <= capacity) {
      for_each_chunk([&](i64 at, int size) { rotate(params, row, column + at, size, buffer + at); });
      for (i64 at = 0; at < count; at += group) {
        const f32 multiplier = store_scale(params, row, (column + at) / group, largest_of(buffer + at, group));
        write(params, row, column + at, static_cast<int>(group), [&](int i) { return buffer[at + i] * multiplier; });
      }
      return;
    }
    f32 largest = 0;
    for_each_chunk([&](i64 at, int size) {
      rotate(params, row, column + at, size, buffer);
      largest = max(largest, largest_of(buffer, size));
    });
    const f32 multiplier = store_scale(params, row, column / group, largest);
    for_each_chunk([&](i64 at, int size) {
      rotate(params, row, column + at, size, buffer);
      write(params, row, column + at, size, [&](int i) { return buffer[i] * multiplier; });
    });
  }
};

}  // namespace rt::device

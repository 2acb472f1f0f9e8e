// out = q * scales on a GPU. No column depends on another, so there are no barriers, shuffles or shared memory.
//
// Bytes: eight lanes take a span of a row, and each stores Vectors of it, so together they fill 128-byte lines. A lane
//        asks for all its codes and scales before it converts any. In an unaligned row it takes a byte at a time.
#pragma once

#include "common/gpu.cuh"
#include "rows/scales.h"

namespace rt::device {

template <typename Spec>
class Dequantize {
  using Format = typename Spec::Quantizer;
  using Q = typename Format::Element;
  using Out = typename Spec::Out;

 public:
  using Params = RowParams;
  static constexpr u32 threads = Spec::threads;
  static constexpr bool many_registers = !Spec::aligned;

  RT_FN static void run(const Params& params) {
    const f32 inv_scale = Format::has_inv_scale && params.inv_scale != nullptr ? load<f32>(params.inv_scale) : 1;
    constexpr u32 per_block = threads / Spec::lanes;
#pragma unroll 1
    for (u64 team = u64{block_index()} * per_block + thread_index() / Spec::lanes; team < params.walkers;
         team += u64{block_count()} * per_block) {
      const auto [row, span] = divide(team, params.spans);
      const auto [token, head] = divide(row, params.heads);
      convert(params, token, head, span * Spec::lanes * Spec::elements + thread_index_here() % Spec::lanes * length,
              inv_scale);
    }
  }

 private:
  static constexpr int length = Spec::aligned ? vector_length<Out> : codes_in_byte<Q>;  // Of a run.
  static constexpr int runs = Spec::elements / length;
  static constexpr int step = Spec::lanes * length;
  using Codes = Bits<length / codes_in_byte<Q>>;

  /// An e2m1 whose sign and three other bits stand where an f32's sign, lowest exponent bits and first mantissa bit do
  /// is 2^-126 times its value, subnormals included. That takes half the instructions of widening it by cases.
  RT_FN static f32 value_of(u32 word, int position) {
    if constexpr (is_same<Q, e2m1x2>) {
      return bit_cast<f32>(bit_cast<i32>(word << (28 - 4 * position)) >> 6 & 0x81c00000) * 0x1p126F;
    } else {
      return from_codes<Q>(word, position);
    }
  }

  RT_FN static void convert(const Params& params, i64 token, u32 head, i64 first, f32 inv_scale) {
    const int room = static_cast<int>(min<i64>(params.n - first, runs * step));
    const Q* const from = params.inputs[0].row<const Q>(token, head) + u64(first) / codes_in_byte<Q>;
    Out* const to = params.out.row<Out>(token, head) + first;
    Codes codes[runs];
    typename Format::Scale scales[runs];
#pragma unroll
    for (int k = 0; k < runs; ++k) {
      codes[k] = load_if<Codes>(k * step < room, from + k * step / codes_in_byte<Q>);
      if constexpr (Format::has_scales) {
        const auto* const scale = scale_at<Spec>(params, params.scales.offset(token, head), first + k * step);
        scales[k] = load_if<typename Format::Scale>(k * step < room, scale);
      } else {
        scales[k] = 1;
      }
    }
#pragma unroll
    for (int k = 0; k < runs; ++k) {
      const f32 unit = Format::unit(scales[k], inv_scale);
      f32 values[length];
#pragma unroll
      for (int i = 0; i < length; ++i) {
        const auto word = static_cast<u32>(u64{codes[k]} >> i / codes_in_word<Q> * 32);
        values[i] = value_of(word, i % codes_in_word<Q>) * unit;
      }
      constexpr int piece = Spec::aligned ? length : 1;
#pragma unroll
      for (int i = 0; i < length; i += piece) store_run<piece>(to + k * step + i, values + i, k * step < room);
    }
  }
};

}  // namespace rt::device

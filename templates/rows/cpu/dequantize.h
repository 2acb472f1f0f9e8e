// out = q * scales on the CPU. A task is one span of a few rows, and the loop over a group is left to the vectoriser.
#pragma once

#include "rows/cpu/row.h"
#include "rows/scales.h"

namespace rt::builtin {

template <typename Spec>
class CpuDequantize {
  using Format = typename Spec::Quantizer;
  using Q = typename Format::Element;
  using Out = typename Spec::Out;

 public:
  using Params = DequantizeParams;

  static void run(const Params& shared, i64 task) {
    const Params params = shared;  // The compiler knows that no store can change a copy, and keeps it in registers.
    const f32 inv_scale = tensor_scale_of<Spec>(params.scales);
    const CpuTask part(params.walk, task);
    const i64 group = Format::has_scales && Spec::group != 0 ? Spec::group : params.walk.span;
    for (i64 row = part.first_row; row < part.end_row; ++row) {
      const auto [token, head] = divide(row, params.walk.heads);
      for (i64 column = part.begin; column < part.end; column += group) {
        typename Format::Scale scale{1};
        if constexpr (Format::has_scales) scale = *scale_at<Spec>(params.scales, params.scales_of(token, head), column);
        const Q* const from = params.q.row<const Q>(token, head) + column / codes_in_byte<Q>;
        Out* const to = params.out.row<Out>(token, head) + column;
        const f32 unit = Format::unit(scale, inv_scale);
        column + group <= part.end ? convert(from, to, group, unit) : convert(from, to, part.end - column, unit);
      }
    }
  }

 private:
  static constexpr int lanes = min(simd_bytes / 4, Spec::group > 1 ? Spec::group / codes_in_byte<Q> : simd_bytes);

  RT_FN static void convert(const Q* from, Out* __restrict to, i64 count, f32 unit) {
#pragma clang loop vectorize_width(lanes) unroll(disable)
    for (i64 at = 0; at < count / codes_in_byte<Q>; ++at) {
#pragma unroll
      for (int i = 0; i < codes_in_byte<Q>; ++i)
        to[at * codes_in_byte<Q> + i] =
            narrow<Out>(Format::template restored<Out>(from_codes<Q>(bit_cast<u8>(from[at]), i), unit));
    }
  }
};

}  // namespace rt::builtin

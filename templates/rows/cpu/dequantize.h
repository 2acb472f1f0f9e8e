// out = q * scales on the CPU. A task is one span of a few rows, and the loop over a group is left to the vectoriser.
#pragma once

#include "rows/cpu/row.h"
#include "rows/scales.h"

namespace rt::builtin {

template <typename Spec>
class CpuDequantize {
  using Format = typename Spec::Quantizer;
  using Q = typename Format::Element;
  using Scale = typename Format::Scale;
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
      for (i64 first = part.begin; first < part.end; first += batch * group) {
        const i64 count = min(batch * group, part.end - first);
        f32 units[batch];
        const f32 largest = read_units(params.scales, params.scales_of(token, head), first, (count + group - 1) / group,
                                       inv_scale, units);
        const Q* const from = params.q.row<const Q>(token, head) + first / codes_in_byte<Q>;
        Out* const to = params.out.row<Out>(token, head) + first;
        if (largest <= safe_unit) [[likely]] {
          convert_groups<false>(from, to, count, group, units);
        } else {
          convert_groups<true>(from, to, count, group, units);
        }
      }
    }
  }

 private:
  static constexpr int lanes = min(simd_bytes / 4, Spec::group > 1 ? Spec::group / codes_in_byte<Q> : simd_bytes);

  /// The groups whose units are worked out together. One at a time, NVFP4's take as long as its elements.
  static constexpr int batch = Format::has_scales && Spec::group != 0 ? 64 : 1;

  /// No finite code is twice the limit, so a unit up to this cannot overflow. Saturating takes a tenth longer.
  static constexpr f32 safe_unit = largest_finite<Out> / (2 * limit_of<Q>);

  /// Returns their largest magnitude. The scales may have gaps, so they are gathered before the vectorised loop.
  RT_FN static f32 read_units(const ScalesParams& params, i64 row, i64 column, i64 count, f32 inv_scale, f32* units) {
    Scale scales[batch];
    for (i64 at = 0; at < count; ++at)
      scales[at] = Format::has_scales ? *scale_at<Spec>(params, row, column + at * Spec::group) : Scale{1};
    u32 largest = 0;
    for (i64 at = 0; at < count; ++at) {
      units[at] = Format::unit(scales[at], inv_scale);
      largest = max(largest, bit_cast<u32>(units[at]) & f32_magnitude);
    }
    return bit_cast<f32>(largest);
  }

  template <bool saturates>
  RT_FN static void convert_groups(const Q* from, Out* to, i64 count, i64 group, const f32* units) {
    for (; count >= group; count -= group, from += group / codes_in_byte<Q>, to += group)
      convert<saturates>(from, to, group, *units++);
    if (count != 0) convert<saturates>(from, to, count, *units);
  }

  template <bool saturates>
  RT_FN static void convert(const Q* from, Out* __restrict to, i64 count, f32 unit) {
#pragma clang loop vectorize_width(lanes) unroll(disable)
    for (i64 at = 0; at < count / codes_in_byte<Q>; ++at) {
#pragma unroll
      for (int i = 0; i < codes_in_byte<Q>; ++i) {
        const f32 code = from_codes<Q>(bit_cast<u8>(from[at]), i);
        to[at * codes_in_byte<Q> + i] =
            narrow<Out>(saturates ? Format::template restored<Out>(code, unit) : code * unit);
      }
    }
  }
};

}  // namespace rt::builtin

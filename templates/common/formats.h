// The one description of a quantised format, for every kernel that writes or reads one: its elements, the rule for its
// scales, and their type. docs/quantisation.md defines the bytes.
//
// A kernel folds a group's values with `Format::larger`, makes a `Format::Group` of the result, stores its `scale()`,
// and has it `encode` the values.
#pragma once

#include "common/codes.h"
#include "common/format_names.h"
#include "common/in_range.h"

namespace rt::builtin {

/// What a call says at run time. The last two count only in a format that is `capped`.
struct ScaleOptions {
  f32 inv_scale = 1;
  f32 amax_floor = 0;
  bool pow2 = false;
  f32 amax_ceiling = 0;
  f32 q_max = 0;
};

/// The scale that takes a group's largest magnitude to the limit of its elements.
template <typename Q>
struct GroupScale {
  GroupScale() = default;

  /// Never 0, since a matrix product multiplies by the scale; and not so small that `multiplier` overflows.
  RT_FN GroupScale(f32 largest, f32 floor, bool power_of_two, f32 q_max = Q::limit)
      : amax(max(largest, floor)), pow2(power_of_two), limit(q_max) {
    amax = amax == 0 ? 1 : max(amax, 0x1p-100F);
  }

  /// What is stored, and what a value is multiplied by. `is_in_range` says that `amax` is at most 2^126.
  template <bool is_in_range = false>
  RT_FN f32 scale() const {
    const f32 exact = is_in_range ? in_range::quotient(amax, limit, 1 / limit) : amax / limit;
    return pow2 ? bit_cast<f32>((bit_cast<u32>(exact) + 0x7fffff) & f32_infinity) : exact;
  }

  template <bool is_in_range = false>
  RT_FN f32 multiplier() const {
    const f32 above = pow2 ? 1 : limit, below = pow2 ? scale<is_in_range>() : amax;
    return is_in_range ? in_range::quotient(above, below, in_range::reciprocal(below)) : above / below;
  }

  f32 amax;
  bool pow2;
  f32 limit;
};

namespace formats_detail {

RT_FN bool is_finite(f32 value) { return (bit_cast<u32>(value) & f32_magnitude) < f32_infinity; }

/// A factor of `limit / amax` is infinite for a tensor of zeros, and those zeros should not become NaN.
RT_FN f32 finite_factor(f32 factor) { return clamp_magnitude(factor, largest_finite<f32>); }
RT_FN f32 nonzero_divisor(f32 divisor) { return divisor == 0 ? 0x1p-149F : divisor; }

/// The codes of `step(value)`.
template <typename Q, int count, typename Step>
RT_FN u32 codes_after(const f32* values, const Step& step) {
  f32 results[count];
#pragma unroll
  for (int i = 0; i < count; ++i) results[i] = step(values[i]);
  return to_codes<Q, count>(results);
}

/// The codes of `finish(value / divisor)`, which saturates. Where the divisor is ordinary, a value that is too small
/// for `in_range::quotient` has a code of zero anyway, and one that is too large can be lowered first, if there
/// `are_any`.
template <typename Q, int count, bool are_any, typename Finish>
RT_FN u32 codes_of_quotients(const f32* values, f32 divisor, const Finish& finish) {
  const f32 inverse = in_range::reciprocal(divisor);
  if (in_range::is_faster && divisor >= 0x1p-60F && divisor <= 0x1p40F) [[likely]] {
    return codes_after<Q, count>(values, [&](f32 value) {
      return finish(in_range::quotient(are_any ? clamp_magnitude(value, 0x1p60F) : value, divisor, inverse));
    });
  }
  return codes_after<Q, count>(values, [&](f32 value) { return finish(value / divisor); });
}

/// The scale is a / limit, perhaps rounded up to a power of two.
template <typename Q, ScaleRule rule, typename Scale, bool capped>
class ScaledToLimit {
 public:
  ScaledToLimit() = default;
  RT_FN ScaledToLimit(f32 largest, const ScaleOptions& options)
      : limit_(capped ? options.q_max : limit_of<Q>), is_number_(IsFp8<Q> || is_finite(largest)) {
    const GroupScale<Q> group(capped ? min(largest, options.amax_ceiling) : largest, options.amax_floor, options.pow2,
                              limit_);
    take<true>(group);
    if (in_range::is_faster && !(group.amax <= 0x1p126F)) [[unlikely]]
      take<false>(group);
  }

  RT_FN Scale scale() const {
    if constexpr (is_same<Scale, e8m0>) {
      return {static_cast<u8>(bit_cast<u32>(scale_) >> 23)};
    } else {
      return is_number_ ? scale_ : bit_cast<f32>(u32{f32_magnitude});
    }
  }

  RT_FN f32 multiplier() const { return factor_; }

  template <int count>
  RT_FN u32 encode(const f32* values) const {
    const auto finish = [&](f32 scaled) { return capped ? clamp_magnitude(scaled, limit_) : scaled; };
    const u32 mask = is_number_ ? ~0U : 0;
    if constexpr (rule == ScaleRule::divide) return mask & codes_of_quotients<Q, count, capped>(values, scale_, finish);
    return mask & codes_after<Q, count>(values, [&](f32 value) { return finish(value * factor_); });
  }

 private:
  template <bool is_in_range>
  RT_FN void take(const GroupScale<Q>& group) {
    scale_ = group.template scale<is_in_range>();
    factor_ = rule == ScaleRule::ratio ? group.template multiplier<is_in_range>()
              : is_in_range            ? in_range::reciprocal(scale_)
                                       : 1 / scale_;
  }

  f32 limit_;
  bool is_number_;
  f32 scale_;
  f32 factor_;
};

template <bool capped>
RT_FN f32 within_bounds(f32 largest, const ScaleOptions& options) {
  return max(capped ? min(largest, options.amax_ceiling) : largest, options.amax_floor);
}

/// An MX format's power of two. The three rules differ only in how large a's mantissa must be to carry into its
/// exponent.
template <typename Q, ScaleRule rule, bool capped>
class ScaledByExponent {
 public:
  ScaledByExponent() = default;
  RT_FN ScaledByExponent(f32 largest, const ScaleOptions& options) {
    const auto limit = bit_cast<i32>(f32{Q::limit});
    const i32 carry = rule == ScaleRule::mx_up     ? 0x7fffff - (limit & 0x7fffff)
                      : rule == ScaleRule::mx_even ? 1 << (22 - Q::mantissa_bits)
                                                   : 0;
    const f32 a = within_bounds<capped>(largest, options);
    const auto binade = static_cast<i32>((bit_cast<u32>(a) + carry) >> 23);
    exponent_ = is_finite(IsFp8<Q> ? a : largest) ? max(binade - ((limit >> 23) - 127), 0) : nan;
  }

  RT_FN e8m0 scale() const { return {static_cast<u8>(exponent_)}; }

  /// With a NaN scale it is 0, which makes an infinity NaN.
  RT_FN f32 multiplier() const { return bit_cast<f32>(max(254 - exponent_, 0) << 23); }

  template <int count>
  RT_FN u32 encode(const f32* values) const {
    return (IsFp8<Q> || exponent_ != nan ? ~0U : 0) & to_codes<Q, count>(values, multiplier());
  }

 private:
  static constexpr i32 nan = 255;

  i32 exponent_;
};

/// NVFP4's two levels: the tensor's inv_scale, and an e4m3 for the group.
template <bool capped>
class ScaledTwice {
 public:
  ScaledTwice() = default;
  RT_FN ScaledTwice(f32 largest, const ScaleOptions& options) {
    const f32 exact = within_bounds<capped>(largest, options) * (1.0F / 6) * finite_factor(options.inv_scale);
    const f32 values[4] = {is_finite(largest) ? exact : bit_cast<f32>(u32{f32_magnitude})};
    word_ = narrow_to_word<e4m3>(values);
    // A scale of 0 has no finite quotient in either way.
    const f32 scale = widen_from_word<e4m3>(word_, 0);
    if (in_range::is_faster && options.inv_scale >= 0x1p-100F && options.inv_scale <= 0x1p100F) [[likely]] {
      multiplier_ = in_range::quotient(options.inv_scale, scale, in_range::reciprocal(scale));
    } else {
      multiplier_ = options.inv_scale / scale;
    }
  }

  RT_FN e4m3 scale() const { return {static_cast<u8>(word_)}; }

  /// A scale of 0 or NaN leaves no finite multiplier, and gives zeros.
  template <int count>
  RT_FN u32 encode(const f32* values) const {
    return (is_finite(multiplier_) ? ~0U : 0) &
           codes_after<e2m1x2, count>(values, [&](f32 value) { return value * multiplier_; });
  }

 private:
  u32 word_;
  f32 multiplier_;
};

/// A static quantiser. An i8 has no scale to show a NaN, so that takes the code which saturating leaves free.
template <typename Q, bool capped, bool divides>
class ScaledAsGiven {
 public:
  RT_FN ScaledAsGiven(f32 /*largest*/, const ScaleOptions& options)
      : factor_(divides ? nonzero_divisor(options.inv_scale) : finite_factor(options.inv_scale)),
        limit_(capped ? options.q_max : limit_of<Q>) {}

  template <int count>
  RT_FN u32 encode(const f32* values) const {
    const auto finish = [&](f32 exact) {
      const f32 scaled = capped || !IsFp8<Q> ? clamp_magnitude(exact, limit_) : exact;
      return IsFp8<Q> ? scaled : larger(scaled, -128);
    };
    if constexpr (divides) return codes_of_quotients<Q, count, true>(values, factor_, finish);
    return codes_after<Q, count>(values, [&](f32 value) { return finish(value * factor_); });
  }

 private:
  f32 factor_;
  f32 limit_;
};

}  // namespace formats_detail

/// `capped` is for a call that sets amax_ceiling or q_max.
template <typename Q, ScaleRule rule = ScaleRule::ratio, typename S = f32, bool capped = false>
struct Format {
  using Element = Q;
  using Scale = S;

  static constexpr bool has_scales = rule < ScaleRule::given;
  static constexpr bool has_inv_scale = !has_scales || rule == ScaleRule::nvfp4;
  static constexpr bool is_mx = rule >= ScaleRule::mx_up && rule <= ScaleRule::mx_even;

  /// A group has a `multiplier()`, and no finite value times that is beyond the limit.
  static constexpr bool never_saturates =
      !capped && (rule == ScaleRule::ratio || rule == ScaleRule::reciprocal || rule == ScaleRule::mx_up);

  using Group = Conditional<has_inv_scale,
                            Conditional<has_scales, formats_detail::ScaledTwice<capped>,
                                        formats_detail::ScaledAsGiven<Q, capped, rule == ScaleRule::given_divide>>,
                            Conditional<is_mx, formats_detail::ScaledByExponent<Q, rule, capped>,
                                        formats_detail::ScaledToLimit<Q, rule, S, capped>>>;

  /// max(top, |value|). An fp8 element shows its own NaN. Any other needs the group's scale to.
  RT_FN static f32 larger(f32 top, f32 value) {
    return IsFp8<Q> ? max_magnitude(top, value) : max_magnitude_or_nan(top, value);
  }

  /// What a group's elements are multiplied by to give back their values. With no scales, `scale` is 1.
  RT_FN static f32 unit(S scale, f32 inv_scale) {
    f32 wide = 0;
    if constexpr (IsFp8<S>) {
      wide = widen_from_word<S>(scale.bits, 0);
    } else {
      wide = widen(scale);
    }
    return has_inv_scale ? wide / inv_scale : wide;
  }

  /// `code * unit`. Rounding to a code may have taken a value past the largest Out, to which it then comes back.
  template <typename Out>
  RT_FN static f32 restored(f32 code, f32 unit) {
    const bool stays_finite = formats_detail::is_finite(unit) && (!is_same<Q, e5m2> || formats_detail::is_finite(code));
    return clamp_magnitude(code * unit, stays_finite ? largest_finite<Out> : bit_cast<f32>(u32{f32_infinity}));
  }
};

/// Where a group's scale lies, in elements of the scales' type. What `row` and `stride` are depends on the layout:
///
///     strided    the offset of the row's first scale, and the stride of its groups
///     packed     the same for its i32s
///     swizzled   the row's number, and the bytes in a row of tiles
template <ScaleLayout layout>
RT_FN u64 scale_offset(u64 row, u64 group, u64 stride) {
  if constexpr (layout == ScaleLayout::strided) return row + group * stride;
  if constexpr (layout == ScaleLayout::packed) return (row + group / 4 * stride) * 4 + group % 4;
  const u32 in_tile = row % 32 * 16 + row / 32 % 4 * 4 + group % 4;
  return row / scale_tile_rows * stride + group / scale_tile_groups * 512 + in_tile;
}

}  // namespace rt::builtin

// The router's arithmetic on one expert, for GPUs and the CPU alike. docs/recipes.md defines it.
#pragma once

#include "common/math.h"
#include "route/params.h"
#include "rows/indices.h"

namespace rt::builtin {

/// Keys are ordered as their values are, with NaN below minus infinity. 0 is for an expert that cannot be chosen. The
/// key of a 16-bit number has nothing in its `spare` bits.
struct Key {
  static constexpr u32 spare = most_experts - 1;
  static constexpr u32 of_nan = most_experts;

  RT_FN static u32 of(f32 value) {
    const u32 bits = bit_cast<u32>(value), magnitude = bits & f32_magnitude;
    return magnitude > f32_infinity ? of_nan : bits == magnitude ? middle + magnitude : middle - magnitude;
  }

  RT_FN static f32 value(u32 key) { return bit_cast<f32>(key >= middle ? key - middle : middle - key | middle); }

 private:
  static constexpr u32 middle = 1U << 31;
};

template <typename Spec>
struct Scores {
  static constexpr bool is_softmax = Spec::scoring == Scoring::softmax;
  static constexpr bool has_bias = !is_same<typename Spec::Bias, None>;
  static constexpr bool ranks_logits = !has_bias && Spec::groups == 1;

  /// Renormalising would divide it out again.
  static constexpr bool needs_total = is_softmax && (!ranks_logits || !Spec::renormalizes);

  static constexpr int in_group = Spec::experts / Spec::groups;

  RT_FN static f32 logit(const RouteParams& params, u32 token, u32 expert) {
    using T = typename Spec::Logit;
    return widen(load<T>(static_cast<const T*>(params.logits) + token * params.logits_stride + expert));
  }

  /// Before softmax's division. `top` is the token's largest logit.
  RT_FN static f32 raw(f32 logit, f32 top) {
    const f32 score = !is_softmax ? logistic(logit) : logit == top ? 1 : exp(logit - top);
    return logit == logit ? score : 0;
  }

  RT_FN static f32 share(f32 part, f32 total) { return total > 0 ? part / total : 0; }

  RT_FN static f32 bias(const RouteParams& params, u32 expert) {
    using T = typename Spec::Bias;
    if constexpr (has_bias) return widen(load<T>(static_cast<const T*>(params.bias) + expert));
    return 0;
  }

  RT_FN static u32 key(f32 logit, f32 raw, f32 total, f32 bias) {
    return logit == logit ? Key::of((is_softmax ? share(raw, total) : raw) + bias) : Key::of_nan;
  }

  RT_FN static u32 key_of_group(u32 best, u32 second) { return Key::of(Key::value(best) + Key::value(second)); }

  /// `chosen` is the sum of the chosen experts' raw scores.
  RT_FN static f32 weight(const RouteParams& params, f32 raw, f32 total, f32 chosen) {
    return (Spec::renormalizes ? share(raw, chosen) : is_softmax ? share(raw, total) : raw) * params.factor;
  }

  RT_FN static bool is_padding(const RouteParams& params, u32 token) {
    return Spec::has_padding && load<u8>(params.is_padding + token) != 0;
  }

  /// The expert's number on this device. It has none unless that is below `local_experts`.
  RT_FN static u32 local(const RouteParams& params, i32 id) {
    if (!Spec::has_map || id < 0) return id;
    return static_cast<u32>(
        min(max(load_index(params.expert_map, params.map_is_wide, id), i64{-1}), i64{most_experts}));
  }
};

RT_FN u32 padded(u32 rows, const RouteParams& params) {
  const auto align = static_cast<u32>(params.align.value);
  return static_cast<u32>(divide_short(rows + align - 1, params.align).quotient) * align;
}

RT_FN void store_size(const RouteParams& params, u32 expert, u32 rows) {
  if (params.sizes_are_wide) return store(static_cast<i64*>(params.sizes) + expert, i64{rows});
  store(static_cast<u32*>(params.sizes) + expert, rows);
}

}  // namespace rt::builtin

// A warp chooses a token's experts.
//
// Lanes: each holds neighbouring experts of one group, so a group is some neighbouring lanes.
// Rounds: each takes the largest key that is left. The key of a 16-bit logit has room for its expert, so one reduction
//         finds both. Any other takes a second, among the lanes that tie.
#pragma once

#include "common/gpu.cuh"
#include "route/scores.h"
#include "rows/gpu/reduce.cuh"

namespace rt::builtin {

/// Lane j has the token's choice number j.
struct Chosen {
  i32 id;
  f32 weight;
};

template <typename Spec>
class Chooser {
  using Own = Scores<Spec>;

  static constexpr int group_lanes = wave_size >> log2(Spec::groups);
  static constexpr int each = max((1 << log2(Own::in_group)) / group_lanes, 1);
  static constexpr bool key_has_id = Own::ranks_logits && sizeof(typename Spec::Logit) == 2;

 public:
  RT_FN explicit Chooser(const RouteParams& params) : params_(params) {}

  RT_FN Chosen choose(u32 token) const {
    f32 logits[each], biases[each];
#pragma unroll
    for (int i = 0; i < each; ++i) {
      logits[i] = Own::logit(params_, token, has(i) ? first_ + i : 0);
      biases[i] = Own::bias(params_, has(i) ? first_ + i : 0);
    }
    const bool is_padding = Own::is_padding(params_, token);

    u32 keys[each];
#pragma unroll
    for (int i = 0; i < each; ++i) keys[i] = has(i) ? Key::of(logits[i]) : 0;
    const f32 top = Own::is_softmax ? Key::value(warp_max(largest(keys))) : 0;
    f32 raws[each], total = 0;
#pragma unroll
    for (int i = 0; i < each; ++i) raws[i] = has(i) ? Own::raw(logits[i], top) : 0;
    if constexpr (Own::needs_total) total = sum_of(raws);
#pragma unroll
    for (int i = 0; i < each; ++i) {
      if constexpr (!Own::ranks_logits) keys[i] = has(i) ? Own::key(logits[i], raws[i], total, biases[i]) : 0;
      if constexpr (key_has_id) keys[i] |= has(i) ? Key::spare - (first_ + i) : 0;
    }
    if constexpr (Spec::groups > 1) keep_best_groups(keys);

    const u32 mine = take_best(keys), id = Key::spare - (mine & Key::spare);
    const f32 logit =
        key_has_id ? Key::value(mine & ~Key::spare) : Own::logit(params_, token, lane_ < Spec::k ? id : 0);
    const f32 raw = lane_ < Spec::k ? Own::raw(logit, top) : 0;
    const f32 chosen = Spec::renormalizes ? sum_across_lanes<1, 1 << log2(Spec::k)>(raw) : 0;
    return is_padding ? Chosen{-1, 0} : Chosen{static_cast<i32>(id), Own::weight(params_, raw, total, chosen)};
  }

 private:
  RT_FN bool has(int i) const {
    constexpr bool is_full = each * wave_size == Spec::experts;
    return is_full || (lane_ / group_lanes < Spec::groups && lane_ % group_lanes * each + i < Own::in_group);
  }

  /// As a tree, whose depth is what a round waits for.
  template <int first = 0, int count = each>
  RT_FN static u32 largest(const u32 (&keys)[each]) {
    if constexpr (count == 1) {
      return keys[first];
    } else {
      return max(largest<first, count / 2>(keys), largest<first + count / 2, count / 2>(keys));
    }
  }

  RT_FN static f32 sum_of(const f32 (&raws)[each]) {
    f32 terms[each];
#pragma unroll
    for (int i = 0; i < each; ++i) terms[i] = raws[i];
    return sum_across_lanes<1, wave_size>(pairwise_sum(terms));
  }

  /// Each group counts those that beat it.
  RT_FN void keep_best_groups(u32 (&keys)[each]) const {
    u32 best = 0, second = 0;
    const auto merge = [&](u32 other_best, u32 other_second) {
      second = max(min(best, other_best), max(second, other_second));
      best = max(best, other_best);
    };
#pragma unroll
    for (const u32 key : keys) merge(key, 0);
#pragma unroll
    for (int mask = 1; mask < group_lanes; mask *= 2) {
      const u32 other_best = shuffle_xor(best, mask);
      merge(other_best, shuffle_xor(second, mask));
    }
    const u32 own = best != 0 ? Own::key_of_group(best, second) : 0;
    int better = 0;
#pragma unroll
    for (int mask = group_lanes; mask < wave_size; mask += group_lanes) {
      const u32 other = shuffle_xor(own, mask);
      better += other > own || (other == own && (lane_ ^ mask) < lane_) ? 1 : 0;
    }
#pragma unroll
    for (u32& key : keys) key = better < Spec::keep_groups ? key : 0;
  }

  /// The result has the lane's expert in its spare bits, as a key with an id does.
  RT_FN u32 take_best(u32 (&keys)[each]) const {
    u32 mine = 0, best = 0;
#pragma unroll
    for (int round = 0; round < Spec::k; ++round) {
      best = key_has_id ? largest_below(keys, best) : take_largest(keys);
      mine = lane_ == round ? best : mine;
    }
    return mine;
  }

  /// The keys are distinct, and a `bound` of 0 stands for 2^32. Subtracting it wraps the smaller ones round to the top.
  RT_FN static u32 largest_below(const u32 (&keys)[each], u32 bound) {
    u32 wrapped[each];
#pragma unroll
    for (int i = 0; i < each; ++i) wrapped[i] = keys[i] - bound;
    return warp_max(largest(wrapped)) + bound;
  }

  RT_FN u32 take_largest(u32 (&keys)[each]) const {
    const auto place_of = [&](int i) { return most_experts + Key::spare - (first_ + i); };
    const u32 own = largest(keys), best = warp_max(own);
    u32 place = 0;
#pragma unroll
    for (int i = each - 1; i >= 0; --i) place = keys[i] == own ? place_of(i) : place;
    const u32 winner = warp_max(own == best ? place : 0);
#pragma unroll
    for (int i = 0; i < each; ++i) keys[i] = place == winner && place_of(i) == winner ? 0 : keys[i];
    return winner;
  }

  const RouteParams& params_;
  u32 lane_ = thread_index() % wave_size;
  u32 first_ = lane_ / group_lanes * Own::in_group + lane_ % group_lanes * each;
};

}  // namespace rt::builtin

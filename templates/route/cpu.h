// The router on the CPU. Tasks choose for some tokens each, one task puts them all in order, and then the recipe runs.
#pragma once

#include "common/cpu.h"
#include "route/scores.h"
#include "rows/cpu/kernel.h"

namespace rt::builtin {

template <typename Spec>
class CpuRouter {
  using Own = Scores<Spec>;
  static constexpr int experts = Spec::experts, k = Spec::k, in_group = Own::in_group;

 public:
  using Params = typename Spec::Params;

  /// Room for the router's, or the recipe's.
  struct Buffers {
    alignas(line_bytes) u8 bytes[platform::cpu_buffer_bytes];
  };

  static void run(const Params& params, i64 task, Buffers& buffers) {
    const RouteParams& own = params.route;
    auto& work = reinterpret_cast<Work&>(buffers);
    if (own.step == RouteStep::choose) {
      for (u32 token = task * tokens_at_once; token < min<u32>((task + 1) * tokens_at_once, own.tokens); ++token)
        choose(own, token, work);
    } else if (own.step == RouteStep::order) {
      order(own, work);
    } else if constexpr (Spec::has_recipe) {
      using Rows = CpuRows<typename Spec::Recipe>;
      Rows::run(params.recipe, task, reinterpret_cast<typename Rows::Buffers&>(buffers));
    }
  }

 private:
  struct Work {
    f32 logits[experts];
    f32 raws[experts];
    u32 keys[experts];
    f32 terms[2 * experts];
    u32 next[experts];  // Each expert's next row.
  };

  /// A pairwise tree, padded with zeros.
  template <int count>
  RT_FN static f32 sum_of(const f32* values, f32* terms) {
    constexpr int padded = 1 << log2(count);
    for (int i = 0; i < padded; ++i) terms[i] = i < count ? values[i] : 0;
    for (int left = padded / 2; left > 0; left /= 2) {
      for (int i = 0; i < left; ++i) terms[i] = terms[2 * i] + terms[2 * i + 1];
    }
    return terms[0];
  }

  template <int count>
  RT_FN static u32 largest(const u32* keys) {
    u32 best = 0;
    for (int i = 0; i < count; ++i) best = max(best, keys[i]);
    return best;
  }

  /// The first of the largest keys. Neither loop ends early, so both are vectorised.
  template <int count>
  RT_FN static int place_of_best(const u32* keys) {
    const u32 best = largest<count>(keys);
    int place = count;
    for (int i = 0; i < count; ++i) place = min(place, keys[i] == best ? i : count);
    return place;
  }

  RT_FN static void keep_best_groups(u32* keys) {
    u32 of_groups[Spec::groups];
    for (int group = 0; group < Spec::groups; ++group) {
      u32* const own = keys + group * in_group;
      u32& top = own[place_of_best<in_group>(own)];
      const u32 best = top;
      top = 0;
      of_groups[group] = Own::key_of_group(best, largest<in_group>(own));
      top = best;
    }
    for (int kept = 0; kept < Spec::keep_groups; ++kept) of_groups[place_of_best<Spec::groups>(of_groups)] = 0;
    for (int group = 0; group < Spec::groups; ++group) {
      if (of_groups[group] != 0) __builtin_memset(keys + group * in_group, 0, in_group * sizeof(u32));
    }
  }

  RT_FN static void choose(const RouteParams& own, u32 token, Work& work) {
    auto& [logits, raws, keys, terms, next] = work;
    for (int e = 0; e < experts; ++e) keys[e] = Key::of(logits[e] = Own::logit(own, token, e));
    const f32 top = Key::value(largest<experts>(keys));
    for (int e = 0; e < experts && (Own::needs_total || !Own::ranks_logits); ++e) raws[e] = Own::raw(logits[e], top);
    f32 of_groups[Spec::groups] = {};
    for (int group = 0; group < Spec::groups && Own::needs_total; ++group)
      of_groups[group] = sum_of<in_group>(raws + group * in_group, terms);
    const f32 total = sum_of<Spec::groups>(of_groups, terms);
    for (int e = 0; e < experts && !Own::ranks_logits; ++e)
      keys[e] = Own::key(logits[e], raws[e], total, Own::bias(own, e));
    if constexpr (Spec::groups > 1) keep_best_groups(keys);

    i32* const ids = own.ids + token * k;
    f32 scores[k];
    for (int j = 0; j < k; ++j) {
      keys[ids[j] = place_of_best<experts>(keys)] = 0;
      scores[j] = logits[ids[j]];
    }
    for (f32& score : scores) score = Own::raw(score, top);
    const f32 chosen = sum_of<k>(scores, terms);
    const bool is_padding = Own::is_padding(own, token);
    for (int j = 0; j < k; ++j) {
      own.weights[token * k + j] = is_padding ? 0 : Own::weight(own, scores[j], total, chosen);
      if (is_padding) ids[j] = -1;
    }
  }

  /// The host has made sure that every row fits.
  RT_FN static void order(const RouteParams& own, Work& work) {
    constexpr bool is_masked = Spec::layout == ExpertLayout::masked, is_sorted = Spec::layout == ExpertLayout::sorted;
    const u32 choices = own.tokens * k;
    for (u32& count : work.next) count = 0;
    for (u32 choice = 0; choice < choices; ++choice) {
      if (const u32 expert = Own::local(own, own.ids[choice]); expert < own.local_experts) ++work.next[expert];
    }
    for (u32 row = 0; is_sorted && row < own.capacity; ++row) own.sorted_ids[row] = choices;
    u32 end = 0, block = 0;
    for (u32 expert = 0; expert < own.local_experts; ++expert) {
      const u32 count = work.next[expert];
      work.next[expert] = is_masked ? expert * own.capacity : end;
      end += padded(count, own);
      if (!is_sorted) store_size(own, expert, is_masked ? count : end);
      for (; is_sorted && block * own.align.value < end; ++block) own.block_experts[block] = expert;
    }
    for (; is_sorted && block * own.align.value < own.capacity; ++block) own.block_experts[block] = -1;
    if (is_sorted) *own.padded_total = end;
    for (u32 choice = 0; choice < choices; ++choice) {
      const u32 expert = Own::local(own, own.ids[choice]);
      const i32 row = own.rows[choice] = expert < own.local_experts ? work.next[expert]++ : -1;
      if (is_sorted && row >= 0) own.sorted_ids[row] = choice;
    }
  }
};

}  // namespace rt::builtin

// A block works out the rows of some tokens' choices. Within an expert, tokens keep their order.
//
// Memory: none but the block's own. It counts every token's choices itself, which takes less time than a launch would,
//         and needs no workspace, no clearing and no word from another block.
// Order:  each expert has a word with a bit for each of the block's 32 tokens. A choice's place is the expert's count
//         of earlier tokens, plus the bits below its own. Atomic adds commute, so a run repeats exactly.
#pragma once

#include "common/gpu.cuh"
#include "route/scores.h"

namespace rt::builtin {

/// Every thread of the block makes each call but `note`. `share` is the block's part of the work that any could do.
template <typename Spec>
class Orderer {
  static constexpr u32 k = Spec::k;
  static constexpr u32 threads = Spec::threads;
  static constexpr u32 counting_words = 3 * Spec::experts + 2;

 public:
  RT_FN Orderer(const RouteParams& params, Blocks share) : params_(params), share_(share) {}

  RT_FN static void clear() {
#pragma unroll
    for (u32 word = 0; word < counting_words; word += threads) {
      if (word + thread_index() < counting_words) at(word + thread_index()).store(0U);
    }
    block_barrier();
  }

  /// Of all the tokens, with those before `first` apart. Thousands of tokens make this loop most of the router's time.
  /// So it works out one place for a whole Vector of choices, and leaves those that `first` divides to a second loop.
  RT_FN void count_all(u32 first) const {
    const u32 choices = params_.tokens * k, vectors = misalignment<sizeof(Vector)>(params_.ids) == 0 ? choices / 4 : 0;
    const u32 divided = first * k / 4;
    constexpr u32 together = Spec::has_many_tokens ? 8 : 2;
#pragma unroll 1
    for (u32 next = thread_index(); next < vectors; next += together * threads) {
      Vector ids[together];
#pragma unroll
      for (u32 v = 0; v < together; ++v)
        ids[v] = load_if<Vector>(next + v * threads < vectors, params_.ids + 4 * (next + v * threads));
#pragma unroll
      for (u32 v = 0, at = next; v < together; ++v, at += threads) {
        if (at >= vectors || (k % 4 != 0 && at == divided)) continue;
#pragma unroll
        for (const u32 id : ids[v].word) count(at < divided, id);
      }
    }
    const auto count_singly = [&](u32 begin, u32 end) {
#pragma unroll 1
      for (u32 choice = begin + thread_index(); choice < end; choice += threads)
        count(choice < first * k, load<u32>(params_.ids + choice));
    };
    if (k % 4 != 0 && divided < vectors) count_singly(4 * divided, 4 * divided + 4);
    count_singly(4 * vectors, choices);
  }

  /// One choice of the tokens from `first` on.
  RT_FN void note(u32 first, u32 choice, i32 id) const {
    const u32 expert = Scores<Spec>::local(params_, id);
    slot(choice).store(expert);
    if (expert < params_.local_experts) chosen_by(expert).add(1U << (choice / k - first));
  }

  RT_FN void note_all(u32 first, u32 end) const {
#pragma unroll 1
    for (u32 choice = first * k + thread_index(); choice < end * k; choice += threads)
      note(first, choice, load<i32>(params_.ids + choice));
  }

  /// Once every choice has been counted or noted. One warp is as quick at it as many that have to meet.
  RT_FN void find_starts() const {
    block_barrier();
    if constexpr (is_masked) return;
    if (thread_index() < wave_size) {
      constexpr u32 each = (Spec::experts + wave_size - 1) / wave_size;
      const u32 first = thread_index() * each;
      u32 sizes[each], sum = 0;
#pragma unroll
      for (u32 i = 0; i < each; ++i) {
        const u32 count = first + i < Spec::experts ? count_of(first + i) : 0;
        sum += sizes[i] = Spec::pads ? padded(count, params_) : count;
      }
      const RunningTotal total = add_up_lanes(sum);
      if (thread_index() == 0) start(Spec::experts).store(total.all);
      u32 row = total.before;
#pragma unroll
      for (u32 i = 0; i < each; ++i) {
        if (first + i < Spec::experts) start(first + i).store(row);
        row += sizes[i];
      }
    }
    block_barrier();
  }

  /// Turns the noted choices' experts into their rows, which stay in shared memory too. `noted` is the first token that
  /// has been noted.
  RT_FN void place(u32 noted, u32 first, u32 end, bool writes) const {
#pragma unroll 1
    for (u32 choice = first * k + thread_index(); choice < end * k; choice += threads) {
      const u32 expert = word(slot(choice));
      i32 row = -1;
      if (expert < params_.local_experts) {
        const u32 in_expert =
            word(earlier(expert)) + count_bits(word(chosen_by(expert)) & ((1U << (choice / k - noted)) - 1));
        const u32 bounded = is_masked ? in_expert : word(start(expert)) + in_expert;
        if (bounded < params_.capacity)
          row = static_cast<i32>(is_masked ? expert * params_.capacity + bounded : bounded);
      }
      slot(choice).store(row);
      if (writes) store(params_.rows + choice, row);
      if (is_sorted && writes && row >= 0) store(params_.sorted_ids + row, choice);
    }
  }

  /// Makes way for the next tokens.
  RT_FN void move_on() const {
    block_barrier();
#pragma unroll 1
    for (u32 expert = thread_index(); expert < Spec::experts; expert += threads) {
      const u32 count = count_bits(word(chosen_by(expert)));
      earlier(expert).store(word(earlier(expert)) + count);
      later(expert).store(word(later(expert)) - count);
      chosen_by(expert).store(0U);
    }
    block_barrier();
  }

  /// Writes what is known of each expert: its end or its count, or its part of the sorted list but for its choices. The
  /// list's rows beyond the last expert's are shared out evenly.
  RT_FN void report() const {
#pragma unroll 1
    for (u32 expert = thread_index(); expert < params_.local_experts; expert += threads) {
      const u32 count = count_of(expert), end = is_masked ? count : word(start(expert + 1));
      if constexpr (is_sorted) {
        const u32 first = word(start(expert));
        fill(first, first + count, end, static_cast<i32>(expert), share_);
      }
      if (!is_sorted && share_.index == 0) store_size(params_, expert, min(end, params_.capacity));
      if (end > params_.capacity && count > 0 && share_.index == 0) platform::count_on_host(params_.bad);
    }
    if constexpr (is_sorted) {
      const u32 total = word(start(Spec::experts));
      fill(total, total, params_.capacity, -1, {share_.index * threads + thread_index(), share_.count * threads});
      if (share_.index == 0 && thread_index() == 0) store(params_.padded_total, min(total, params_.capacity));
    }
  }

 private:
  static constexpr bool is_masked = Spec::layout == ExpertLayout::masked;
  static constexpr bool is_sorted = Spec::layout == ExpertLayout::sorted;

  RT_FN static Shared at(u32 word) { return {Spec::router_memory + word * u32{sizeof(u32)}}; }
  RT_FN static u32 word(Shared place) { return place.load<u32>(); }

  RT_FN static Shared chosen_by(u32 expert) { return at(expert); }
  RT_FN static Shared earlier(u32 expert) { return at(Spec::experts + expert); }
  RT_FN static Shared later(u32 expert) { return at(2 * Spec::experts + 1 + expert); }
  RT_FN static Shared start(u32 expert) { return at(counting_words + expert); }
  RT_FN static Shared slot(u32 choice) { return at(words_before_slots(Spec::experts) + choice % (tokens_at_once * k)); }

  /// An expert that is not here is counted in a spare word, which is quicker than a branch.
  RT_FN void count(bool is_earlier, u32 id) const {
    const u32 expert = Scores<Spec>::local(params_, static_cast<i32>(id));
    const u32 place =
        Spec::has_map && expert >= params_.local_experts ? Spec::experts : min<u32>(expert, Spec::experts);
    ((is_earlier ? earlier(0) : later(0)) + place * u32{sizeof(u32)}).add(1);
  }

  /// Few tokens are all noted, and not counted.
  RT_FN static u32 count_of(u32 expert) {
    return Spec::has_few_tokens ? count_bits(word(chosen_by(expert))) : word(earlier(expert)) + word(later(expert));
  }

  /// The rows from `first` to `end` are an expert's, and hold no choice from `unused` on.
  RT_FN void fill(u32 first, u32 unused, u32 end, i32 expert, Blocks worker) const {
    const auto blocks = [&](u32 rows) { return static_cast<u32>(divide_short(rows, params_.align).quotient); };
    end = min(end, params_.capacity);
#pragma unroll 1
    for (u32 row = unused + worker.index; row < end; row += worker.count)
      store(params_.sorted_ids + row, params_.tokens * k);
#pragma unroll 1
    for (u32 block = blocks(first) + worker.index; block < blocks(end); block += worker.count)
      store(params_.block_experts + block, expert);
  }

  const RouteParams& params_;
  Blocks share_;
};

}  // namespace rt::builtin

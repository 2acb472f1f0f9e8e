// The router on a GPU, with the recipe that prepares its tokens. It has three steps: choose, order, and the rows.
//
// Launches: up to 32 tokens take one, in which every block chooses for them all. That is quicker than a second launch.
//           The first block writes the router's results, so that the rows need not wait for the weights.
//           More take one to choose, and one in which each block orders the tokens whose rows it then writes. Since
//           each block counts all the choices, thousands of tokens are ordered by few blocks, in a launch of its own.
//           A recipe that does not scatter has blocks of its own, which run beside those that order.
#pragma once

#include "route/gpu/choose.cuh"
#include "route/gpu/order.cuh"
#include "rows/gpu/kernel.cuh"

namespace rt::builtin {

template <typename Spec>
class Router {
 public:
  using Params = typename Spec::Params;
  static constexpr u32 threads = Spec::threads;
  static constexpr bool waits_for_inputs = true;

  /// A cap on multiprocessors may leave a launch fewer blocks than `params.blocks`.
  RT_FN static void run(const Params& params) {
    if constexpr (Spec::grid_has_every_block) return work(params, block_index());
#pragma unroll 1
    for (u32 block = block_index(); block < params.blocks; block += block_count()) {
      work(params, block);
      block_barrier();
    }
  }

 private:
  static constexpr u32 warps = threads / wave_size;
  static constexpr bool orders = Spec::layout != ExpertLayout::none;

  RT_FN static void work(const Params& params, u32 block) {
    const RouteParams& own = params.route;
    if (block < own.router_blocks) {
      wait_for_inputs<Router>(params.starts_next_early);
      const Blocks share{block, own.router_blocks};
      if (!Spec::has_few_tokens && own.step == RouteStep::choose) return choose_share(own, share);
      if constexpr (Spec::has_few_tokens || !Spec::routes_within) order_share(own, share);
    } else if constexpr (Spec::has_recipe) {
      const Blocks blocks{block - own.router_blocks, params.blocks - own.router_blocks};
      RowKernel<typename Spec::Recipe>::run(params.recipe, blocks, [&](u32 first, u32 end, Blocks share) {
        if constexpr (Spec::routes_within) route_within(own, first, end, share);
      });
    }
  }

  RT_FN static Chosen choose(const RouteParams& own, u32 token, bool writes) {
    const Chosen choice = Chooser<Spec>(own).choose(token);
    if (const u32 lane = thread_index() % wave_size; writes && lane < Spec::k) {
      store(own.ids + token * Spec::k + lane, choice.id);
      store(own.weights + token * Spec::k + lane, choice.weight);
      if (Spec::has_map && static_cast<i32>(Scores<Spec>::local(own, choice.id)) >= static_cast<i32>(own.local_experts))
        platform::count_on_host(own.bad);
    }
    return choice;
  }

  RT_FN static void choose_share(const RouteParams& own, Blocks share) {
#pragma unroll 1
    for (u32 token = share.index * warps + thread_index() / wave_size; token < own.tokens; token += share.count * warps)
      choose(own, token, true);
  }

  /// A block that `writes` gives all of the router's results. Any other only finds the rows of some tokens.
  template <bool writes>
  RT_FN static void route_few(const RouteParams& own, u32 first, u32 end) {
    const Orderer<Spec> orderer(own, {0, 1});
    if constexpr (orders) orderer.clear();
#pragma unroll 1
    for (u32 token = thread_index() / wave_size; token < own.tokens; token += warps) {
      const Chosen choice = choose(own, token, writes);
      if (const u32 lane = thread_index() % wave_size; orders && lane < Spec::k)
        orderer.note(0, token * Spec::k + lane, choice.id);
    }
    if constexpr (orders) {
      orderer.find_starts();
      orderer.place(0, first, end, writes);
      if constexpr (writes) orderer.report();
    }
  }

  /// The tokens from `first` to `end`, which are at most 32 at a time.
  RT_FN static void order(const RouteParams& own, u32 first, u32 end, Blocks share) {
    const Orderer<Spec> orderer(own, share);
    orderer.clear();
    orderer.count_all(first);
    orderer.note_all(first, min(first + tokens_at_once, end));  // Counting has brought these into the cache.
    orderer.find_starts();
    orderer.report();
#pragma unroll 1
    while (true) {
      orderer.place(first, first, min(first + tokens_at_once, end), true);
      if (Spec::routes_within || (first += tokens_at_once) >= end) return;
      orderer.move_on();
      orderer.note_all(first, min(first + tokens_at_once, end));
      block_barrier();
    }
  }

  RT_FN static void order_share(const RouteParams& own, Blocks share) {
    if constexpr (Spec::has_few_tokens) {
      route_few<true>(own, 0, own.tokens);
    } else if constexpr (orders) {
      const u32 each = (own.tokens + share.count - 1) / share.count, first = min(share.index * each, own.tokens);
      order(own, first, min(first + each, own.tokens), share);
    }
  }

  /// While the block's rows are on their way.
  RT_FN static void route_within(const RouteParams& own, u32 first, u32 end, Blocks share) {
    if constexpr (!Spec::Recipe::grid_has_every_team) block_barrier();  // The last rows' slots have been read.
    if constexpr (Spec::has_few_tokens) {
      route_few<false>(own, first, end);
    } else {
      order(own, first, end, share);
    }
    block_barrier();
  }
};

}  // namespace rt::builtin

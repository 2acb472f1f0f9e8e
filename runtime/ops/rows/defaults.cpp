// The first rule whose condition holds gives the default. The figures are from an H200, with bf16 input.
#include "ops/rows/defaults.h"

#include <algorithm>
#include <span>

#include "ops/rows/geometry.h"

namespace rtk::rows {
namespace {

/// As many rows as there are: each resident team stays, and takes its share of them.
constexpr int persistent = 1024;

/// What the rules look at.
struct Case : RowVariant {
  bool on_hopper;
  int wave;
  int width;
  int elements;   // The usual number, or twice that where it saves a wide transform a trip through shared memory.
  TeamKind team;  // With that many.
  int cluster;    // The least that lets each block keep its factors.

  Case(const RowVariant& variant, const Target& target)
      : RowVariant(variant),
        on_hopper(target.arch == "sm_90a"),
        wave(target.wave_size),
        width(recipe.width()),
        elements(width > 8192 || width == most_elements * wave ? most_elements : usual_elements),
        team(fit(variant, {1, elements, 128, 0, most_cluster}, target).team.kind),
        cluster(may_share_rows(recipe, target) ? std::max(longest / most_columns_with_factors, 1) : 1) {}
};

/// A warp that holds a short unaligned row has no more elements than the row fills.
int elements_to_fill_wave(const Case& c, int most) {
  return c.longest != 0 && c.longest <= usual_elements * c.wave ? std::max(c.longest / c.wave, 8) : most;
}

using Choices = std::vector<Wishes>;

/// A block that stays reads its factors once. With none to read, short walks let the card even out its SMs.
Wishes walking_block(const Case& c) {
  const bool stays = c.recipe.quantizes() || c.recipe.has_factors();
  // With two rows ahead, memory serves the SMs unevenly, and a quantiser cannot catch up. Beyond width 8192, they would
  // leave shared memory for only one block on an SM.
  const bool one_ahead = (c.recipe.quantizes() && c.cluster == 1) || c.width > 8192;
  return {stays ? persistent : std::clamp(c.width / 2048, 1, c.width > 16384 ? 8 : 4), c.elements, 128,
          one_ahead ? 1 : 2, c.cluster};
}

Wishes block_for_each_row(const Case& c) { return {1, most_elements, 128, 0, c.cluster}; }

Wishes walking_lanes(const Case& c) {
  return c.recipe.quantizes() || c.width > 16 * c.wave ? Wishes{8, c.elements, 128, 2, 1} : Wishes{4, 16, 128, 1, 1};
}

Wishes lanes_for_each_span(const Case& c) { return {c.width >= 1024 ? 2 : 1, c.elements, 128, 0, 1}; }

/// A team for each row, which loads it when it starts. Blocks form a cluster only where one cannot hold the row.
Wishes on_demand(const Case& c, int elements) {
  return {1, elements, 128, 0, c.longest > c.ample_elements() * max_block_threads ? 2 : 1};
}

Wishes one_row_ahead(const Case& c, int elements) {
  return {persistent, elements, 128, 1, on_demand(c, elements).cluster};
}

struct Rule {
  bool (*applies)(const Case&);
  Choices (*choose)(const Case&);
};

// Wishes are {trips, elements, threads, rows ahead, cluster}.
// clang-format off
constexpr Rule plain_rules[] = {
    // Only aligned rows can be fetched ahead.
    {[](const Case& c) { return !c.aligned; },
     [](const Case& c) {
       if (c.windowed) return Choices{{1, elements_to_fill_wave(c, usual_elements), 128, 0, 1}};
       return Choices{{1, usual_elements, 256, 0, 1}}; }},

    // Rounding to 4 bits takes 7 instructions, so a few rows are spread thinly, and many share the index arithmetic.
    // Four trips with a row ahead give MXFP4 0.96 of a copy, where the longer walk that suits a rotation gives 0.91.
    {[](const Case& c) { return c.team == TeamKind::lanes && c.recipe.quantizer.codes_in_byte() == 2; },
     [](const Case& c) {
       if (c.batch == Batch::few) return Choices{on_demand(c, 16)};
       if (c.batch == Batch::some) return Choices{one_row_ahead(c, c.width > 1 ? c.elements : 16)};
       const Wishes short_walk{4, c.elements, 128, 1, 1};
       return c.width > 1 ? Choices{walking_lanes(c), short_walk} : Choices{short_walk, walking_lanes(c)}; }},

    // One warp could hold this width, but its 64 elements a lane leave room for few others. On four warps, 8192 rows
    // reach 0.93 of a copy in place of 0.80, and 16 rows take 2.3 us in place of 3.4.
    {[](const Case& c) { return c.width == most_elements * c.wave && !c.recipe.quantizes(); },
     [](const Case& c) { return Choices{{persistent, 16, 128, 0, 1}, one_row_ahead(c, usual_elements)}; }},

    // Latency is all that counts, so a row is spread as thinly as it can be: 16 x 17408 takes 3.1 us, a copy 2.0.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case&) { return Choices{{1, 8, 256, 0, most_cluster}, {1, 16, 256, 0, 1}}; }},

    // Half the elements make twice the threads, which some hundreds of rows need to fill the card.
    {[](const Case& c) { return c.batch == Batch::some; },
     [](const Case& c) { return Choices{{persistent, 16, 256, 1, c.longest > short_row ? 2 : 1}}; }},

    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{1, c.elements, 512, 0, 1}}; }},

    // With no factors to keep and little to compute, a block for each row keeps memory busiest: 0.99 of a copy.
    {[](const Case& c) { return c.team == TeamKind::block && c.width == 1 && !c.recipe.has_factors(); },
     [](const Case& c) { return Choices{block_for_each_row(c), walking_block(c)}; }},

    // The next row arrives while this one is rotated: 0.90 to 0.93 of a copy at width 128.
    {[](const Case& c) { return c.team == TeamKind::block; },
     [](const Case& c) { return Choices{walking_block(c), block_for_each_row(c)}; }},

    // Factors are as many bytes as a row, or more, so they are read once for several rows: 0.97 of a copy.
    {[](const Case& c) { return c.recipe.has_factors(); },
     [](const Case& c) { return Choices{walking_lanes(c), lanes_for_each_span(c)}; }},

    // Small blocks that come and go hide each other's latency: 0.98 of a copy.
    {[](const Case&) { return true; },
     [](const Case& c) { return Choices{lanes_for_each_span(c), walking_lanes(c)}; }},
};

// A block waits at two barriers while it mixes, so it counts on other blocks to keep its SM busy.
constexpr Rule mixing_rules[] = {
    {[](const Case& c) { return c.team == TeamKind::looped || !c.aligned; },
     [](const Case& c) { return Choices{{1, c.ample_elements(), 256, 0, 1}}; }},

    // Latency is all that counts. 8 elements gain nothing over 16, since mixing has work for only P threads.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) { return Choices{on_demand(c, 16), on_demand(c, 8)}; }},

    // Two inputs ahead would leave shared memory for one block: silu at width 14336 falls from 0.58 of a copy to 0.49.
    // Factors, f32 input, a large matrix and a row's maximum each leave no registers for walking, and some hundreds of
    // rows are too few for it.
    {[](const Case& c) {
       const Recipe& r = c.recipe;
       return r.source != SourceKind::plain || r.has_factors() || r.in.bytes() > 2 || r.order > 28 ||
              r.quantizes_by_row() || c.batch == Batch::some; },
     [](const Case& c) { return Choices{on_demand(c, c.ample_elements()), one_row_ahead(c, c.ample_elements())}; }},

    // A row ahead gains 0.03 to 0.10 of a copy. An SM has room for only one or two of the wider teams, and those stay.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const int trips = c.width > short_row ? persistent : 4;
       return Choices{{trips, c.ample_elements(), 128, 1, 1}, on_demand(c, c.ample_elements())}; }},
};

// A norm and a gate read two tensors, so a thread has twice the bytes on their way for the same elements.
constexpr Rule fused_rules[] = {
    // An unaligned row has an address for each element, and 512 threads would not have the registers for them.
    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{1, c.ample_elements(), c.aligned ? 512 : 256, 0, 1}}; }},

    // Only aligned rows can be fetched ahead.
    {[](const Case& c) { return !c.aligned; },
     [](const Case& c) {
       const int ample = c.ample_elements();
       return Choices{on_demand(c, c.windowed ? elements_to_fill_wave(c, ample) : ample)}; }},

    // The fewer the rows, the thinner they are spread. silu with fp8 per 128 reaches 1.04 of a copy, and 1.03 rotated.
    {[](const Case& c) { return c.team == TeamKind::lanes && c.recipe.source == SourceKind::gated; },
     [](const Case& c) {
       const bool ample = c.batch == Batch::many && c.width > 1;
       return Choices{on_demand(c, c.batch == Batch::few ? 8 : ample ? c.ample_elements() : 16)}; }},

    // silu on 16 x 14336 takes 1.9 us on clusters, and 2.5 on a block for each row. At 4096 columns, blocks win by 0.1.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) {
       const Wishes spread{1, 8, 128, 0, most_cluster};
       return c.longest > very_short_row ? Choices{spread, on_demand(c, 16)} : Choices{on_demand(c, 16), spread}; }},

    // A norm has little to compute, and blocks that come and go reach 0.95 to 0.97 of a copy. Rows ahead cost it 1%.
    {[](const Case& c) { return c.recipe.source == SourceKind::norm; },
     [](const Case& c) { return Choices{on_demand(c, c.ample_elements())}; }},

    // Several blocks fit on an SM, and one loads while another computes: 0.97 to 1.01 of a copy.
    {[](const Case& c) { return c.longest <= short_row && (c.width == 1 || c.batch == Batch::some); },
     [](const Case& c) { return Choices{on_demand(c, 16), one_row_ahead(c, 16)}; }},

    // The largest block has 64 registers a thread. Those hold 32 elements and the addresses of a row ahead only on Hopper,
    // and only without factors.
    {[](const Case& c) { return c.longest > 2 * short_row && (!c.on_hopper || c.recipe.has_factors()); },
     [](const Case& c) { return Choices{on_demand(c, c.ample_elements())}; }},

    // Half a row for each block evens out the SMs.
    {[](const Case& c) { return c.batch == Batch::some; },
     [](const Case& c) { return Choices{{persistent, 16, 128, 1, 2}, on_demand(c, 16)}; }},

    // A block that is alone on its SM has to overlap loading and computing by itself: 0.98 to 1.00 of a copy, from 0.84.
    // With a rotation, 16 elements leave 11008 columns at 0.88, where 32 let two blocks share an SM and reach 0.96.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const bool has_registers = c.on_hopper && c.width <= 128;
       const int elements = has_registers && c.width > 1 && c.longest > short_row ? c.ample_elements() : 16;
       return Choices{one_row_ahead(c, elements), on_demand(c, elements)}; }},
};
// clang-format on

}  // namespace

std::vector<Config> candidates(const RowVariant& variant, const Target& target) {
  // On the CPU, block_n is the elements in a task.
  if (!target.is_gpu()) return {{.block_n = 32768}, {.block_n = 8192}};
  const Case known(variant, target);
  std::span<const Rule> rules = fused_rules;
  if (variant.recipe.source == SourceKind::plain) rules = plain_rules;
  if (variant.recipe.mixes()) rules = mixing_rules;
  const Rule& rule = *std::ranges::find_if(rules, [&](const Rule& one) { return one.applies(known); });
  std::vector<Config> configs;
  for (const Wishes& wishes : rule.choose(known)) configs.push_back(wishes.config(target));
  return configs;
}

}  // namespace rtk::rows

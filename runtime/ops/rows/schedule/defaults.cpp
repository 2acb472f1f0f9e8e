// The first rule whose condition holds gives the default. The figures are from an H200, with bf16 input.
#include "ops/rows/schedule/defaults.h"

#include <algorithm>
#include <span>

#include "ops/rows/schedule/fit.h"

namespace rtk::rows {
namespace {

/// As many rows as there are: each resident team stays, and takes its share of them.
constexpr int persistent = 1024;

/// What the rules look at.
struct Case : RowKind {
  bool on_hopper;
  int warp;
  int width;
  int elements;   // The usual number, or twice that where it saves a wide transform a trip through shared memory.
  TeamKind team;  // With that many.
  int cluster;    // The least that lets each block keep its factors.

  Case(const RowKind& kind, const Target& target)
      : RowKind(kind),
        on_hopper(target.arch == "sm_90a"),
        warp(target.wave_size),
        width(cost.width()),
        elements(width > 8192 || width == most_elements * warp ? most_elements : usual_elements),
        team(fit(kind, {.elements = elements, .cluster = most_cluster}, target).team.kind),
        cluster(may_share_rows(cost, target) ? std::max(longest / most_columns_with_factors, 1) : 1) {}

  bool is_very_short() const { return (n != 0 ? n : longest) <= very_short_row; }

  /// Whether 16 elements a thread leave fewer lanes of the last warp idle than the usual ones.
  bool is_better_halved() const { return n != 0 && is_very_short() && (n - 1) % (warp * usual_elements) < warp * 16; }
};

using Choices = std::vector<RowConfig>;

/// The eight lanes that hold a short unaligned row have no more elements than the row fills.
int elements_to_fill_line(const Case& c, int otherwise) {
  return c.longest != 0 ? std::min(c.longest / lanes_in_line, otherwise) : otherwise;
}

/// A team for each row, which loads it when it starts. Blocks form a cluster only where one cannot hold the row.
RowConfig on_demand(const Case& c, int elements) {
  return {.elements = elements, .cluster = c.longest > c.elements_without_spills() * max_block_threads ? 2 : 1};
}

RowConfig one_row_ahead(const Case& c, int elements, int steps = persistent) {
  return {.most_steps = steps, .elements = elements, .rows_ahead = 1, .cluster = on_demand(c, elements).cluster};
}

/// A row on as many SMs as it can have.
constexpr RowConfig spread_out{.elements = 8, .cluster = most_cluster};

/// A block that stays reads its factors once. With none to read, short walks let the GPU even out its SMs.
RowConfig walking_block(const Case& c) {
  const bool stays = c.cost.quantizes || c.cost.has_factors();
  // With two rows ahead, memory serves the SMs unevenly, and a quantiser cannot catch up. Beyond width 8192, they would
  // leave shared memory for only one block on an SM.
  const bool two_ahead = c.cost.has_factors() && (!c.cost.quantizes || c.cluster > 1) && c.width <= 8192;
  return {.most_steps = stays ? persistent : std::clamp(c.width / 4096, 1, 8),
          .elements = c.elements,
          .rows_ahead = two_ahead ? 2 : 1,
          .cluster = c.cluster};
}

struct Rule {
  bool (*applies)(const Case&);
  Choices (*choose)(const Case&);
};

// No stage before the rotation, and rows that are cut into spans.
constexpr Rule span_rules[] = {
    // Up to width 4096, blocks that come and go hide each other's barriers: 0.95 to 0.96 of a copy. One warp could hold
    // 2048 columns, but its 64 elements a lane would leave room for few others, and reach 0.80.
    {[](const Case& c) { return c.width >= most_elements * c.warp && c.width <= 4096 && !c.cost.quantizes; },
     [](const Case& c) {
       const int elements = c.batch == Batch::many ? usual_elements : 16;
       const RowConfig block = on_demand(c, elements), walk = one_row_ahead(c, elements);
       return c.cost.has_factors() ? Choices{walk, block} : Choices{block, walk};
     }},

    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{.elements = c.elements, .threads = 512}}; }},

    // The next row arrives while this one is rotated.
    {[](const Case& c) { return c.team == TeamKind::block; },
     [](const Case& c) {
       const RowConfig block = on_demand(c, c.elements);
       return c.batch == Batch::few ? Choices{block, walking_block(c)} : Choices{walking_block(c), block};
     }},

    // Latency is all that counts: 16 x 7168 takes 2.05 us, and 2.5 at 32 elements.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) {
       return Choices{{.elements = 8, .threads = c.cost.codes_in_byte == 2 ? 128 : 256}, on_demand(c, 16)};
     }},

    // Half the elements make twice the threads, which some hundreds of rows need to fill the GPU.
    {[](const Case& c) { return c.batch == Batch::some && c.width <= 128; },
     [](const Case& c) { return Choices{on_demand(c, 16), on_demand(c, 8)}; }},

    // Factors are as many bytes as a row, or more, so they are read once for several rows: 0.97 of a copy.
    {[](const Case& c) { return c.cost.has_factors(); },
     [](const Case& c) {
       const bool is_heavy = (c.cost.quantizes && c.batch == Batch::many) || c.width > 16 * c.warp;
       return Choices{
           is_heavy ? RowConfig{.most_steps = 8, .elements = c.elements, .rows_ahead = 2} : one_row_ahead(c, 16, 4),
           on_demand(c, c.elements)};
     }},

    {[](const Case& c) { return c.batch == Batch::some; },
     [](const Case& c) { return Choices{on_demand(c, c.elements), on_demand(c, 16)}; }},

    // Rounding to 4 bits, or rotating before a quantiser, takes long enough to be worth overlapping with the next load:
    // 0.98 of a copy in place of 0.93 to 0.96. With 2048 rows, the last few walks would leave the GPU idle for longer.
    {[](const Case& c) { return c.cost.has_much_to_compute(); },
     [](const Case& c) {
       const bool is_heaviest = c.width > (c.cost.codes_in_byte == 2 ? 1 : 128);
       const RowConfig walk = one_row_ahead(c, c.elements, is_heaviest ? 4 : 2), span = on_demand(c, c.elements);
       return c.very_many || c.width > 128 ? Choices{walk, span} : Choices{span, walk};
     }},

    // Small blocks that come and go hide each other's latency: 0.99 to 1.02 of a copy. Only a sized kernel has so
    // little index arithmetic that it can do it for every 16 elements.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const int elements = c.n != 0 && c.width <= 128 ? 16 : c.elements;
       return Choices{on_demand(c, elements), one_row_ahead(c, c.elements, 2)};
     }},
};

// No stage before the rotation, and one scale for a row.
constexpr Rule row_rules[] = {
    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{.elements = c.elements, .threads = 512}}; }},

    // A warp or less holds the row.
    {[](const Case& c) { return c.team == TeamKind::lanes; },
     [](const Case& c) {
       const RowConfig walk = one_row_ahead(c, c.elements, c.cost.has_factors() ? 8 : 4),
                       row = on_demand(c, c.elements);
       return c.cost.has_factors() || c.width > 128 ? Choices{walk, row} : Choices{row, walk};
     }},

    // Latency is all that counts. A cluster's barrier takes 0.2 us, which only a long row or its factors make up for.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) {
       const bool spreads = c.longest > short_row || c.cost.has_factors();
       return spreads ? Choices{spread_out, on_demand(c, 16)} : Choices{on_demand(c, 16), spread_out};
     }},

    // Half the elements make twice the threads, which some hundreds of rows need to fill the GPU.
    {[](const Case& c) { return c.batch == Batch::some; },
     [](const Case& c) {
       const int cluster = c.longest > short_row && (c.width > 1 || c.cost.has_factors()) ? 2 : 1;
       const RowConfig row{.elements = 16, .cluster = cluster},
           walk{.most_steps = persistent, .elements = 16, .rows_ahead = 1, .cluster = cluster};
       return c.cost.has_factors() ? Choices{walk, row} : Choices{row, walk};
     }},

    // With no factors to keep and little to compute, a block for each row keeps memory busiest: 0.99 to 1.02 of a copy.
    // A cluster's blocks wait for each other, and need a row ahead to reach the same. That would also take tens of
    // thousands of the shortest rows from 0.70 to 0.94, but it slows a few thousand of them.
    {[](const Case& c) { return c.width == 1 && !c.cost.has_factors(); },
     [](const Case& c) {
       const RowConfig row{.elements = c.elements, .cluster = c.cluster},
           walk{.most_steps = 4, .elements = c.elements, .rows_ahead = 1, .cluster = c.cluster};
       return c.cluster > 1 ? Choices{walk, row} : Choices{row, walk};
     }},

    // A long row's factors leave an SM room for only one block, which needs more bytes on their way: as two blocks of
    // half the threads where those fit, or as a second row ahead. That reaches 0.94 to 0.97 of a copy, from 0.80 to
    // 0.91.
    {[](const Case& c) {
       return c.cost.has_factors() && c.n > short_row && c.cluster == 1 && c.width <= 128 && c.cost.input_bytes == 2 &&
              c.on_hopper;
     },
     [](const Case& c) {
       const RowConfig deeper{.most_steps = persistent, .elements = usual_elements, .rows_ahead = 2};
       return Choices{c.n <= 12288 ? one_row_ahead(c, most_elements) : deeper, walking_block(c)};
     }},

    // The next row arrives while this one is rotated: 0.93 to 0.97 of a copy at width 128.
    {[](const Case&) { return true; },
     [](const Case& c) { return Choices{walking_block(c), {.elements = c.elements, .cluster = c.cluster}}; }},
};

// Only aligned rows can be fetched ahead. A window's shifts cost the same for any number of elements, so a lane takes
// 32 wherever it has the registers. A quantising norm of a long f32 row would spill with twice the threads.
constexpr Rule unaligned_rules[] = {
    // Each element has an address, and 512 threads would not have the registers for them.
    {[](const Case& c) { return !c.windowed || c.team == TeamKind::looped; },
     [](const Case& c) {
       const bool is_fused = c.cost.is_fused();
       const int elements = c.elements_without_spills();
       return Choices{is_fused && c.team != TeamKind::looped ? on_demand(c, elements)
                                                             : RowConfig{.elements = elements, .threads = 256}};
     }},

    // One block with so long a row and its residual would have an SM to itself. Halves gain up to 0.18 of a copy.
    {[](const Case& c) {
       return c.cost.sums_two_inputs() && c.cost.input_bytes == 2 && c.longest == 2 * short_row && c.on_hopper;
     },
     [](const Case&) { return Choices{{.elements = usual_elements, .cluster = 2}}; }},

    // A longer row has a cluster on Hopper, whose blocks have the registers again unless there is a residual.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const Cost& r = c.cost;
       const bool is_crowded = c.longest > short_row && r.sums > 0 && r.quantizes;
       const bool has_registers =
           r.input_bytes == 2 ? c.longest <= 2 * short_row || (c.on_hopper && !r.sums_two_inputs()) : is_crowded;
       return Choices{
           on_demand(c, elements_to_fill_line(c, has_registers ? usual_elements : c.elements_without_spills()))};
     }},
};

// A block waits at two barriers while it mixes, so it counts on other blocks to keep its SM busy.
constexpr Rule mixing_rules[] = {
    // With 64 lanes a warp, more than 512 threads have 128 registers each, which so wide a row's mixing overflows.
    {[](const Case& c) { return c.warp == 64 && c.width > 512 * usual_elements; },
     [](const Case& c) { return Choices{on_demand(c, most_elements)}; }},

    {[](const Case& c) { return c.team == TeamKind::looped || !c.aligned; },
     [](const Case& c) {
       return Choices{{.elements = c.team == TeamKind::lanes ? 16 : c.elements_without_spills(), .threads = 256}};
     }},

    // Latency is all that counts. 8 elements gain nothing over 16, since mixing has work for only P threads.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) { return Choices{on_demand(c, 16), on_demand(c, 8)}; }},

    // Two inputs ahead would leave shared memory for one block: silu at width 14336 falls from 0.58 of a copy to 0.49.
    // Factors and a large matrix leave no registers for walking, and a block has none with f32 input or a row's
    // maximum.
    // Some hundreds of rows are too few for it.
    {[](const Case& c) {
       const Cost& r = c.cost;
       return r.is_fused() || r.has_factors() || r.order > 28 ||
              ((r.input_bytes > 2 || r.quantizes_by_row()) && c.team != TeamKind::lanes) || c.batch == Batch::some;
     },
     [](const Case& c) {
       return Choices{on_demand(c, c.elements_without_spills()), one_row_ahead(c, c.elements_without_spills())};
     }},

    // A row ahead gains 0.03 to 0.10 of a copy, or more with f32. An SM has room for only one or two of the wider
    // teams, and those stay.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const int steps = c.width > short_row ? persistent : c.team == TeamKind::lanes ? 2 : 4;
       return Choices{{.most_steps = steps, .elements = c.elements_without_spills(), .rows_ahead = 1},
                      on_demand(c, c.elements_without_spills())};
     }},
};

// A stage that sums the row, such as a norm, has little to compute and mostly reads a residual too, so a thread has
// many bytes on their way.
constexpr Rule summing_rules[] = {
    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{.elements = c.elements_without_spills(), .threads = 512}}; }},

    // Up to 4096 columns, a cluster's barrier costs more than its SMs save, unless they have a tile's padding to clear.
    {[](const Case& c) { return c.batch == Batch::few; },
     [](const Case& c) {
       const bool spreads = c.longest > very_short_row || c.cost.scale_layout == rt::device::ScaleLayout::swizzled;
       return spreads ? Choices{spread_out, on_demand(c, 16)} : Choices{on_demand(c, 16), spread_out};
     }},

    // With no residual, the one or two long rows that an SM holds are too few bytes: 0.83 of a copy, and so 0.96.
    {[](const Case& c) {
       const Cost& r = c.cost;
       return !r.sums_two_inputs() && c.batch == Batch::many && c.longest > (r.quantizes ? 2 : 1) * short_row &&
              c.longest <= 4 * short_row && c.on_hopper && !r.has_factors();
     },
     [](const Case& c) {
       const int elements = c.elements_without_spills();
       return Choices{
           {.most_steps = c.cost.quantizes ? persistent : 4, .elements = elements, .rows_ahead = 1, .cluster = 2},
           on_demand(c, elements)};
     }},

    // Up to a thousand rows that a warp could hold are too few to fill the GPU in that way. Four warps gain 10 to 20%.
    {[](const Case& c) { return c.batch == Batch::some && c.team == TeamKind::lanes; },
     [](const Case& c) { return Choices{on_demand(c, 8), on_demand(c, 16)}; }},

    // A light norm computes for as long as it loads, so it does both at once. That gains 0.05 to 0.14 of a copy, but
    // nothing with 4-bit codes.
    {[](const Case& c) {
       const Cost& r = c.cost;
       return c.is_light_norm() && c.longest <= short_row && (r.quantizes || r.has_factors()) && r.codes_in_byte == 1 &&
              c.on_hopper && (!r.has_factors() || (c.n != 0 && c.width <= 128 && r.weight_bytes <= 2));
     },
     [](const Case& c) {
       const bool has_groups = c.cost.group > 1, is_warp = c.team == TeamKind::lanes;
       const bool halves = has_groups ? (is_warp ? c.longest > 512 : c.is_better_halved())
                                      : c.is_better_halved() && c.n < 2048 && !is_warp;
       return Choices{one_row_ahead(c, halves ? 16 : usual_elements, halves != is_warp ? 4 : persistent),
                      on_demand(c, usual_elements)};
     }},

    // With f32 rows, a row ahead gains up to 0.16 of a copy, in any format. Only a sized kernel has the registers.
    {[](const Case& c) {
       const Cost& r = c.cost;
       return r.input_bytes == 4 && !r.sums_two_inputs() && r.early_stores == 0 && r.quantizes &&
              c.batch == Batch::many && c.team == TeamKind::block && c.n != 0 && c.n <= short_row && c.on_hopper &&
              !r.has_factors();
     },
     [](const Case& c) { return Choices{one_row_ahead(c, 16, 4), on_demand(c, 16)}; }},

    // Each block has an SM to itself, so it takes all the threads that it can.
    {[](const Case& c) { return c.batch == Batch::several; },
     [](const Case& c) { return Choices{on_demand(c, c.is_very_short() ? 8 : 16), on_demand(c, 16)}; }},

    // Some hundreds of long rows have to be resident all at once. Any others gain more by twice the threads.
    {[](const Case& c) { return c.batch == Batch::some && c.longest <= short_row; },
     [](const Case& c) {
       const bool halves = c.cost.sums > 1 || c.cost.has_factors() || (c.n != 0 && c.n < very_short_row);
       return Choices{on_demand(c, halves ? 16 : c.elements_without_spills()), one_row_ahead(c, 16, 4)};
     }},

    // A few thousand rows come to only a few rounds of blocks, of which the last would leave the GPU half idle. Blocks
    // that stay gain 5 to 10% there. With two sums and factors too, they gain at any count.
    {[](const Case& c) {
       const Cost& r = c.cost;
       const bool gains =
           c.very_many ? r.sums > 1 && r.has_factors() : r.sums > 1 || (c.n != 0 && c.n < very_short_row);
       return gains && r.sums_two_inputs() && r.input_bytes == 2 && !r.takes_one_row && c.team == TeamKind::block &&
              c.longest <= short_row && c.on_hopper;
     },
     [](const Case& c) { return Choices{one_row_ahead(c, 16, c.cost.sums > 1 ? persistent : 4), on_demand(c, 16)}; }},

    // Blocks that come and go reach 0.94 to 0.98 of a copy, and rows ahead cost them 1%. With groups, a rotation or a
    // second sum, half the elements gain 2%. Where they leave fewer lanes idle in a short row, they gain up to 0.17.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const Cost& r = c.cost;
       const bool is_busy = r.sums_two_inputs() && ((r.group > 1 && r.codes_in_byte == 1) || c.width > 1 || r.sums > 1);
       const bool is_short = c.n > 512 && c.n <= 1536 && r.input_bytes == 2 && c.width == 1 && c.on_hopper;
       const bool halves = (is_busy && c.longest > 512 && c.longest <= short_row) || is_short;
       return Choices{on_demand(c, halves ? 16 : c.elements_without_spills())};
     }},
};

// Stages with no sum. A gate reads two tensors and has an exponential for each element, so it wants many threads.
constexpr Rule elementwise_rules[] = {
    {[](const Case& c) { return c.team == TeamKind::looped; },
     [](const Case& c) { return Choices{{.elements = c.elements_without_spills(), .threads = 512}}; }},

    // A sized kernel has so little index arithmetic that it can do it for every 16 elements of a rotation. Its small
    // blocks drain the GPU faster: H128 with fp8 per 128 reaches 0.94 of a copy on 2048 columns, and 1.02 on 14336.
    {[](const Case& c) { return c.team == TeamKind::lanes && c.very_many && c.width > 1; },
     [](const Case& c) {
       const bool halves = c.n != 0 && c.width <= 128 && c.cost.codes_in_byte == 1;
       const RowConfig walk = halves ? RowConfig{.most_steps = 2, .elements = 16, .threads = 64, .rows_ahead = 1}
                                     : one_row_ahead(c, c.elements_without_spills(), 2);
       return Choices{walk, on_demand(c, 16)};
     }},

    // A short row with one scale does best on a block: silu on 4096 x 768 reaches 0.97 of a copy, and 0.84 on a warp.
    {[](const Case& c) { return c.team == TeamKind::lanes && c.cost.needs_whole_row() && c.longest > 512; },
     [](const Case& c) {
       return Choices{on_demand(c, c.cost.inputs > 1 || c.batch != Batch::many ? 8 : 16), on_demand(c, 16)};
     }},

    // An erf takes so long that the least index arithmetic wins: 0.90 of a copy in place of 0.83. Thousands of rows
    // gain 0.03 more if the next one loads meanwhile.
    {[](const Case& c) {
       return c.team == TeamKind::lanes && c.batch == Batch::many && c.cost.inputs == 1 && c.width == 1 &&
              c.cost.instructions > activation_instructions;
     },
     [](const Case& c) {
       const RowConfig span = on_demand(c, c.elements_without_spills()), walk = one_row_ahead(c, span.elements, 2);
       return c.very_many ? Choices{walk, span} : Choices{span, walk};
     }},

    // The fewer the rows, and the less there is to compute, the thinner they are spread: 1.01 to 1.03 of a copy.
    {[](const Case& c) { return c.team == TeamKind::lanes; },
     [](const Case& c) {
       const Cost& r = c.cost;
       const bool is_light = c.width == 1 && !r.quantizes && r.instructions <= activation_instructions;
       const int elements = c.batch != Batch::many || (is_light && c.n != 0) ? 8 : 16;
       // Under dependent launch, blocks of 2 KB end faster than the GPU starts new ones, which costs 20%.
       const bool is_tiny = c.batch == Batch::many && 128 * elements * r.inputs * r.input_bytes <= 2048;
       return Choices{{.elements = elements, .threads = is_tiny ? 256 : 128}};
     }},

    // silu on 16 x 14336 takes 1.9 us on clusters, and 2.5 on a block for each row.
    {[](const Case& c) { return c.batch == Batch::few && c.longest > very_short_row; },
     [](const Case& c) { return Choices{spread_out, on_demand(c, 16)}; }},

    // Several blocks fit on an SM, and one loads while another computes: 1.01 to 1.03 of a copy, or 0.94 to 0.99
    // rotated.
    {[](const Case& c) { return c.longest <= short_row; },
     [](const Case& c) {
       const bool has_few_bytes = c.width > 1 || c.cost.inputs == 1;
       return Choices{on_demand(c, has_few_bytes && c.batch == Batch::many ? 16 : 8), one_row_ahead(c, 16)};
     }},

    // Up to 16384 columns, that still gives 1.03 without a rotation. With few rows, half of one evens out the SMs.
    {[](const Case& c) { return c.longest <= 2 * short_row && (c.width == 1 || c.batch == Batch::some); },
     [](const Case& c) {
       return Choices{{.elements = 16, .cluster = c.batch == Batch::some ? 2 : 1}, one_row_ahead(c, 16)};
     }},

    // The largest block has 64 registers a thread. Those hold 32 elements and the addresses of a row ahead only on
    // Hopper, and with factors only if the row's length is known.
    {[](const Case& c) { return c.longest > 2 * short_row && (!c.on_hopper || (c.cost.has_factors() && c.n == 0)); },
     [](const Case& c) { return Choices{on_demand(c, c.elements_without_spills())}; }},

    {[](const Case& c) { return c.batch == Batch::some; },
     [](const Case& c) {
       return Choices{{.most_steps = persistent, .elements = 16, .rows_ahead = 1, .cluster = 2}, on_demand(c, 16)};
     }},

    // A block that is alone on its SM has to overlap loading and computing by itself: 0.98 to 1.00 of a copy, from
    // 0.84. 16 elements leave 11008 rotated columns with too few warps, at 0.88. With 32, two blocks share an SM and
    // reach 0.96.
    {[](const Case&) { return true; },
     [](const Case& c) {
       const bool has_registers = c.on_hopper && c.width <= 128;
       const bool fills_sm = c.n > 768 * 16;
       const int elements = has_registers && c.width > 1 && !fills_sm ? c.elements_without_spills() : 16;
       return Choices{one_row_ahead(c, elements), on_demand(c, elements)};
     }},
};

// Aligned rows with indices. A team waits for an index and then for what it names, so these want many teams, each with
// little to hold. Where none of these applies, the rules above do.
constexpr Rule indexed_rules[] = {
    {[](const Case& c) { return c.cost.is_counted && c.team == TeamKind::lanes; },
     [](const Case&) { return Choices{{.elements = 16}, {.elements = 8, .threads = 256}}; }},

    // The more elements a thread has, the fewer blocks count a router's choices. But 16 are bytes enough, and a block
    // of a whole row should have work for all its threads.
    {[](const Case& c) { return c.cost.is_routed && c.team != TeamKind::looped; },
     [](const Case& c) {
       const bool is_thin = c.batch == Batch::few || (c.cost.needs_whole_row() && c.n != 0 && c.n <= 2048);
       return Choices{on_demand(c, is_thin ? 8 : 16)};
     }},

    // Each of a thread's Vectors stands for several loads, so few rows take one each. Many reach a copy's speed with
    // two.
    {[](const Case& c) { return c.cost.terms > 2 && c.team != TeamKind::looped; },
     [](const Case& c) {
       if (c.batch == Batch::few && (c.n > 2048 || c.longest > very_short_row))
         return Choices{spread_out, on_demand(c, 8)};
       // With one scale for the row it has 80 registers, so an SM holds only one block of more than 384 threads.
       if (c.batch == Batch::some && c.cost.quantizes_by_row() && c.n > 384 * 16)
         return Choices{{.elements = 16, .cluster = 2}, on_demand(c, 16)};
       const bool is_thin = c.batch == Batch::few || c.batch == Batch::several;
       return Choices{on_demand(c, is_thin ? 8 : 16), on_demand(c, is_thin ? 16 : 8)};
     }},

    // Few heads take eight lanes or more. Many are bound by instructions, so a lane takes more of each. A plain head of
    // 128 is the exception: a launch has the registers of its largest branch, and loses 5% by them.
    {[](const Case& c) { return c.team == TeamKind::lanes && c.longest != 0; },
     [](const Case& c) {
       const int for_latency = c.longest <= 64 ? 8 : c.longest <= 512 ? 16 : 32;
       const bool is_heavy = c.longest > 128 || (c.longest > 64 && c.width > 1);
       return Choices{on_demand(c, c.batch == Batch::few ? for_latency
                                   : is_heavy            ? usual_elements
                                                         : 16),
                      on_demand(c, 8)};
     }},
};

std::span<const Rule> rules_for(const RowKind& kind) {
  const Cost& cost = kind.cost;
  if (cost.mixes()) return mixing_rules;
  if (!kind.aligned) return unaligned_rules;
  if (cost.sums > 0) return summing_rules;
  if (cost.is_fused()) return elementwise_rules;
  if (cost.needs_whole_row()) return row_rules;
  return span_rules;
}

}  // namespace

std::vector<Config> candidates(const RowKind& kind, const Target& target) {
  // On the CPU, block_n is the elements in a task.
  if (!target.is_gpu()) return {{.block_n = 32768}, {.block_n = 8192}};
  const Case known(kind, target);
  const auto applies = [&](const Rule& one) { return one.applies(known); };
  const bool is_indexed =
      kind.cost.takes_one_row && kind.aligned && !kind.cost.mixes() && std::ranges::any_of(indexed_rules, applies);
  const Rule& rule = *std::ranges::find_if(is_indexed ? indexed_rules : rules_for(kind), applies);
  std::vector<Config> configs;
  for (const RowConfig& asked : rule.choose(known)) configs.push_back(asked.config(target));
  return configs;
}

}  // namespace rtk::rows

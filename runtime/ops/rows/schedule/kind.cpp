#include "ops/rows/schedule/kind.h"

#include <algorithm>

#include "core/op.h"

namespace rtk::rows {
namespace {

constexpr int few_rows = 32;
constexpr int several_rows = 128;
constexpr int some_long_rows = 256;
constexpr int some_rows_of_spans = 512;
constexpr int some_rows_of_nibbles = 768;
constexpr int some_short_rows = 1024;
constexpr int very_many_rows = 4096;

/// Eight lanes take a head, so a GPU has room for all of so many at once, and only latency counts.
constexpr int few_heads = 8192;

constexpr int most_columns_in_warp = 32 * usual_elements;
constexpr int most_columns_in_block = max_block_threads * usual_elements;

using Bounds = std::initializer_list<int>;
constexpr Bounds head_bounds{64, 128};
constexpr Bounds warp_bounds{64, 128, 256, 512, most_columns_in_warp};
constexpr Bounds window_bounds{128, 256, 512, most_columns_in_warp};
constexpr Bounds cluster_bounds{2 * most_columns_with_factors, 4 * most_columns_with_factors,
                                most_cluster * most_columns_with_factors};

constexpr Bounds block_bounds{short_row, 2 * short_row, most_columns_in_block};
constexpr Bounds fused_cluster_bounds{2 * most_columns_in_block, 4 * most_columns_in_block};

/// The least of `bounds` that holds n, or 0.
int bucket(i64 n, Bounds bounds) {
  const auto* const bound = std::ranges::lower_bound(bounds, n);
  return bound != bounds.end() ? *bound : 0;
}

Batch batch_of(i64 m, i64 n, int some_if_short = some_short_rows) {
  if (m <= few_rows) return Batch::few;
  return m <= (n <= short_row ? some_if_short : some_long_rows) ? Batch::some : Batch::many;
}

/// A team holds the whole row, so the row's length decides whether that is some lanes, a block or a cluster.
void classify_whole_rows(RowKind& kind, i64 m, i64 n, const Target& target) {
  const bool may_cluster = kind.aligned && may_share_rows(kind.cost, target);
  if (n <= most_columns_in_warp) {
    kind.longest = bucket(n, kind.aligned ? warp_bounds : kind.windowed ? window_bounds : Bounds{most_columns_in_warp});
    const bool could_fill_block = kind.cost.is_fused() && kind.aligned && kind.longest == most_columns_in_warp;
    if (could_fill_block && m <= some_short_rows) kind.batch = Batch::some;
  } else if (kind.cost.is_fused()) {
    if (kind.aligned && n <= most_columns_in_block) kind.batch = batch_of(m, n);
    const bool is_short_norm = kind.cost.sums > 0 && n <= short_row && !kind.cost.mixes();
    if (kind.batch == Batch::some && is_short_norm && m <= several_rows) kind.batch = Batch::several;
    kind.very_many = is_short_norm && kind.aligned && m > very_many_rows && !kind.has_heads;
    kind.longest = kind.batch == Batch::few && n <= very_short_row ? very_short_row : bucket(n, block_bounds);
    if (kind.longest == 0 && may_cluster) kind.longest = bucket(n, fused_cluster_bounds);
  } else if (n <= most_columns_with_factors) {
    if (kind.aligned) kind.batch = batch_of(m, n);
    kind.longest = kind.batch != Batch::many && n <= short_row ? short_row : most_columns_with_factors;
  } else if (may_cluster) {
    kind.longest = bucket(n, cluster_bounds);
    if (m <= few_rows && n <= 2 * most_columns_with_factors) kind.batch = Batch::few;
  } else {
    kind.longest = bucket(n, {most_columns_in_block});
  }
}

/// A row is cut into spans, so its length matters only if it is shorter than a span would be.
void classify_spans(RowKind& kind, i64 m, i64 n) {
  const bool may_be_short = kind.cost.period() <= std::max(head_bounds);
  if (kind.aligned && may_be_short) kind.longest = bucket(n, head_bounds);
  if (kind.windowed && may_be_short) kind.longest = bucket(n, {128, 256, 512});
  if (!kind.aligned || kind.longest != 0) return;
  const Cost& cost = kind.cost;
  const bool only_rounds = cost.codes_in_byte == 2 && cost.width() == 1;
  kind.batch = batch_of(m, n,
                        cost.has_factors() ? some_short_rows
                        : only_rounds      ? some_rows_of_nibbles
                                           : some_rows_of_spans);
  // The one kernel of a slice of heads has to suit few rows too.
  kind.very_many = m > very_many_rows && !kind.has_heads && cost.has_much_to_compute() && !cost.mixes();
}

}  // namespace

RowKind classify(const Cost& cost, const RowSizes& sizes, Layout layout, const Target& target) {
  const auto [tokens, heads, n] = sizes;
  RowKind kind{cost};
  const bool aligned = layout == Layout::dense && (n & (cost.longest_run() - 1)) == 0;
  // The heads of a single token are plain rows.
  const bool has_heads = (tokens > 1 && heads > 1) || cost.is_counted || cost.shares_launch;
  // Heads are short. Long ones that are also unaligned are too rare to be worth kernels in every warm-up.
  if (!target.is_gpu() || n == 0 || (has_heads && !aligned && n > most_columns_in_warp)) return kind;
  kind.aligned = aligned;
  kind.has_heads = has_heads;
  kind.interleaved = aligned && cost.interleaved;
  // Factors would still be read one by one, and then by lanes that are a Vector apart. Heads are too short to gain. A
  // window holds one output, in the inputs' type until the rotation.
  const bool has_gaps = cost.interleaved || (cost.has_gaps && layout == Layout::strided);
  const bool fits_windows = cost.outputs == 1 && !cost.converts_early && !cost.takes_one_row;
  kind.windowed = !aligned && !has_gaps && !has_heads && !cost.has_factors() && !cost.mixes() && fits_windows;
  // A slice of long heads is rare, and has one kernel for every batch, which keeps warm-up short.
  const bool is_slice = has_heads && !cost.takes_one_row && !cost.varies_by_row;
  const i64 m = is_slice || cost.is_counted ? INT64_MAX : tokens * heads;
  if (cost.needs_whole_row()) {
    classify_whole_rows(kind, m, n, target);
  } else {
    classify_spans(kind, m, n);
  }
  const bool are_heads = n <= most_columns_in_warp && (has_heads || cost.takes_one_row) && !cost.is_counted;
  if (are_heads && aligned) kind.batch = tokens * heads <= few_heads ? Batch::few : Batch::many;
  return kind;
}

bool differs_only_in_speed(const RowKind& kernel, const RowKind& call, i64 n) {
  const bool moves_alike =
      kernel.aligned == call.aligned && kernel.interleaved == call.interleaved && kernel.windowed == call.windowed;
  // Among rows that a block holds, the batch also moves the bound on their length.
  const bool block_holds_row =
      call.longest > most_columns_in_warp && n <= kernel.longest && kernel.longest <= most_columns_with_factors;
  return moves_alike && (kernel.has_heads || !call.has_heads) && (kernel.longest == call.longest || block_holds_row);
}

std::vector<i64> row_counts_to_try(i64 other) {
  std::vector<i64> limits{1};
  for (const i64 rows : {few_rows, several_rows, some_long_rows, some_rows_of_spans, some_rows_of_nibbles,
                         some_short_rows, very_many_rows, few_heads})
    limits.push_back(rows / std::max<i64>(other, 1));
  return sizes_across({limits});
}

std::vector<i64> row_lengths_to_try(const Cost& cost, i64 step) {
  std::vector<i64> limits{very_short_row, most_columns_with_factors};
  for (const Bounds bounds : {warp_bounds, block_bounds, cluster_bounds, fused_cluster_bounds})
    limits.insert(limits.end(), bounds.begin(), bounds.end());
  return sizes_across({limits, {cost.longest_run()}, step});
}

}  // namespace rtk::rows

#include "ops/rows/variant.h"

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
void classify_whole_rows(RowVariant& variant, i64 m, i64 n, const Target& target) {
  const bool may_cluster = variant.aligned && may_share_rows(variant.recipe, target);
  if (n <= most_columns_in_warp) {
    variant.longest = bucket(n, variant.aligned    ? warp_bounds
                                : variant.windowed ? window_bounds
                                                   : Bounds{most_columns_in_warp});
  } else if (variant.recipe.source != SourceKind::plain) {
    if (variant.aligned && n <= most_columns_in_block) variant.batch = batch_of(m, n);
    const bool is_short_norm = variant.recipe.source == SourceKind::norm && n <= short_row && !variant.recipe.mixes();
    if (variant.batch == Batch::some && is_short_norm && m <= several_rows) variant.batch = Batch::several;
    variant.longest = variant.batch == Batch::few && n <= very_short_row ? very_short_row : bucket(n, block_bounds);
    if (variant.longest == 0 && may_cluster) variant.longest = bucket(n, fused_cluster_bounds);
  } else if (n <= most_columns_with_factors) {
    if (variant.aligned) variant.batch = batch_of(m, n);
    variant.longest = variant.batch != Batch::many && n <= short_row ? short_row : most_columns_with_factors;
  } else if (may_cluster) {
    variant.longest = bucket(n, cluster_bounds);
    if (m <= few_rows && n <= 2 * most_columns_with_factors) variant.batch = Batch::few;
  } else {
    variant.longest = bucket(n, {most_columns_in_block});
  }
}

/// A row is cut into spans, so its length matters only if it is shorter than a span would be.
void classify_spans(RowVariant& variant, i64 m, i64 n) {
  const bool may_be_short = variant.recipe.period() <= std::max(head_bounds);
  if (variant.aligned && may_be_short) variant.longest = bucket(n, head_bounds);
  if (variant.windowed && may_be_short) variant.longest = bucket(n, {128, 256, 512});
  if (!variant.aligned || variant.longest != 0) return;
  const Recipe& recipe = variant.recipe;
  const bool only_rounds = recipe.quantizer.codes_in_byte() == 2 && recipe.width() == 1;
  variant.batch = batch_of(m, n, only_rounds ? some_rows_of_nibbles : some_rows_of_spans);
  // The one kernel of a slice of heads has to suit few rows too.
  variant.very_many = m > very_many_rows && !variant.has_heads && recipe.has_much_to_compute() && !recipe.mixes();
}

}  // namespace

RowVariant classify(const Preset& preset, const Problem& problem, const Target& target) {
  const Recipe recipe = recipe_of(preset, problem);
  const i64 n = preset.get(problem, Option::n);
  RowVariant variant{recipe};
  const bool aligned = problem.layout.value_or(Layout::dense) == Layout::dense && n % recipe.longest_run() == 0;
  const i64 tokens = preset.get(problem, Option::m);
  const i64 heads = preset.get(problem, Option::heads);
  const bool has_heads = tokens > 1 && heads > 1;  // The heads of a single token are plain rows.
  // Heads are short. Long ones that are also unaligned are too rare to be worth kernels in every warm-up.
  if (!target.is_gpu() || n == 0 || (has_heads && !aligned && n > most_columns_in_warp)) return variant;
  variant.aligned = aligned;
  variant.has_heads = has_heads;
  const bool interleaved = preset.get(problem, Option::interleaved) != 0;
  variant.interleaved = aligned && interleaved;
  // Only gate and up may have gaps between their columns. Factors would still be read one by one, and then by lanes
  // that are a Vector apart. Heads are too short to gain.
  const bool has_gaps = interleaved || (recipe.source == SourceKind::gated && problem.layout == Layout::strided);
  variant.windowed = !aligned && !has_gaps && !has_heads && !recipe.has_factors() && !recipe.mixes();
  // A slice of heads has one kernel for every batch, which keeps warm-up short.
  const i64 m = has_heads ? INT64_MAX : tokens * heads;
  if (recipe.needs_whole_row()) {
    classify_whole_rows(variant, m, n, target);
  } else {
    classify_spans(variant, m, n);
  }
  return variant;
}

std::vector<i64> row_counts_to_try() {
  return sizes_across({.limits = {1, few_rows, several_rows, some_long_rows, some_rows_of_spans, some_rows_of_nibbles,
                                  some_short_rows, very_many_rows}});
}

std::vector<i64> head_counts_to_try(i64 tokens) { return tokens == 1 ? row_counts_to_try() : std::vector<i64>{1, 2}; }

std::vector<i64> row_lengths_to_try(const Recipe& recipe, i64 step) {
  std::vector<i64> limits{very_short_row, most_columns_with_factors};
  for (const Bounds bounds : {warp_bounds, block_bounds, cluster_bounds, fused_cluster_bounds})
    limits.insert(limits.end(), bounds.begin(), bounds.end());
  return sizes_across({limits, {recipe.longest_run()}, step});
}

}  // namespace rtk::rows

// Which of a recipe's kernels a call gets: the classes of sizes and layouts that have a kernel of their own.
#pragma once

#include <array>
#include <vector>

#include "core/target.h"
#include "ops/rows/recipe.h"

namespace rtk::rows {

/// What a thread holds of a row, unless a config or a wide rotation says otherwise.
inline constexpr int usual_elements = 32;

/// Up to 640 threads, a block has the registers to keep a factor beside each element.
inline constexpr int most_columns_with_factors = 640 * usual_elements;

/// Up to this length, some hundreds of rows are too few to fill a GPU with a block for each.
inline constexpr int short_row = 8192;

/// Up to this length, a cluster's barrier costs a few rows more than its SMs save them.
inline constexpr int very_short_row = 4096;

inline constexpr int most_cluster = 8;

/// How many rows a call has. The fewer, the more threads each is spread over.
/// Only a norm tells `several`, which is fewer than a GPU has SMs, from `some`.
enum class Batch : u8 { many, some, several, few };

struct RowVariant {
  Recipe recipe;
  bool aligned = false;      // Every row is whole Vectors, on a Vector's boundary.
  bool interleaved = false;  // Gate and up are the even and odd columns of such rows.
  bool has_heads = true;     // There may be two leading axes. They take some 35 instructions before the first load.
  Batch batch = Batch::many;
  bool windowed = false;  // Rows are not aligned, but may go as Vectors through rows/gpu/window.cuh.
  bool very_many = false;  // There are so many rows that teams may take several each, and still end together.
  std::array<u8, 2> unused{};
  int longest = 0;  // No row is longer. 0 if any may be.
  int n = 0;        // In a sized variant, the length of every row.

  /// The most elements that a thread holds of its own accord. Where a source's inputs take a register for each element,
  /// or an address, 32 would not fit the 64 registers that a thread of the largest block has.
  int elements_without_spills() const {
    const bool is_heavy = !aligned || recipe.in.bytes() == 4 || (recipe.weight.bytes() == 4 && recipe.has_factors());
    return recipe.source != SourceKind::plain && is_heavy ? usual_elements / 2 : usual_elements;
  }

  /// A norm of 16-bit rows that stores only rotated or quantised ones moves so few bytes that its instructions count
  /// for more than its accesses do.
  bool is_light_norm() const {
    return recipe.source == SourceKind::norm && recipe.in.bytes() == 2 && !recipe.has_residual &&
           !recipe.keeps_normed && (recipe.quantizes() || recipe.width() > 1) && batch == Batch::many;
  }
};

/// Whether a cluster's blocks may each take a part of a row. They could not mix one.
inline bool may_share_rows(const Recipe& recipe, const Target& target) {
  return target.has_clusters && recipe.needs_whole_row() && !recipe.mixes();
}

RowVariant classify(const Preset& preset, const Problem& problem, const Target& target);

/// A sized kernel counts its teams in 32 bits, and on a target whose grids are this large it has a block for each.
inline constexpr i64 most_sized_teams = INT32_MAX;

/// Rows of whole Vectors that a team holds in its registers have a sized variant. The rest spend too long on each
/// element for their index arithmetic to matter.
inline bool gains_from_size(const RowVariant& variant) {
  return variant.aligned && (variant.longest != 0 || !variant.recipe.needs_whole_row());
}

/// The values of m, of heads and of n that reach every variant.
std::vector<i64> row_counts_to_try();
std::vector<i64> head_counts_to_try(i64 tokens);
std::vector<i64> row_lengths_to_try(const Recipe& recipe, i64 step);

}  // namespace rtk::rows

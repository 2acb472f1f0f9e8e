// Which of a recipe's kernels a call gets: the classes of sizes and layouts that have a kernel of their own.
#pragma once

#include <vector>

#include "core/target.h"
#include "ops/rows/schedule/cost.h"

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

/// A recipe, and the class of a call's sizes and layout.
struct RowKind {
  Cost cost;
  bool aligned = false;      // Every row is whole Vectors, on a Vector's boundary.
  bool interleaved = false;  // The first two inputs are the even and odd columns of such rows.
  bool has_heads = true;     // There may be two leading axes. They take some 35 instructions before the first load.
  Batch batch = Batch::many;
  bool windowed = false;   // Rows are not aligned, but may go as Vectors through rows/gpu/window.cuh.
  bool very_many = false;  // There are so many rows that it matters little how the last of them are shared out.
  int longest = 0;         // No row is longer. 0 if any may be.
  int n = 0;               // In a sized kind, the length of every row.

  /// The most elements that a thread holds of its own accord. Where the stages take a register for each element, or an
  /// address, 32 would not fit the 64 registers that a thread of the largest block has.
  int elements_without_spills() const {
    const bool holds_much = cost.inputs > 2 || (cost.sums > 0 && cost.instructions > 0) || cost.outputs > 1 ||
                            cost.converts_early || cost.holds_floats;
    const bool is_heavy =
        !aligned || cost.input_bytes == 4 || (cost.weight_bytes >= 4 && cost.has_factors()) || holds_much;
    return cost.is_fused() && is_heavy ? usual_elements / 2 : usual_elements;
  }

  /// A norm of 16-bit rows that stores only rotated or quantised ones moves so few bytes that its instructions count
  /// for more than its accesses do.
  bool is_light_norm() const {
    return cost.sums > 0 && cost.input_bytes == 2 && !cost.sums_two_inputs() && cost.early_stores == 0 &&
           (cost.quantizes || cost.width() > 1) && batch == Batch::many && !cost.takes_one_row;
  }

  /// A row that is scattered is asked for before its slots are known, and waits in its packed form.
  bool reads_early() const { return aligned && cost.copies != 0; }

  /// Whether rope's pairs meet in shared memory.
  bool exchanges_pairs() const { return cost.turns() && (!aligned || cost.pairs_within == 0); }
};

/// Whether a cluster's blocks may each take a part of a row. They could not mix or turn one.
inline bool may_share_rows(const Cost& cost, const Target& target) {
  return target.has_clusters && cost.needs_whole_row() && !cost.mixes() && !cost.turns() && !cost.is_counted &&
         !cost.shares_launch;
}

struct RowSizes {
  i64 tokens;
  i64 heads;
  i64 n;
};

RowKind classify(const Cost& cost, const RowSizes& sizes, Layout layout, const Target& target);

/// Whether a kernel of one kind can take a call of another, with rows of `n`. The batch only ever chooses a schedule.
bool differs_only_in_speed(const RowKind& kernel, const RowKind& call, i64 n);

/// Rows of whole Vectors that a team holds in its registers have a sized kind. The rest spend too long on each
/// element for their index arithmetic to matter.
inline bool gains_from_size(const RowKind& kind) {
  return kind.aligned && (kind.longest != 0 || !kind.cost.needs_whole_row());
}

/// The values of m or of heads that reach every kind, given the other, which may be unset. And those of n.
std::vector<i64> row_counts_to_try(i64 other);
std::vector<i64> row_lengths_to_try(const Cost& cost, i64 step);

}  // namespace rtk::rows

// What a recipe's stages cost, all together. It is all that the schedule knows of them.
#pragma once

#include <numeric>

#include "core/call.h"
#include "rows/params.h"

namespace rtk::rows {

/// Of silu or gelu and the product after it, for each element. Other stages count their instructions against these.
inline constexpr int activation_instructions = 12;

struct Cost {
  int input_bytes = 0;       // Of an element of x.
  int inputs = 1;            // The tensors that are read row by row.
  bool has_gaps = false;     // Their columns may have any stride.
  bool interleaved = false;  // The first two are the even and the odd columns of one matrix.

  bool takes_one_row = false;  // A team has indices of its row, or something else that it reads only once.
  bool varies_by_row = false;  // A tensor that broadcasts does.
  bool is_counted = false;     // Only the device knows how many rows are live.
  bool shares_launch = false;  // With other recipes, or with a router. So its blocks have a size that suits them all.
  bool is_routed = false;      // With the latter.
  int terms = 1;               // The rows of x that are added up for each result,
  int copies = 0;              // and the slots that it is scattered to.
  bool reads_ends = false;

  // Before the rotation, where a row stays packed in the type of the inputs.
  int packed_stages = 0;
  int instructions = 0;       // For each element, where there are more than a few.
  int sums = 0;               // Over the whole row.
  bool sums_early = false;    // One of those comes before the residual is added.
  int weight_bytes = 0;       // For each column, and held in registers.
  int early_stores = 0;       // Rows that are written on the way.
  bool holds_floats = false;  // A stage has an f32 for each element.
  int turning_period = 0;     // With rope: the columns that hold whole heads.
  int pairs_within = 0;  // A pair's columns differ in one bit, below this. 0 if they have to meet in shared memory.

  // The rotation.
  int butterflies = 1;  // The columns that they span.
  int order = 0;        // Of the matrix that it mixes with. 0 if it has only butterflies.
  bool has_pre = false;
  bool has_post = false;

  // After it.
  int outputs = 0;              // Rows that are written there.
  int output_bytes = 0;         // Of an element of the last of them.
  int least_bytes = 0;          // Of an element of any tensor with rows.
  bool converts_early = false;  // An early store has another type than the inputs.
  bool quantizes = false;
  int group = 0;  // The columns that share a maximum, or 0 for the whole row.
  int codes_in_byte = 1;
  bool writes_fnuz = false;  // The FP8 types of AMD's GPUs, for which NVIDIA's have no instruction.
  rt::device::ScaleLayout scale_layout{};

  void add_output(int bytes) {
    ++outputs;
    output_bytes = bytes;
    least_bytes = std::min(least_bytes, bytes);
  }

  bool is_fused() const { return packed_stages > 0; }
  bool sums_two_inputs() const { return sums > 0 && inputs > 1; }

  /// The columns of one rotation.
  int width() const { return std::max(order, 1) * butterflies; }
  bool mixes() const { return order != 0; }
  bool turns() const { return turning_period != 0; }
  bool has_factors() const { return has_pre || has_post; }
  bool quantizes_by_row() const { return quantizes && group == 0; }

  /// Heads, rotations and groups end together only every so many columns.
  i64 period() const {
    if (!mixes() && !turns()) return std::max(width(), group);
    // A span also starts on a Vector, and on a word of scales where four share one.
    const i64 scales_together = scale_layout != rt::device::ScaleLayout::strided ? 4 : 1;
    return std::lcm<i64>(std::lcm(width(), std::max(turning_period, 1)),
                         std::max<i64>(group * scales_together, vector_bytes));
  }

  /// Its kernel is close to being bound by instruction issue rather than by memory.
  bool has_much_to_compute() const {
    return codes_in_byte == 2 || (quantizes && width() > 1) || (inputs == 1 && instructions > activation_instructions);
  }

  /// No part of a row can be finished until all of it has been read.
  bool needs_whole_row() const { return sums > 0 || turns() || quantizes_by_row(); }

  int vector_length() const { return vector_bytes / input_bytes; }

  /// The most neighbouring columns that a lane moves at once: a Vector of the narrowest type.
  int longest_run() const { return vector_bytes / least_bytes; }
};

}  // namespace rtk::rows

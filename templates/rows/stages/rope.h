// rope: turns pairs of a head's columns by angles from a table. What the host, the GPUs and the CPU share of it.
#pragma once

#include "rows/params.h"

namespace rt::builtin {

enum class RopeStyle : u8 { neox, interleaved };

/// Time, height and width.
constexpr int position_axes = 3;

struct RopeParams {
  Indices positions;
  const void* table;
  i64 table_stride;
  const void* axes;  // For multimodal positions, which lie `axis_stride` apart.
  i64 axis_stride;
  bool axes_are_wide;
};

/// What a column is to the turning. `Own` has the `style`, the `offset`, the `width` and the `head_dim`, which is 0 if
/// a row is one head.
template <typename Own>
struct RopeColumn {
  static constexpr u32 half = Own::width / 2;

  /// `column` counts from the start of a head.
  RT_FN explicit RopeColumn(u64 column) {
    const u64 in_head = Own::head_dim != 0 ? static_cast<u32>(column) % max<u32>(Own::head_dim, 1) : column;
    turns = in_head - Own::offset < Own::width;
    const u32 at = turns ? static_cast<u32>(in_head) - Own::offset : 0;
    is_first = Own::style == RopeStyle::neox ? at < half : at % 2 == 0;
    frequency = Own::style == RopeStyle::neox ? (is_first ? at : at - half) : at / 2;
  }

  /// From this column to the other of its pair.
  RT_FN int to_partner() const {
    constexpr int distance = Own::style == RopeStyle::neox ? half : 1;
    return !turns ? 0 : is_first ? distance : -distance;
  }

  bool turns;
  bool is_first;
  u32 frequency;
};

}  // namespace rt::builtin

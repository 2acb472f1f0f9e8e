// Which transpose kernel a problem gets, and with which tiles.
#pragma once

#include <vector>

#include "ops/transpose_axes.h"

namespace rtk {

struct TransposeVariant {
  enum class Path : u8 { aligned, ragged, strided, cpu_cached, cpu_streaming };

  DType dtype;  // For a copy, only its size counts.
  Path path;
  u8 short_m;  // If not 0, a side of the matrix has at most this many bytes, and the tile is cut to match.
  u8 short_n;
  bool small;  // Too few tiles of the usual size to fill a card.
};

TransposeVariant classify_transpose(DType dtype, bool accumulate, const TransposeShape& shape, Layout layout,
                                    const Target& target);

std::vector<Config> transpose_candidates(const TransposeVariant& variant, const Target& target);

Instance instantiate_transpose(std::string_view op, const TransposeVariant& variant, bool accumulate, Config config,
                               const Target& target);

}  // namespace rtk

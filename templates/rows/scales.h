// The scales of a row kernel, on a GPU or the CPU: their options, their places, and the padding of their layout.
#pragma once

#include "common/formats.h"
#include "rows/params.h"

namespace rt::builtin {

RT_FN ScaleOptions scale_options(const RowParams& params, f32 inv_scale) {
  return {inv_scale, params.amax_floor, params.pow2, params.amax_ceiling, params.q_max};
}

/// Of the scale of the group that `column` is in. `row` is an offset by the strides of `params.scales`.
template <typename Spec>
RT_FN u64 scale_offset_of(const RowParams& params, i64 row, u64 column) {
  const u64 group = Spec::group == 0 ? 0 : column / max(Spec::group, 1);
  return scale_offset<Spec::scale_layout>(row, group, params.scales_group_stride);
}

template <typename Spec>
RT_FN auto* scale_at(const RowParams& params, i64 row, u64 column) {
  return static_cast<typename Spec::Quantizer::Scale*>(params.scales.data) + scale_offset_of<Spec>(params, row, column);
}

/// Calls `clear(address, bytes)` for one worker's share of the padding. Each piece is a word, or the end of one.
template <typename Spec, typename Clear>
RT_FN void for_each_padding(const RowParams& params, u64 worker, u64 workers, const Clear& clear) {
  auto* const scales = static_cast<u8*>(params.scales.data);
  const u64 rows = params.tokens * params.heads.value;
  const u64 stride = params.scales_group_stride;

  // The groups that a row's last word has no use for.
#pragma unroll 1
  for (u64 row = worker; row < rows && params.groups % 4 != 0; row += workers) {
    const auto [token, head] = divide(row, params.heads);
    clear(scales + scale_offset<Spec::scale_layout>(params.scales.offset(token, head), params.groups, stride),
          4 - params.groups % 4);
  }

  // The rows that the last tiles have no use for. A tile has a word for each of its rows.
  if constexpr (Spec::scale_layout == ScaleLayout::swizzled) {
    const u32 used = params.matrix_rows % scale_tile_rows;
    const u64 words = stride / 4;  // In a row of tiles.
#pragma unroll 1
    for (u64 index = worker; index < params.matrices * words && used != 0; index += workers) {
      const u64 matrix = index < words ? 0 : index / words, word = index - matrix * words;
      const u64 last_tiles = (matrix + 1) * (params.matrix_rows / u64{scale_tile_rows} + 1) - 1;
      if (word % 4 * 32 + word / 4 % 32 >= used) clear(scales + last_tiles * stride + word * 4, 4);
    }
  }
}

}  // namespace rt::builtin

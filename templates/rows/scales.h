// The scales of a row kernel, on a GPU or the CPU: their options, their places, and the padding of their layout.
#pragma once

#include "common/formats.h"
#include "rows/indices.h"
#include "rows/stages/quantize.h"

namespace rt::builtin {

/// What a format takes as its `inv_scale`.
template <typename Spec>
RT_FN f32 tensor_scale_of(const ScalesParams& scales, i64 at = 0) {
  const f32 given =
      Spec::Quantizer::has_inv_scale && scales.tensor_scale != nullptr ? load<f32>(scales.tensor_scale + at) : 1;
  return Spec::inverts_scale ? 1 / given : given;
}

/// The same where it differs between rows. `row` is an offset by the strides of `params.rows`, or a slot.
template <typename Spec>
RT_FN f32 tensor_scale_of(const ScalesParams& scales, const TensorScaleParams& params, i64 row) {
  if constexpr (Spec::tensor_scale != TensorScale::by_ends) return tensor_scale_of<Spec>(scales, row);
  const auto end_of = [&](u32 expert) { return load_index(params.ends, params.is_wide, expert); };
  return tensor_scale_of<Spec>(scales, first_above(row, params.experts, end_of));
}

RT_FN ScaleOptions scale_options(const QuantizeParams& params, f32 inv_scale) {
  return {inv_scale, params.amax_floor, params.pow2, params.amax_ceiling, params.q_max};
}

/// Of the scale of the group that `column` is in. `row` is an offset by the strides of `scales.rows`.
template <typename Spec>
RT_FN u64 scale_offset_of(const ScalesParams& scales, i64 row, u64 column) {
  const u64 group = Spec::group == 0 ? 0 : column / max(Spec::group, 1);
  return scale_offset<Spec::scale_layout>(row, group, scales.group_stride);
}

template <typename Spec>
RT_FN auto* scale_at(const ScalesParams& scales, i64 row, u64 column) {
  return static_cast<typename Spec::Quantizer::Scale*>(scales.rows.data) + scale_offset_of<Spec>(scales, row, column);
}

/// Whether rows that the kernel does not write keep their scales. Then no padding is cleared but the written rows' own.
template <typename Spec>
constexpr bool writes_some_rows = Spec::counted || Spec::quantize_copies != 0;

template <typename Spec>
constexpr bool clears_all_padding = Spec::scale_layout != ScaleLayout::strided && !writes_some_rows<Spec>;

/// To be called with each scale that is stored. After a row's last, it clears the rest of the word.
template <typename Spec, typename Scale>
RT_FN void clear_own_padding(const ScalesParams& params, Scale* stored, u64 column) {
  if constexpr (Spec::scale_layout != ScaleLayout::strided && writes_some_rows<Spec>) {
    const i64 next = Spec::group == 0 ? 1 : column / max(Spec::group, 1) + 1;
    for (i64 group = next; next == params.groups && group % 4 != 0; ++group) store(++stored, Scale{});
  }
}

/// Calls `clear(address, bytes)` for one worker's share of the padding. Each piece is a word, or the end of one.
template <typename Spec, typename Clear>
RT_FN void for_each_padding(const ScalesParams& params, const RowWalk& walk, u64 worker, u64 workers,
                            const Clear& clear) {
  auto* const scales = static_cast<u8*>(params.rows.data);
  const u64 stride = params.group_stride;

  // The groups that a row's last word has no use for.
  if (params.groups % 4 != 0) {
#pragma unroll 1
    for (u64 row = worker; row < walk.tokens * walk.heads.value; row += workers) {
      const auto [token, head] = divide(row, walk.heads);
      clear(scales + scale_offset<Spec::scale_layout>(params.rows.offset(token, head), params.groups, stride),
            4 - params.groups % 4);
    }
  }

  // The rows that the last tiles have no use for. A tile has a word for each of its rows.
  if constexpr (Spec::scale_layout == ScaleLayout::swizzled) {
    const u64 rows = Spec::per_matrix ? params.matrix_rows : walk.tokens * walk.heads.value;
    const u64 matrices = Spec::per_matrix ? params.matrices : 1;
    const u32 used = rows % scale_tile_rows;
    const u64 words = stride / 4;  // In a row of tiles.
#pragma unroll 1
    for (u64 matrix = 0, word = worker; matrix < matrices && used != 0;) {
      u8* const last_tiles = scales + ((matrix + 1) * (rows / scale_tile_rows + 1) - 1) * stride;
#pragma unroll 1
      for (; word < words; word += workers) {
        if (word % 4 * 32 + word / 4 % 32 >= used) clear(last_tiles + word * 4, 4);
      }
      if constexpr (!Spec::per_matrix) break;
      matrix += word / words;
      word %= words;
    }
  }
}

}  // namespace rt::builtin

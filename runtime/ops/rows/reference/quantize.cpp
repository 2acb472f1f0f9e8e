#include <algorithm>
#include <cmath>

#include "core/extent.h"
#include "ops/reference/formats.h"
#include "ops/rows/format/storage.h"
#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

Storage storage_of(const ReferenceRow& row) {
  return {static_cast<Format>(row.option("quantize.format")),
          row.option("quantize.group"),
          static_cast<ScaleLayout>(row.option("quantize.scale_layout")),
          row.tensor("q").dtype,
          row.tensor("scales").dtype,
          row.option("quantize.per_matrix") != 0};
}

/// The static or global scale of a row that goes `there`.
float tensor_scale(const Tensor& scale, const ReferenceRow& row, const ReferenceRow& there) {
  const Tensor &ends = row.tensor("ends"), &choices = row.tensor("expert_slots"), &slots = row.tensor("slots");
  const bool scatters = row.option("quantize.scatter") != 0;
  const int token_axes = choices.given() ? choices.rank() - 1 : slots.rank();
  if (ends.given()) {
    const i64 number = there.number / (scatters ? count_along(row.x.shape, token_axes, row.x.rank() - 1) : 1);
    i64 expert = 0;
    while (expert + 1 < ends.shape[0] && load_index(ends, expert) <= number) ++expert;
    return load_float(scale, expert);
  }
  const bool is_by_expert =
      scatters && choices.given() && scale.rank() == there.x.rank() && scale.rank() - 2 == row.x.rank() - token_axes;
  if (is_by_expert) return load_float(scale, there.place(0));
  return element_count(scale) == 1 || row.n == 0 ? load_float(scale, 0) : row.broadcast(scale)[0];
}

ReferenceFormat format_of(const ReferenceRow& row, const ReferenceRow& there, const Storage& storage) {
  const auto number = [&](std::string_view name) {
    return row.tensor(name).given() ? std::optional(tensor_scale(row.tensor(name), row, there)) : std::nullopt;
  };
  const std::optional<float> static_scale = number("static_scale");
  return {.element = storage.element(),
          .format = storage.format,
          .rounding = static_cast<rt::ScaleRounding>(row.option("quantize.scale_rounding")),
          .formula = static_cast<rt::Formula>(row.option("quantize.formula")),
          .inv_scale = static_scale ? 1 / *static_scale : number("inv_scale"),
          .static_scale = static_scale,
          .amax_floor = row.real("quantize.amax_floor"),
          .amax_ceiling = row.real("quantize.amax_ceiling"),
          .q_max = row.real("quantize.q_max"),
          .pow2 = row.option("quantize.pow2") != 0};
}

/// Of the scales of so many groups, counted in scales.
std::vector<i64> scale_offsets(const ReferenceRow& row, const Storage& storage, i64 groups) {
  const Tensor& scales = row.tensor("scales");
  std::vector<i64> offsets(groups);
  i64 r = row.number;
  if (storage.per_matrix && row.x.rank() > 2) {
    const i64 m = row.x.shape[row.x.rank() - 2];
    r = r / m * round_up(m, 128) + r % m;
  }
  for (i64 g = 0; scales.given() && g < std::ssize(offsets); ++g) {
    if (storage.layout == ScaleLayout::swizzled) {
      const i64 tile = r / 128 * ceil_div(std::ssize(offsets), 4) + g / 4;
      offsets[g] = tile * 512 + r % 32 * 16 + r % 128 / 32 * 4 + g % 4;
      continue;
    }
    const i64 in_element = storage.layout == ScaleLayout::packed ? 4 : 1;
    const i64 along_row = g >= in_element ? g / in_element * scales.strides[scales.rank() - 1] : 0;
    offsets[g] = (row.start(scales) + along_row) * in_element + g % in_element;
  }
  return offsets;
}

}  // namespace

void reference_clear_scales(const ReferenceRow& any) {
  const Tensor& scales = any.tensor("scales");
  const bool writes_every_row = !any.tensor("counts").given() && any.option("quantize.scatter") == 0;
  if (storage_of(any).layout != ScaleLayout::strided && writes_every_row)
    for_each_offset(scales, [&](i64 offset) { store_bits(scales, offset, 0); });
}

void reference_quantize(ReferenceRow& row) {
  const Tensor &q = row.tensor("q"), &scales = row.tensor("scales");
  const Storage storage = storage_of(row);
  const i64 group = storage.group_size() != 0 ? storage.group_size() : row.n, groups = storage.groups_in_row(row.n);
  for (ReferenceRow& there : row.destinations("quantize", q)) {
    const ReferenceFormat format = format_of(row, there, storage);
    const std::vector<i64> offsets =
        scale_offsets(there, storage, storage.layout != ScaleLayout::strided ? round_up(groups, 4) : groups);
    for (i64 g = 0; g < groups; ++g) {
      const float scale =
          format.scale_group(std::span(there.values).subspan(g * group, std::min(group, row.n - g * group)));
      if (scales.given()) store_scale(scales, storage.scale(), offsets[g], scale);
    }
    for (const i64 padding : std::span(offsets).subspan(groups)) static_cast<u8*>(scales.data)[padding] = 0;
    const i64 start = there.start(q);
    for (i64 c = 0; c < row.n; ++c) format.store(q, start, c, there.values[c]);
  }
}

void reference_dequantize(ReferenceRow& row) {
  const Tensor &q = row.tensor("q"), &scales = row.tensor("scales");
  const Storage storage = storage_of(row);
  const ReferenceFormat format = format_of(row, row, storage);
  ReferenceRow of_scales = row;
  if (const int axis = row.x.rank() - 2; axis >= 0 && row.option("quantize.group_rows") > 1)
    of_scales.number += row.place(axis) / row.option("quantize.group_rows") - row.place(axis);
  const std::vector<i64> offsets = scale_offsets(of_scales, storage, storage.groups_in_row(row.n));
  const auto largest = static_cast<float>(FloatFormat::of(row.x.dtype)->limit());
  const i64 start = row.start(q);
  Values values(row.n);
  for (i64 c = 0; c < row.n; ++c) {
    const i64 g = storage.group_size() != 0 ? c / storage.group_size() : 0;
    const float scale = scales.given() ? load_scale(scales, storage.scale(), offsets[g]) : 1;
    const float code = format.load(q, start, c), unit = scale / format.inv_scale.value_or(1);
    values[c] = std::isfinite(code) && std::isfinite(unit) ? std::clamp(code * unit, -largest, largest) : code * unit;
  }
  row.write(row.x, values);
}

}  // namespace rtk::rows

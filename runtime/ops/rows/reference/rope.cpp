#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"
#include "rows/stages/rope.h"

namespace rtk::rows {

void reference_rope(ReferenceRow& row) {
  const Tensor &table = row.tensor("cos_sin"), &positions = row.tensor("positions"), &axes = row.tensor("axes");
  const i64 half = table.shape[1] / 2, head_dim = row.option("rope.head_dim");
  const bool is_neox = row.option("rope.style") == static_cast<i64>(device::RopeStyle::neox);
  const int first_axis = axes.given() ? 1 : 0;
  const i64 token = row.token_offset(positions, first_axis, positions.rank() - first_axis);
  for (i64 j = 0; j < half; ++j) {
    const i64 axis = axes.given() ? load_index(axes, j) : 0;
    const i64 position = load_index(positions, token + (axis == 1 || axis == 2 ? axis * positions.strides[0] : 0));
    const auto entry = [&](i64 column) {
      return position < 0                ? 0
             : position < table.shape[0] ? load_float(table, position * table.strides[0] + column)
                                         : NAN;
    };
    const float cos = entry(j), sin = entry(half + j);
    for (i64 first = row.option("rope.offset"); first < row.n; first += head_dim != 0 ? head_dim : row.n) {
      float& one = row.values[first + (is_neox ? j : 2 * j)];
      float& other = row.values[first + (is_neox ? half + j : 2 * j + 1)];
      const float a = one, b = other;
      one = row.rounded(a * cos - b * sin);
      other = row.rounded(b * cos + a * sin);
    }
  }
}

}  // namespace rtk::rows

#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_combine(ReferenceRow& row) {
  const Tensor &parts = row.x_as_made(), &rows = row.tensor("rows"), &weights = row.tensor("expert_weights");
  const i64 terms = rows.given() ? columns_of(rows) : parts.shape[parts.rank() - 2];
  ReferenceRow part = row;
  part.x = parts;
  Values sums(row.n, 0);
  for (i64 j = 0; j < terms; ++j) {
    part.number = rows.given() ? load_index(rows, row.start(rows) + j) : row.number * terms + j;
    if (part.number < 0) continue;
    const Values values = part.number < count_rows(parts) ? part.read(parts) : Values(row.n, NAN);
    const float weight = weights.given() ? load_float(weights, row.start(weights) + j) : 1;
    for (i64 c = 0; c < row.n; ++c) sums[c] += values[c] * weight;
  }
  const Values shared = row.broadcast(row.tensor("shared"), -0.0F);
  for (i64 c = 0; c < row.n; ++c) sums[c] = row.rounded(row.rounded(sums[c] * row.real("combine.factor")) + shared[c]);
  row.values = sums;
}

}  // namespace rtk::rows

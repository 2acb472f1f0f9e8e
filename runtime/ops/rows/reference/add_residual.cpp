#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_add_residual(ReferenceRow& row) {
  const Values residual = row.read(row.tensor("residual")), gate = row.broadcast(row.tensor("residual_gate"), 1);
  Values sums(row.n);
  for (i64 c = 0; c < row.n; ++c) {
    sums[c] = row.rounded(row.values[c] * gate[c]) + residual[c];
    row.values[c] = row.rounded(sums[c]);
  }
  row.write(row.tensor("residual_out"), sums);
  if (row.option("add_residual.wide") != 0) row.wide_sum = sums;
}

}  // namespace rtk::rows

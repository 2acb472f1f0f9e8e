#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_add_residual(ReferenceRow& row) {
  const Values residual = row.read(row.tensor("residual"));
  for (i64 c = 0; c < row.n; ++c) row.values[c] = row.rounded(row.values[c] + residual[c]);
  row.write(row.tensor("residual_out"), row.values);
}

}  // namespace rtk::rows

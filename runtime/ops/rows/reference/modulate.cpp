#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_modulate(ReferenceRow& row) {
  const Values scale = row.broadcast(row.tensor("mod_scale")), shift = row.broadcast(row.tensor("mod_shift"));
  for (i64 c = 0; c < row.n; ++c)
    row.values[c] = row.rounded(row.rounded(row.values[c] * row.rounded(1 + scale[c])) + shift[c]);
}

}  // namespace rtk::rows

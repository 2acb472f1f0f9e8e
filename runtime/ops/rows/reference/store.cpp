#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_store(ReferenceRow& row) {
  const Tensor& out = row.tensor("out");
  for (const ReferenceRow& there : row.destinations("store", out)) there.write(out, row.values);
}

}  // namespace rtk::rows

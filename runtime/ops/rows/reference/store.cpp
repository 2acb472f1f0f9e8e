#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_store(ReferenceRow& row) { row.write(row.tensor("out"), row.values); }

}  // namespace rtk::rows

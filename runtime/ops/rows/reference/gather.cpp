#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_gather(ReferenceRow& row) {
  const Tensor &table = row.x_as_made(), &rows = row.tensor("rows");
  const i64 index = load_index(rows, row.token_offset(rows, 0, rows.rank()));
  const bool exists = index >= 0 && index < table.shape[0];
  row.values.assign(row.n, index < 0 ? 0 : NAN);
  for (i64 c = 0; exists && c < row.n; ++c)
    row.values[c] = load_float(table, index * table.strides[0] + row.start(row.x) + c);
}

}  // namespace rtk::rows

#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_rms_norm(ReferenceRow& row) {
  const Tensor& weight = row.tensor("weight");
  const float offset = row.real("rms_norm.weight_offset");
  const bool rounds_first = row.option("rms_norm.round_before_weight") != 0;
  const float r =
      1 / std::sqrt(reference_sum_of_squares(row.values) / static_cast<float>(row.n) + row.real("rms_norm.eps"));
  for (i64 c = 0; c < row.n; ++c) {
    const float unit = rounds_first ? row.rounded(row.values[c] * r) : row.values[c] * r;
    row.values[c] = row.rounded(unit * (load_float(weight, c) + offset));
  }
}

}  // namespace rtk::rows

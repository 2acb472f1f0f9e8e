#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

void reference_layer_norm(ReferenceRow& row) {
  const Values weight = row.broadcast(row.tensor(row.has_stage("rms_norm") ? "layer_weight" : "weight"), 1);
  const Values bias = row.broadcast(row.tensor("bias"), -0.0F);
  Values centred = take_input_of_norm(row);
  const float mean = reference_sum(centred) / static_cast<float>(row.n);
  for (float& value : centred) value -= mean;
  const float r =
      1 / std::sqrt(reference_sum_of_squares(centred) / static_cast<float>(row.n) + row.real("layer_norm.eps"));
  for (i64 c = 0; c < row.n; ++c) row.values[c] = row.rounded(centred[c] * r * weight[c] + bias[c]);
}

}  // namespace rtk::rows

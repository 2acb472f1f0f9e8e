#include <algorithm>
#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {

using rt::device::Activation;

void reference_act_and_mul(ReferenceRow& row) {
  const auto activation = static_cast<Activation>(row.option("act_and_mul.activation"));
  const float clamp = row.real("act_and_mul.clamp"), limit = row.rounded(clamp);
  Values& gate = row.values;
  Values up = row.read(row.tensor("up"));
  for (i64 c = 0; c < row.n; ++c) {
    if (clamp > 0 && std::isfinite(clamp)) {
      gate[c] = std::min(gate[c], limit);
      up[c] = std::clamp(up[c], -limit, limit);
    }
    if (activation == Activation::swiglu_oai) up[c] = row.rounded(up[c] + 1);
    gate[c] = row.rounded(row.rounded(reference_activation(activation, gate[c], row.x.dtype)) * up[c]);
  }
}

}  // namespace rtk::rows

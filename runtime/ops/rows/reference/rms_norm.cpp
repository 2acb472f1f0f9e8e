#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

void normalize(ReferenceRow& row, std::string_view stage, const Tensor& weight) {
  const Values values = take_input_of_norm(row), weights = row.broadcast(weight, 1);
  const float offset = row.real(cat(stage, ".weight_offset"));
  const bool rounds_first = row.option(cat(stage, ".round_before_weight")) != 0;
  const float r =
      1 / std::sqrt(reference_sum_of_squares(values) / static_cast<float>(row.n) + row.real(cat(stage, ".eps")));
  for (i64 c = 0; c < row.n; ++c) {
    const float unit = rounds_first ? row.rounded(values[c] * r) : values[c] * r;
    row.values[c] = row.rounded(unit * (weights[c] + offset));
  }
}

}  // namespace

void reference_sandwich_norm(ReferenceRow& row) { normalize(row, "sandwich_norm", row.tensor("sandwich_weight")); }
void reference_rms_norm(ReferenceRow& row) { normalize(row, "rms_norm", row.tensor("weight")); }

}  // namespace rtk::rows

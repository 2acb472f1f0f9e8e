#include <cmath>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

/// A vector that is left out counts as 1.
Values product(const ReferenceRow& row, std::string_view name) {
  Values factors(row.n, 1);
  for (const char* which : {"[0]", "[1]"}) {
    const Tensor& vector = row.tensor(cat(name, which));
    for (i64 c = 0; vector.given() && c < row.n; ++c) factors[c] *= load_float(vector, c % vector.shape[0]);
  }
  return factors;
}

/// Null where there are only butterflies.
const SignMatrix* matrix_of(const ReferenceRow& row, i64 width) {
  const i64 id = row.option("rotate.matrix");
  if (id != 0 && !SignMatrix::numbered(id).is_sylvester) return &SignMatrix::numbered(id);
  return is_pow2(width) ? nullptr : &SignMatrix::paley(default_order(width));
}

}  // namespace

void reference_rotate(ReferenceRow& row) {
  const i64 width = row.option("rotate.width");
  const SignMatrix* const matrix = matrix_of(row, width);
  const i64 butterflies = matrix != nullptr ? width / matrix->order : width;
  const float given = row.real("rotate.scale");
  const float scale = given != 0 ? given : static_cast<float>(1 / std::sqrt(static_cast<double>(width)));
  const Values pre = product(row, "pre"), post = product(row, "post");
  for (i64 c = 0; c < row.n; ++c) row.values[c] *= pre[c] * scale;
  reference_transform(row.values, butterflies);
  if (matrix != nullptr) reference_mix(row.values, *matrix, butterflies);
  for (i64 c = 0; c < row.n; ++c) row.values[c] *= post[c];
}

}  // namespace rtk::rows

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"
#include "rows/stages/act_and_mul.h"

namespace rtk::rows {
namespace {

using rt::device::Activation;

template <typename Number>
Number argument_of(Activation activation, Number g) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  switch (activation) {
    case Activation::gelu_tanh: return g * (g * g * static_cast<Number>(slope * 0.044715) + static_cast<Number>(slope));
    case Activation::swiglu_oai: return g * static_cast<Number>(1.702);
    default: return g;
  }
}

float activated(Activation activation, float g, DType type) {
  float head = argument_of(activation, g);
  float tail = 0;
  if (type == DType::f32) {
    const double exact = argument_of(activation, double{g});
    head = static_cast<float>(exact);
    if (std::fabs(head) < 128) tail = static_cast<float>(exact - head);
  }
  return std::fmax(g, -0x1p100F) * reference_logistic(head, tail);
}

}  // namespace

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
    gate[c] = row.rounded(row.rounded(activated(activation, gate[c], row.x.dtype)) * up[c]);
  }
}

}  // namespace rtk::rows

#include <cmath>
#include <numbers>

#include "ops/rows/reference/row.h"
#include "ops/rows/stages/table.h"

namespace rtk::rows {
namespace {

using rt::device::Activation;

template <typename Number>
Number argument_of(Activation activation, Number g) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  switch (activation) {
    case Activation::gelu_tanh: return g * (g * g * static_cast<Number>(slope * 0.044715) + static_cast<Number>(slope));
    case Activation::swiglu_oai:
    case Activation::quick_gelu: return g * static_cast<Number>(1.702);
    default: return g;
  }
}

}  // namespace

float reference_activation(Activation activation, float value, DType type) {
  const float finite = std::fmax(value, -0x1p100F);
  if (activation == Activation::relu2) return value < 0 ? 0 : value * value;
  if (activation == Activation::sigmoid) return reference_logistic(value, 0);
  if (activation == Activation::gelu) return finite * reference_normal_cdf(value, type == DType::f32);
  float head = argument_of(activation, value);
  float tail = 0;
  if (type == DType::f32) {
    const double exact = argument_of(activation, double{value});
    head = static_cast<float>(exact);
    if (std::fabs(head) < 128) tail = static_cast<float>(exact - head);
  }
  return finite * reference_logistic(head, tail);
}

void reference_act(ReferenceRow& row) {
  const auto activation = static_cast<Activation>(row.option("act.activation"));
  const Values bias = row.broadcast(row.tensor("act_bias"), -0.0F);
  for (i64 c = 0; c < row.n; ++c)
    row.values[c] = row.rounded(reference_activation(activation, row.rounded(row.values[c] + bias[c]), row.x.dtype));
}

}  // namespace rtk::rows

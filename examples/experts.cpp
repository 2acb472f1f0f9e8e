// The steps of a mixture of experts around its two products. Here every expert multiplies by 1, so the products are
// plain loops, and the result is known: silu(x) * x, whichever experts a token gets.
#include <cmath>

#include "memory.h"

namespace {

constexpr std::int64_t tokens = 6, experts = 16, k = 4, n = 256, rows = tokens * k;

int run() {
  using example::Array;
  using enum rt::DType;
  const rt::Device device = example::open_device();
  const rt::Recipe route("route k=4 renormalize=true layout=packed ; quantize to=i8 scatter=true");
  const rt::Recipe activate("act_and_mul | quantize to=i8");
  const rt::Recipe combine("combine");

  const Array<float> logits(device, tokens * experts), x(device, tokens * n), out(device, tokens * n);
  const Array<float> weights(device, rows), scales(device, rows), product(device, rows * n);
  const Array<std::int32_t> ids(device, rows), row_of_choice(device, rows), ends(device, experts);
  const Array<std::int8_t> q(device, rows * n);
  for (std::int64_t at = 0; at < tokens * experts; ++at) logits[at] = std::sin(static_cast<float>(at));
  for (std::int64_t at = 0; at < tokens * n; ++at) x[at] = std::cos(static_cast<float>(at));

  // A server calls its grouped product here. Expert e has the rows from ends[e - 1] up to ends[e].
  const auto multiply = [&] {
    example::wait(device);
    for (std::int64_t at = 0; at < ends[experts - 1] * n; ++at)
      product[at] = static_cast<float>(q[at]) * scales[at / n];
  };

  const rt::Tensor codes = q.as(i8, {rows, n}), row_scales = scales.as(f32, {rows}), parts = product.as(f32, {rows, n});
  const rt::Tensor choices = row_of_choice.as(i32, {tokens, k}), choice_weights = weights.as(f32, {tokens, k});
  route({{"logits", logits.as(f32, {tokens, experts})},
         {"weights", choice_weights},
         {"ids", ids.as(i32, {tokens, k})},
         {"rows", choices},
         {"ends", ends.as(i32, {experts})},
         {"x", x.as(f32, {tokens, n})},
         {"q", codes},
         {"scales", row_scales}});
  multiply();
  activate({{"x", parts}, {"up", parts}, {"q", codes}, {"scales", row_scales}});
  multiply();
  combine({{"x", parts}, {"rows", choices}, {"expert_weights", choice_weights}, {"out", out.as(f32, {tokens, n})}});
  example::wait(device);

  float worst = 0;
  for (std::int64_t at = 0; at < tokens * n; ++at)
    worst = std::fmax(worst, std::fabs(out[at] - x[at] * x[at] / (1 + std::exp(-x[at]))));
  std::printf("The largest error is %.4f\n", worst);
  return worst < 0.02 ? 0 : 1;
}

}  // namespace

int main() { return example::run(run); }

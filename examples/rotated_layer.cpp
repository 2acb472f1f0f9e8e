// A linear layer with rotated weights and fp8 activations, as two shards that write into one output:
//
//   q, scales     = hadamard_quantize(x, pre = (s_in, r_in))
//   y             = (q @ weights) * scales                      the caller's matrix product
//   out[:, shard] = hadamard(y, post = (r_out, s_out))
//
// It is checked against the same layer in float64. Rounding the activations to e4m3 costs about 3%.
#include <rt/rtkernels.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "memory.h"

namespace {

using example::Array;
using rt::DType;

constexpr std::int64_t tokens = 8, hidden = 512, shard_columns = 256, shards = 2, width = 128;
constexpr std::uint16_t f16_one = 0x3c00, f16_sign = 0x8000;

double from_e4m3(std::uint8_t bits) {
  const int exponent = bits >> 3 & 15, mantissa = bits & 7;
  return (bits >> 7 != 0 ? -1 : 1) *
         (exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10));
}

/// By the definition of the Sylvester matrix.
std::vector<double> rotated(const std::vector<double>& row) {
  std::vector<double> result(row.size());
  for (std::size_t i = 0; i < row.size(); ++i) {
    for (std::size_t k = 0; k < width; ++k)
      result[i] += (std::popcount(i & k) % 2 == 0 ? 1 : -1) * row[i / width * width + k] / std::sqrt(width);
  }
  return result;
}

/// A magnitude in f32 and a sign in f16 for each column.
struct Scales {
  Scales(rt::Device device, std::int64_t count, std::mt19937& random) : s(device, count), r(device, count) {
    for (std::int64_t at = 0; at < count; ++at) {
      s[at] = std::uniform_real_distribution<float>(0.5, 2)(random);
      r[at] = random() % 2 == 0 ? f16_one : f16_one | f16_sign;
    }
  }
  double operator[](std::int64_t at) const { return r[at] == f16_one ? s[at] : -s[at]; }

  Array<float> s;
  Array<std::uint16_t> r;
};

int layer() {
  const rt::Device device = example::open_device();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same numbers every time.
  std::normal_distribution<float> normal;
  const Array<std::uint16_t> x(device, tokens * hidden), y(device, tokens * shard_columns),
      out(device, tokens * shards * shard_columns);
  const Array<std::uint8_t> q(device, tokens * hidden);
  const Array<float> scales(device, tokens);
  for (std::int64_t at = 0; at < tokens * hidden; ++at) x[at] = example::to_bf16(normal(random));

  double error = 0, norm = 0;
  for (std::int64_t shard = 0; shard < shards; ++shard) {
    const Scales before(device, hidden, random), after(device, shard_columns, random);
    std::vector<float> weights(hidden * shard_columns);
    for (float& weight : weights) weight = normal(random);

    rt::hadamard_quantize(
        x.as(DType::bf16, {tokens, hidden}), q.as(DType::e4m3, {tokens, hidden}), scales.as(DType::f32, {tokens}),
        {.width = width, .pre = {before.s.as(DType::f32, {hidden}), before.r.as(DType::f16, {hidden})}});
    example::wait(device);
    for (std::int64_t at = 0; at < tokens * shard_columns; ++at) {
      const std::int64_t token = at / shard_columns;
      double sum = 0;
      for (std::int64_t k = 0; k < hidden; ++k)
        sum += from_e4m3(q[token * hidden + k]) * weights[k * shard_columns + at % shard_columns];
      y[at] = example::to_bf16(static_cast<float>(sum * scales[token]));
    }
    const rt::Tensor slice{
        &out[shard * shard_columns], DType::bf16, {tokens, shard_columns}, {shards * shard_columns, 1}, device};
    rt::hadamard(
        y.as(DType::bf16, {tokens, shard_columns}), slice,
        {.width = width, .post = {after.r.as(DType::f16, {shard_columns}), after.s.as(DType::f32, {shard_columns})}});
    example::wait(device);

    for (std::int64_t token = 0; token < tokens; ++token) {
      std::vector<double> input(hidden), product(shard_columns);
      for (std::int64_t k = 0; k < hidden; ++k) input[k] = example::from_bf16(x[token * hidden + k]) * before[k];
      input = rotated(input);
      for (std::int64_t at = 0; at < hidden * shard_columns; ++at)
        product[at % shard_columns] += input[at / shard_columns] * weights[at];
      product = rotated(product);
      for (std::int64_t c = 0; c < shard_columns; ++c) {
        error +=
            std::pow(example::from_bf16(out[(token * shards + shard) * shard_columns + c]) - product[c] * after[c], 2);
        norm += std::pow(product[c] * after[c], 2);
      }
    }
  }
  const double relative = std::sqrt(error / norm);
  std::printf("relative error against float64: %.2f%%\n", 100 * relative);
  return relative < 0.04 ? 0 : 1;
}

}  // namespace

int main() { return example::run(layer); }

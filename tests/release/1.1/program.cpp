// A program written against release 1.1. It uses every name that the release added to the C++ API, on the CPU, and
// writes its files into the current folder. Never change it to suit the library.
#include <rt/dtype.h>
#include <rt/formats.h>
#include <rt/matrix.h>
#include <rt/rows.h>
#include <rt/rtkernels.h>

#include <cassert>
#include <cstdio>
#include <cstring>

namespace {

using rt::Activation;
using rt::DType;
using rt::Format;
using rt::Formula;
using rt::ScaleLayout;
using rt::ScaleRounding;
using rt::Tensor;

constexpr rt::Device cpu = rt::Device::cpu();

template <typename... Enumerators>
constexpr bool count_up_from(int first, Enumerators... values) {
  return ((static_cast<int>(values) == first++) && ...);
}

static_assert(count_up_from(14, DType::e2m1x2, DType::e8m0));
static_assert(count_up_from(0, Format::none, Format::int4, Format::mxfp8, Format::mxfp4, Format::nvfp4));
static_assert(count_up_from(0, ScaleLayout::strided, ScaleLayout::swizzled, ScaleLayout::packed));
static_assert(count_up_from(0, ScaleRounding::up, ScaleRounding::down, ScaleRounding::even));
static_assert(count_up_from(0, Formula::ratio, Formula::reciprocal, Formula::divide));
static_assert(count_up_from(0, Activation::silu, Activation::gelu_tanh, Activation::swiglu_oai));

Tensor f32(Tensor::Pointer data, const rt::Dims& shape) { return {data, DType::f32, shape, cpu}; }
Tensor i8(std::int8_t* data, const rt::Dims& shape) { return {data, DType::i8, shape, cpu}; }

// Designated initialisers have to keep their order, so each of these names every field.

void norms() {
  float x[4] = {1, 1, 1, 1}, residual[4] = {1, 1, 1, 1}, sum[4], weight[4] = {0, 1, 2, 126}, out[4], scale = 0;
  const rt::NormOptions norm{.eps = -0.0F,
                             .residual = f32(residual, {1, 4}),
                             .residual_out = f32(sum, {1, 4}),
                             .weight_offset = 1,
                             .round_before_weight = true,
                             .width = 1,
                             .pre = {},
                             .scale = 0,
                             .matrix = {}};
  rt::rms_norm(f32(x, {1, 4}), f32(weight, {4}), f32(out, {1, 4}), norm, {});
  assert(out[2] == 3 && sum[0] == 2 && rt::NormOptions{}.eps == 1e-6F);

  std::int8_t q[4];
  const rt::NormQuantizeOptions both{.out = f32(out, {1, 4}),
                                     .eps = -0.0F,
                                     .residual = f32(residual, {1, 4}),
                                     .residual_out = {},
                                     .weight_offset = 1,
                                     .round_before_weight = false,
                                     .width = 1,
                                     .pre = {},
                                     .scale = 0,
                                     .group = 0,
                                     .amax_floor = 0,
                                     .pow2 = false,
                                     .format = Format::none,
                                     .scale_layout = ScaleLayout::strided,
                                     .scale_rounding = ScaleRounding::up,
                                     .inv_scale = {},
                                     .amax_ceiling = 0,
                                     .q_max = 0,
                                     .formula = Formula::divide,
                                     .matrix = {}};
  rt::rms_norm_quantize(f32(x, {1, 4}), f32(weight, {4}), i8(q, {1, 4}), f32(&scale, {1}), both, {});
  assert(q[1] == 2 && q[3] == 127 && scale == 1 && residual[0] == 2);
}

/// In f32, silu(g) is g from about 17 up.
void activations() {
  float gate[2] = {32, 100}, up[2] = {1, -2}, out[2], half = 0.5F;
  const rt::ActAndMulOptions clamped{
      .activation = Activation::silu, .clamp = 64, .width = 1, .pre = {}, .scale = 0, .matrix = {}};
  rt::act_and_mul(f32(gate, {1, 2}), f32(up, {1, 2}), f32(out, {1, 2}), clamped, {});
  assert(out[0] == 32 && out[1] == -128);

  std::int8_t q[2];
  const rt::ActAndMulQuantizeOptions given{.activation = Activation::gelu_tanh,
                                           .clamp = 0,
                                           .width = 1,
                                           .pre = {},
                                           .scale = 0,
                                           .group = 0,
                                           .amax_floor = 0,
                                           .pow2 = false,
                                           .format = Format::none,
                                           .scale_layout = ScaleLayout::strided,
                                           .scale_rounding = ScaleRounding::up,
                                           .inv_scale = f32(&half, {1}),
                                           .amax_ceiling = 0,
                                           .q_max = 90,
                                           .formula = Formula::ratio,
                                           .matrix = {}};
  rt::act_and_mul_quantize(f32(gate, {1, 2}), f32(up, {1, 2}), i8(q, {1, 2}), {}, given, {});
  assert(q[0] == 16 && q[1] == -90);
}

void formats() {
  const rt::QuantizedLayoutOptions wanted{
      .format = Format::mxfp4, .group = 0, .scale_layout = ScaleLayout::swizzled, .q_type = {}, .scale_type = {}};
  const rt::QuantizedLayout layout = rt::quantized_layout({1, 32}, wanted);
  const rt::TensorLayout& codes = layout.q;
  assert(codes.dtype == DType::e2m1x2 && codes.shape[1] == 16 && codes.strides[1] == 1 && layout.scales.bytes == 512);

  float x[32] = {14, -1}, out[32];
  std::uint8_t bytes[16], exponents[512];
  const Tensor q = codes.at(bytes, cpu), scales = layout.scales.at(exponents, cpu);
  rt::quantize(f32(x, {1, 32}), q, scales,
               {.group = 0,
                .amax_floor = 0,
                .pow2 = false,
                .format = Format::mxfp4,
                .scale_layout = ScaleLayout::swizzled,
                .scale_rounding = ScaleRounding::down,
                .inv_scale = {},
                .amax_ceiling = 0,
                .q_max = 0,
                .formula = Formula::ratio});
  const rt::DequantizeOptions back{
      .format = Format::mxfp4, .group = 0, .scale_layout = ScaleLayout::swizzled, .inv_scale = {}};
  rt::dequantize(q, scales, f32(out, {1, 32}), back, {});
  assert(bytes[0] == 0x97 && exponents[0] == 128 && out[0] == 12 && out[1] == -1);
}

void matrices() {
  using Matrix = rt::HadamardMatrix;
  const Matrix matrix{{1, 1}, {-1, 1}};
  std::int8_t turned[4] = {1, -1, 1, 1};
  assert(matrix.order() == 2 && matrix.name() == "2:08" && Matrix::for_width(14336).order() == 28);
  assert(Matrix::parse("2:08") == matrix && Matrix(matrix.signs()) == matrix && Matrix(matrix.handle()) == matrix);
  assert(Matrix(i8(turned, {2, 2})) == matrix.transposed());

  float x[2] = {3, 1}, scale = 0;
  rt::hadamard(f32(x, {1, 2}), f32(x, {1, 2}), {.width = 2, .pre = {}, .post = {}, .scale = 1, .matrix = matrix});
  assert(x[0] == 4 && x[1] == -2);

  std::int8_t q[2];
  rt::hadamard_quantize(f32(x, {1, 2}), i8(q, {1, 2}), f32(&scale, {1}),
                        {.width = 2,
                         .pre = {},
                         .scale = 0.5F,
                         .group = 0,
                         .amax_floor = 0,
                         .pow2 = false,
                         .format = Format::none,
                         .scale_layout = ScaleLayout::strided,
                         .scale_rounding = ScaleRounding::up,
                         .inv_scale = {},
                         .amax_ceiling = 0,
                         .q_max = 3,
                         .formula = Formula::reciprocal,
                         .matrix = matrix.transposed()});
  assert(q[0] == 3 && q[1] == 1 && scale == 1);
}

rt::Template first_column(const std::string& value) {
  return rt::Template({.name = "first_column",
                       .cpu_source = "namespace rt::device { template <typename Spec>"
                                     "RT_FN void first_column(const typename Spec::Params& p, i64 task) {"
                                     "p.y[task * p.y_strides[0]] = " +
                                     value + "; } }",
                       .arguments = {"y: inout f32[m, n] strided rtol=1e-5 atol=1e-8", "ids: in i32[m] below=n sorted",
                                     "alpha: f32 = 0.5"},
                       .space = {{.num_warps = 1}},
                       .geometry = [](const rt::Choice& choice) { return rt::Geometry{.blocks = choice["m"]}; },
                       .replace = true});
}

void templates_and_tuning() {
  const rt::Template earlier = first_column("p.alpha"), later = first_column("square_root(p.alpha) + p.ids[task]");
  float y[6] = {};
  std::int32_t ids[2] = {0, 1};
  const Tensor rows(y, DType::f32, {2, 2}, {3, 1}, cpu), indices(ids, DType::i32, {2}, cpu);
  earlier.launch({rows, indices, 4.0F});
  assert(y[3] == 4);
  later.launch({rows, indices, 4.0F});
  assert(y[3] == 3);

  const rt::Problem problem = rt::Problem::parse("user.first_column m=2 n=2");
  assert(rt::warm_up({problem}, cpu).cache_problem.empty());
  int steps = 0;
  const auto tuned = rt::autotune(problem, cpu, {.seconds = 30, .progress = [&](const rt::Progress&) { ++steps; }});
  assert(steps > 0 && tuned.skipped == 0 && tuned.skip_reasons.empty());
}

void aborting() {
  const auto gather_alone = [](const void* mine, void* all, std::size_t bytes) { std::memcpy(all, mine, bytes); };
  rt::Communicator communicator({.rank = 0, .world = 1, .capacity = 4096, .device = cpu, .all_gather = gather_alone});
  communicator.abort();
  assert(rt_communicator_check(communicator.handle()) == RT_CANCELLED);
}

}  // namespace

int main() try {
  rt::configure({.tuning_file = "tuned.json"});
  norms();
  activations();
  formats();
  matrices();
  templates_and_tuning();
  aborting();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// The activations and the portable functions against the C library's doubles, which share nothing with the kernels or
// with the reference.
#include <rt/rtkernels.h>

#include <cmath>
#include <numbers>

#include "support/row_calls.h"

namespace test {
namespace {

constexpr i64 patterns = 1 << 16;
constexpr std::string_view activations[] = {"silu",  "gelu_tanh",  "swiglu_oai", "gelu",
                                            "relu2", "quick_gelu", "sigmoid"};

double exact(std::string_view activation, double g) {
  if (activation == "sigmoid") return 1 / (1 + std::exp(-g));
  if (std::isinf(g)) return std::max(g, 0.0);
  if (activation == "relu2") return g < 0 ? 0 : g * g;
  if (activation == "gelu") return g * std::erfc(-g / std::numbers::sqrt2) / 2;
  // 0.5 (1 + tanh(a)) is the logistic of 2a, which does not cancel.
  const double gelu = 2 * std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g);
  return g / (1 + std::exp(-(activation == "silu" ? g : activation == "gelu_tanh" ? gelu : 1.702 * g)));
}

/// How far `got` is from `wanted`, in units of the type's last place there. A difference under `ignored` counts as
/// none.
double units_off(double got, double wanted, DType dtype, double ignored = 0) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted)) || std::fabs(got - wanted) < ignored) return 0;
  const FloatFormat& format = *FloatFormat::of(dtype);
  if (std::isinf(got) && std::fabs(wanted) > format.limit()) return 0;
  const double off =
      std::ldexp(std::fabs(got - wanted), format.mantissa_bits - std::max(std::ilogb(wanted), 1 - format.bias));
  return std::isnan(off) ? INFINITY : off;
}

/// Every pattern of a 16-bit type. For f32, every bf16 with random bits below it, and as many again from -110 to 110.
void fill_with_inputs(Array& x) {
  Random random(1);
  for (i64 at = 0; at < x.size(); ++at) {
    if (x.tensor.dtype != DType::f32) {
      x.set_bits(at, at);
    } else if (at < patterns) {
      x.set_bits(at, at << 16 | (at % 128 == 0 ? 0 : random.between(0, 0xffff)));
    } else {
      x.set(at, static_cast<double>(random.between(-110 << 20, 110 << 20)) / (1 << (at % 2 == 0 ? 20 : 23)));
    }
  }
  x.upload();
}

class Activations : public RowCalls {};

TEST_P(Activations, AreWithinAUnitOfTheExactValueForEveryInputAndWithinAFewInF32) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    const Dims shape{dtype == DType::f32 ? 2 : 1, patterns};
    Array gate = array(dtype, shape), up = array(dtype, shape), out = array(dtype, shape);
    fill_with_inputs(gate);
    for (const std::string_view activation : activations) {
      for (i64 at = 0; at < up.size(); ++at) up.set(at, activation == "swiglu_oai" ? 0 : 1);
      up.upload();
      run(cat("act_and_mul activation=", activation), {{"gate", gate}, {"up", up}, {"out", out}});
      out.download();
      double worst = 0;
      for (i64 at = 0; at < gate.size(); ++at) {
        worst = std::max(worst, units_off(out[at], exact(activation, gate[at]), dtype, 0x1p-100));
        ASSERT_LT(worst, dtype != DType::f32    ? 1
                         : activation == "gelu" ? 10
                                                : 3)
            << activation << " of " << gate[at] << " in " << cat(dtype);
        if (gate[at] < -110) {
          ASSERT_EQ(out[at], 0) << activation << " of " << gate[at];
        }
      }
      RecordProperty(cat(activation, '_', dtype), cat(static_cast<float>(worst)));
    }
  }
}

/// This is what allows a kernel to use the hardware's own exponential, on the architectures where it has passed.
TEST_P(Activations, EveryInputGivesTheReferenceBits) {
  const auto every_gate = [](const Call& call) {
    for (i64 at = 0; at < patterns; ++at) store_bits(call.tensors[0], at, at);
    for (i64 at = 0; at < patterns; ++at) store_number(call.tensors[1], at, 1);  // A power of two hides no bit.
  };
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::string_view activation : activations) {
      const Problem problem = parse(cat("act_and_mul dtype=", dtype, " m=1 n=", patterns, " activation=", activation));
      EXPECT_TRUE(matches(Placement(problem.closed()), {}, Fill::ordinary, every_gate));
    }
  }
}

TEST_P(Activations, SoDoTheFunctionsOfAMap) {
  const auto every_input = [](const Call& call) {
    for (i64 at = 0; at < patterns; ++at) store_bits(call.tensors[0], at, at << 16 | at * 40503 % patterns * (at % 2));
  };
  for (const char* function : {"exp", "log", "tanh", "erf", "sqrt", "sigmoid"}) {
    const Problem problem = parse(cat("map f=\"", function, "(v)\" dtype=f32 m=1 n=", patterns));
    EXPECT_TRUE(matches(Placement(problem.closed()), {}, Fill::ordinary, every_input));
  }
}

RUN_ON(Activations, (std::vector<std::string>{"cpu", "cuda", "hip", "emulated32"}));

class PortableMath : public RowCalls {};

TEST_P(PortableMath, IsOpenToUsersTemplatesAndAsAccurateAsItSays) {
  const std::string name = "portable_math_" + GetParam();
  const auto source = [&](std::string_view parameter, std::string_view index) {
    return cat("#include \"common/math.h\"\nnamespace rt::device { template <typename Spec> RT_FN void ", name,
               "(const typename Spec::Params& p", parameter, ") { const i64 i = ", index,
               "; const f32 x = p.x[i]; p.e[i] = exp(x); p.l[i] = logistic(x); p.r[i] = erf(x); p.t[i] = tanh(x);",
               " p.g[i] = log(x); } }");
  };
  const rt::Template all({.name = name,
                          .gpu_source = source("", "block_index()"),
                          .cpu_source = source(", i64 task", "task"),
                          .arguments = {"x: in f32[n]", "e: out f32[n]", "l: out f32[n]", "r: out f32[n]",
                                        "t: out f32[n]", "g: out f32[n]"},
                          .space = {{.num_warps = 1}},
                          .geometry = [](const rt::Choice& choice) { return rt::Geometry{choice["n"]}; }});
  const Dims shape{2 * patterns};
  Array x = array(DType::f32, shape), e = array(DType::f32, shape), l = array(DType::f32, shape);
  Array r = array(DType::f32, shape), t = array(DType::f32, shape), g = array(DType::f32, shape);
  fill_with_inputs(x);
  all.launch({x.tensor, e.tensor, l.tensor, r.tensor, t.tensor, g.tensor}, e.launch());
  for (Array* result : {&e, &l, &r, &t, &g}) result->download();
  for (i64 at = 0; at < x.size(); ++at) {
    const double power = std::exp(x[at]);
    ASSERT_LE(units_off(e[at], power > 0x1p128 ? INFINITY : power, DType::f32), 1) << x[at];
    ASSERT_LE(units_off(l[at], 1 / (1 + std::exp(-x[at])), DType::f32, 0x1.01p-126), 3) << x[at];
    ASSERT_LE(units_off(r[at], std::erf(x[at]), DType::f32), 3) << x[at];
    ASSERT_LE(units_off(t[at], std::tanh(x[at]), DType::f32), 3) << x[at];
    ASSERT_LE(units_off(g[at], std::log(x[at]), DType::f32), 3) << x[at];
  }
}

RUN_ON(PortableMath, real_sites);

}  // namespace
}  // namespace test

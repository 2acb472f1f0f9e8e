// The fused row ops: a norm or a gated activation, a rotation and a quantiser in one launch. They give the bytes of
// separate calls. docs/recipes.md defines each result; the options from `width` on are those of hadamard_quantize.
#pragma once

#include <cstdint>

#include "rt/ops.h"

namespace rt {

struct NormOptions {
  float eps = RT_DEFAULT_EPS;
  Tensor residual{};                 ///< Added to x first.
  Tensor residual_out{};             ///< Takes that sum. Left out, the residual does.
  float weight_offset = 0;           ///< Added to the weight. Gemma's is 1.
  bool round_before_weight = false;  ///< Round to x's type before the weight too, as Llama does.
  std::int64_t width = 1;
  ScaleVectors pre{};
  float scale = 0;
  HadamardMatrix matrix{};
};

/// out = RMSNorm(x + residual) * weight, rotated if `width` is above 1. `out` may be `x`.
inline void rms_norm(const Tensor& x, const Tensor& weight, const Tensor& out, const NormOptions& options = {},
                     const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor residual(options.residual), residual_out(options.residual_out);
  const CTensor first(options.pre.first), second(options.pre.second);
  const rt_norm_options c{sizeof(c),
                          detail::to_c_eps(options.eps),
                          residual,
                          residual_out,
                          options.weight_offset,
                          options.round_before_weight ? 1 : 0,
                          options.scale,
                          options.width,
                          {first, second},
                          options.matrix.handle()};
  detail::check(rt_rms_norm(CTensor(x), CTensor(weight), CTensor(out), &c, detail::CLaunch(launch)));
}

struct NormQuantizeOptions {
  Tensor out{};  ///< Takes the norm's own result, not rotated. It may be `x`.
  float eps = RT_DEFAULT_EPS;
  Tensor residual{};
  Tensor residual_out{};
  float weight_offset = 0;
  bool round_before_weight = false;
  std::int64_t width = 1;
  ScaleVectors pre{};
  float scale = 0;
  std::int64_t group = 0;
  float amax_floor = 0;
  bool pow2 = false;
  Format format = Format::none;
  ScaleLayout scale_layout = ScaleLayout::strided;
  ScaleRounding scale_rounding = ScaleRounding::up;
  Tensor inv_scale{};
  float amax_ceiling = 0;
  float q_max = 0;
  Formula formula = Formula::ratio;
  HadamardMatrix matrix{};
  bool per_matrix = false;
};

/// The same, quantised.
inline void rms_norm_quantize(const Tensor& x, const Tensor& weight, const Tensor& q, const Tensor& scales,
                              const NormQuantizeOptions& options = {}, const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor out(options.out), residual(options.residual), residual_out(options.residual_out);
  const CTensor first(options.pre.first), second(options.pre.second);
  const CTensor inv_scale(options.inv_scale);
  auto c = detail::zeroed<rt_norm_quantize_options>();
  c.eps = detail::to_c_eps(options.eps);
  c.out = out;
  c.residual = residual;
  c.residual_out = residual_out;
  c.weight_offset = options.weight_offset;
  c.round_before_weight = options.round_before_weight ? 1 : 0;
  detail::set_rotation(c, options, first, second);
  detail::set_quantizer(c, options, inv_scale);
  detail::check(
      rt_rms_norm_quantize(CTensor(x), CTensor(weight), CTensor(q), CTensor(scales), &c, detail::CLaunch(launch)));
}

enum class Activation : std::int32_t {
  silu = RT_SILU,
  gelu_tanh = RT_GELU_TANH,
  swiglu_oai = RT_SWIGLU_OAI,
  gelu = RT_GELU,
  relu2 = RT_RELU2,
  quick_gelu = RT_QUICK_GELU,
  sigmoid = RT_SIGMOID,
};

struct ActAndMulOptions {
  Activation activation = Activation::silu;
  float clamp = 0;  ///< Above 0, it limits gate from above and up from both sides. swiglu_oai needs 7, or infinity.
  std::int64_t width = 1;
  ScaleVectors pre{};
  float scale = 0;
  HadamardMatrix matrix{};
};

/// out = act(gate) * up, rotated if `width` is above 1. The inputs may be two halves of a matrix, or its even and odd
/// columns. `out` may be `gate`.
inline void act_and_mul(const Tensor& gate, const Tensor& up, const Tensor& out, const ActAndMulOptions& options = {},
                        const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor first(options.pre.first), second(options.pre.second);
  const rt_act_and_mul_options c{sizeof(c),
                                 static_cast<std::int32_t>(options.activation),
                                 options.clamp,
                                 options.scale,
                                 options.width,
                                 {first, second},
                                 options.matrix.handle()};
  detail::check(rt_act_and_mul(CTensor(gate), CTensor(up), CTensor(out), &c, detail::CLaunch(launch)));
}

struct ActAndMulQuantizeOptions {
  Activation activation = Activation::silu;
  float clamp = 0;
  std::int64_t width = 1;
  ScaleVectors pre{};
  float scale = 0;
  std::int64_t group = 0;
  float amax_floor = 0;
  bool pow2 = false;
  Format format = Format::none;
  ScaleLayout scale_layout = ScaleLayout::strided;
  ScaleRounding scale_rounding = ScaleRounding::up;
  Tensor inv_scale{};
  float amax_ceiling = 0;
  float q_max = 0;
  Formula formula = Formula::ratio;
  HadamardMatrix matrix{};
  bool per_matrix = false;
};

/// The same, quantised.
inline void act_and_mul_quantize(const Tensor& gate, const Tensor& up, const Tensor& q, const Tensor& scales,
                                 const ActAndMulQuantizeOptions& options = {}, const Launch& launch = {}) {
  using detail::CTensor;
  const CTensor first(options.pre.first), second(options.pre.second);
  const CTensor inv_scale(options.inv_scale);
  auto c = detail::zeroed<rt_act_and_mul_quantize_options>();
  c.activation = static_cast<std::int32_t>(options.activation);
  c.clamp = options.clamp;
  detail::set_rotation(c, options, first, second);
  detail::set_quantizer(c, options, inv_scale);
  detail::check(
      rt_act_and_mul_quantize(CTensor(gate), CTensor(up), CTensor(q), CTensor(scales), &c, detail::CLaunch(launch)));
}

}  // namespace rt

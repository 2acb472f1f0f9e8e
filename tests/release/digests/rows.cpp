#include "rows.h"

#include <algorithm>

#include "operands.h"

namespace digests {
namespace {

/// The enumerator at the position of the field's word. A field that is left out gives the first.
template <typename Enum>
Enum choice(const Case& call, const char* field, std::initializer_list<std::string_view> words) {
  if (call.text(field).empty()) return {};
  return static_cast<Enum>(std::ranges::find(words, call.text(field)) - words.begin());
}

template <typename Options>
void set_format(const Case& call, Options& options) {
  options.format = choice<rt::Format>(call, "format", {"none", "int4", "mxfp8", "mxfp4", "nvfp4"});
  options.scale_layout = choice<rt::ScaleLayout>(call, "scale_layout", {"strided", "swizzled", "packed"});
  options.group = call.integer("group");
}

/// A case of NVFP4 that names no global scale has one of 1.
Tensor inv_scale(Case& call) {
  if (call.text("format") != "nvfp4" || !call.text("inv_scale").empty()) return number(call, "inv_scale");
  return call.constant(1);
}

template <typename Options>
void set_rotation(Case& call, Options& options) {
  options.width = std::max<std::int64_t>(call.integer("width"), 1);
  options.pre = {vector(call, "pre0"), vector(call, "pre1")};
  options.scale = call.real("scale");
  if (!call.text("matrix").empty()) options.matrix = rt::HadamardMatrix::parse(call.text("matrix"));
}

template <typename Options>
void set_quantizer(Case& call, Options& options) {
  set_format(call, options);
  options.amax_floor = call.real("amax_floor");
  options.pow2 = call.integer("pow2") != 0;
  options.scale_rounding = choice<rt::ScaleRounding>(call, "scale_rounding", {"up", "down", "even"});
  options.inv_scale = inv_scale(call);
  options.amax_ceiling = call.real("amax_ceiling");
  options.q_max = call.real("q_max");
  options.formula = choice<rt::Formula>(call, "formula", {"ratio", "reciprocal", "divide"});
}

template <typename Options>
void set_norm(Case& call, Options& options) {
  if (!call.text("eps").empty()) options.eps = call.real("eps");
  if (call.integer("residual") != 0) options.residual = plain(call, "dtype");
  if (call.integer("residual_out") != 0) options.residual_out = plain(call, "dtype");
  options.weight_offset = call.real("weight_offset");
  options.round_before_weight = call.integer("round_before_weight") != 0;
  set_rotation(call, options);
}

template <typename Options>
void set_activation(Case& call, Options& options) {
  options.activation = choice<rt::Activation>(call, "activation", {"silu", "gelu_tanh", "swiglu_oai"});
  options.clamp = call.real("clamp");
  set_rotation(call, options);
}

struct Quantized {
  Tensor q;
  Tensor scales;
};

/// Only gate and up may have gaps between their columns, so a "strided" case has them in no other tensor.
Tensor output(Case& call, DType dtype, const rt::Dims& shape) {
  return call.text("layout") == "strided" ? call.factors(dtype, shape) : call.data(dtype, shape);
}

/// A static quantiser has no scales.
Quantized quantized(Case& call) {
  rt::QuantizedLayoutOptions options{.q_type = call.dtype("out")};
  set_format(call, options);
  const auto [q, scales] = rt::quantized_layout(matrix(call), options);
  Quantized made{output(call, q.dtype, q.shape)};
  if (options.format == rt::Format::none && !call.text("inv_scale").empty()) return made;
  made.scales = call.factors(scales.dtype, scales.shape);
  if (call.text("scales") == "column_major") made.scales.strides = {1, call.integer("m")};
  return made;
}

}  // namespace

void hadamard(Case& call) {
  const Tensor x = plain(call, "dtype");
  const Tensor out = call.integer("in_place") != 0 ? x : plain(call, "out");
  rt::HadamardOptions options;
  set_rotation(call, options);
  options.post = {vector(call, "post0"), vector(call, "post1")};
  rt::hadamard(x, out, options);
}

void hadamard_quantize(Case& call) {
  const Tensor x = plain(call, "dtype");
  const auto [q, scales] = quantized(call);
  rt::HadamardQuantizeOptions options;
  set_rotation(call, options);
  set_quantizer(call, options);
  rt::hadamard_quantize(x, q, scales, options);
}

void quantize(Case& call) {
  const Tensor x = plain(call, "dtype");
  const auto [q, scales] = quantized(call);
  rt::QuantizeOptions options;
  set_quantizer(call, options);
  rt::quantize(x, q, scales, options);
}

void dequantize(Case& call) {
  const auto [q, scales] = quantized(call);
  rt::DequantizeOptions options{.inv_scale = inv_scale(call)};
  set_format(call, options);
  rt::dequantize(q, scales, plain(call, "dtype"), options);
}

void rms_norm(Case& call) {
  const Tensor x = plain(call, "dtype"), weight = vector(call, "weight"), out = plain(call, "out");
  rt::NormOptions options;
  set_norm(call, options);
  rt::rms_norm(x, weight, out, options);
}

void rms_norm_quantize(Case& call) {
  const Tensor x = plain(call, "dtype"), weight = vector(call, "weight");
  const auto [q, scales] = quantized(call);
  rt::NormQuantizeOptions options{.out = call.integer("normed") != 0 ? plain(call, "dtype") : Tensor{}};
  set_norm(call, options);
  set_quantizer(call, options);
  rt::rms_norm_quantize(x, weight, q, scales, options);
}

void act_and_mul(Case& call) {
  const Tensor gate = plain(call, "dtype"), up = plain(call, "dtype");
  const Tensor out = output(call, call.dtype("out"), matrix(call));
  rt::ActAndMulOptions options;
  set_activation(call, options);
  rt::act_and_mul(gate, up, out, options);
}

void act_and_mul_quantize(Case& call) {
  const Tensor gate = plain(call, "dtype"), up = plain(call, "dtype");
  const auto [q, scales] = quantized(call);
  rt::ActAndMulQuantizeOptions options;
  set_activation(call, options);
  set_quantizer(call, options);
  rt::act_and_mul_quantize(gate, up, q, scales, options);
}

void tensor_scale(Case& call) {
  const Tensor x = plain(call, "dtype"), scale = call.factors(DType::f32, {1});
  rt::tensor_scale(x, scale, {.q_max = call.real("q_max"), .amax_floor = call.real("amax_floor")});
}

}  // namespace digests

// The named calls. Each is a list of stages with a spelling of its own, which stored manifests and tuning files hold.
#include "ops/ops.h"
#include "ops/rows/op.h"

namespace rtk {
namespace {

using rows::RowOp;
using rows::StageSet;

constexpr StageSet act_and_mul = rows::bit_of(rows::make_act_and_mul),
                   add_residual = rows::bit_of(rows::make_add_residual);
constexpr StageSet rms_norm = rows::bit_of(rows::make_rms_norm), early_store = rows::bit_of(rows::make_early_store);
constexpr StageSet rotate = rows::bit_of(rows::make_rotate), store = rows::bit_of(rows::make_store);
constexpr StageSet quantize = rows::bit_of(rows::make_quantize);

}  // namespace

// The options that every quantiser's call ends with, and its problem text.
#define RT_QUANTIZER \
  "group, amax_floor, pow2, format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula"
#define RT_QUANTIZER_FIELDS \
  "group amax_floor pow2 format scales scale_layout scale_rounding inv_scale amax_ceiling q_max formula per_matrix"

const Op& hadamard_op() {
  static const Op& op = *new RowOp(
      {.name = "hadamard",
       .stages = rotate | store,
       .spelling = {"x, out, *, width, pre, post, scale, matrix", "dtype out=to m heads n width matrix pre post scale"},
       .samples = {"dtype=bf16 m=8192 n=5120 width=128 post=f16,f32",
                   "dtype=f16 out=f32 m=8192 n=4096 width=1024 pre=bf16 scale=0.5",
                   "dtype=bf16 m=4096 n=8192 width=8192", "dtype=bf16 m=8192 n=5120 width=5120"}});
  return op;
}

const Op& hadamard_quantize_op() {
  static const Op& op =
      *new RowOp({.name = "hadamard_quantize",
                  .stages = rotate | quantize,
                  .spelling = {"x, q, scales, *, width, pre, scale, " RT_QUANTIZER ", matrix, per_matrix",
                               "dtype out=to m heads n width matrix pre scale " RT_QUANTIZER_FIELDS},
                  .samples = {"dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16",
                              "dtype=f16 out=e5m2fnuz m=8192 n=4096 width=64 group=32 amax_floor=0.0001 pow2=true",
                              "dtype=bf16 m=8192 n=2880 width=32 format=mxfp4 scale_layout=swizzled",
                              "dtype=bf16 out=i8 m=8192 n=3584 width=448 group=128"}});
  return op;
}

const Op& quantize_op() {
  static const Op& op = *new RowOp(
      {.name = "quantize",
       .stages = quantize,
       .spelling = {"x, q, scales, *, " RT_QUANTIZER ", per_matrix", "dtype out=to m heads n " RT_QUANTIZER_FIELDS},
       .samples = {"dtype=bf16 out=e4m3fnuz m=8192 n=7168 group=128", "dtype=f32 out=e5m2 m=8192 n=2880",
                   "dtype=bf16 m=8192 n=4096 format=int4", "dtype=bf16 m=8192 n=4097",
                   "dtype=f16 out=i8 m=8192 n=4096 inv_scale=true",
                   "dtype=bf16 m=64 heads=100 n=2880 format=mxfp8 scale_layout=swizzled per_matrix=true",
                   "dtype=bf16 m=8192 n=8192 format=nvfp4 inv_scale=true"}});
  return op;
}

const Op& rms_norm_op() {
  static const Op& op = *new RowOp({.name = "rms_norm",
                                    .stages = add_residual | rms_norm | rotate | store,
                                    .optional = add_residual | rotate,
                                    .spelling = {"x, weight, out, *, eps, residual, residual_out, weight_offset, "
                                                 "round_before_weight, width, pre, scale, matrix",
                                                 "dtype out=to m heads n weight eps residual=add_residual.present "
                                                 "weight_offset round_before_weight width matrix pre scale"},
                                    .samples = {"dtype=bf16 m=8192 n=4096 residual=true round_before_weight=true",
                                                "dtype=bf16 m=8192 n=2884 residual=true"}});
  return op;
}

const Op& rms_norm_quantize_op() {
  static const Op& op =
      *new RowOp({.name = "rms_norm_quantize",
                  .stages = add_residual | rms_norm | early_store | rotate | quantize,
                  .optional = add_residual | early_store | rotate,
                  .spelling = {"x, weight, q, scales, *, out, eps, residual, residual_out, weight_offset, "
                               "round_before_weight, width, pre, scale, " RT_QUANTIZER ", matrix, per_matrix",
                               "dtype out=quantize.to m heads n weight eps residual=add_residual.present weight_offset "
                               "round_before_weight normed=store.present width matrix pre scale " RT_QUANTIZER_FIELDS},
                  .samples = {"dtype=bf16 m=8192 n=4096 residual=true width=128",
                              "dtype=f16 m=8192 n=2880 weight=f32 weight_offset=1 normed=true group=128"}});
  return op;
}

const Op& act_and_mul_op() {
  static const Op& op =
      *new RowOp({.name = "act_and_mul",
                  .stages = act_and_mul | rotate | store,
                  .optional = rotate,
                  .spelling = {"gate, up, out, *, activation, clamp, width, pre, scale, matrix",
                               "dtype out=to m heads n activation clamp interleaved width matrix pre scale"},
                  .samples = {"dtype=bf16 m=8192 n=14336",
                              "dtype=bf16 m=8192 n=2880 activation=swiglu_oai clamp=7 interleaved=true"}});
  return op;
}

const Op& act_and_mul_quantize_op() {
  static const Op& op = *new RowOp(
      {.name = "act_and_mul_quantize",
       .stages = act_and_mul | rotate | quantize,
       .optional = rotate,
       .spelling = {"gate, up, q, scales, *, activation, clamp, width, pre, scale, " RT_QUANTIZER
                    ", matrix, per_matrix",
                    "dtype out=to m heads n activation clamp interleaved width matrix pre scale " RT_QUANTIZER_FIELDS},
       .samples = {"dtype=bf16 m=8192 n=14336 width=128", "dtype=f16 m=8192 n=15360 activation=gelu_tanh group=128",
                   "dtype=bf16 m=8192 n=2880 format=mxfp8 scale_layout=packed scale_rounding=down"}});
  return op;
}

std::span<const RowOp* const> rows::named_row_ops() {
  const auto as_row_op = [](const Op& op) { return static_cast<const RowOp*>(&op); };
  static const std::array ops{as_row_op(hadamard_op()),
                              as_row_op(hadamard_quantize_op()),
                              as_row_op(quantize_op()),
                              as_row_op(rms_norm_op()),
                              as_row_op(rms_norm_quantize_op()),
                              as_row_op(act_and_mul_op()),
                              as_row_op(act_and_mul_quantize_op())};
  return ops;
}

}  // namespace rtk

// A new op gets an entry here, and a new option a place in its op's entry. device/entry_points_test.cpp does the rest.
#include "support/typed_calls.h"

#include "rt/rows.h"

namespace test {
namespace {

/// Fills in what the options of every quantiser end with, in C or C++.
template <typename Options>
Options with_quantizer(NamedValues& v, Options options) {
  const auto set = [&]<typename Member>(Member& member, const std::string& name) {
    const Member value = v[name];
    member = value;
  };
  if constexpr (requires { options.struct_size; }) options.struct_size = sizeof(options);
  set(options.group, "group");
  set(options.amax_floor, "amax_floor");
  set(options.pow2, "pow2");
  set(options.format, "format");
  set(options.scale_layout, "scale_layout");
  set(options.scale_rounding, "scale_rounding");
  set(options.inv_scale, "inv_scale");
  set(options.amax_ceiling, "amax_ceiling");
  set(options.q_max, "q_max");
  set(options.formula, "formula");
  set(options.per_matrix, "per_matrix");
  if constexpr (requires { options.matrix.handle(); }) {
    options.matrix = v["matrix"].matrix();
  } else if constexpr (requires { options.matrix; }) {
    options.matrix = v["matrix"];
  }
  return options;
}

}  // namespace

const std::map<std::string_view, TypedCalls> typed_calls{
    {"transpose_copy",
     {[](NamedValues& v) { return rt_transpose_copy(v["src"], v["dst"], v.c_launch); },
      [](NamedValues& v) { rt::transpose_copy(v["src"], v["dst"], v.launch); }}},
    {"transpose_add",
     {[](NamedValues& v) { return rt_transpose_add(v["src"], v["dst"], v.c_launch); },
      [](NamedValues& v) { rt::transpose_add(v["src"], v["dst"], v.launch); }}},
    {"transpose_quantize",
     {[](NamedValues& v) {
        const rt_transpose_quantize_options options{
            .struct_size = sizeof(options), .inv_scale = v["inv_scale"], .amax = v["amax"]};
        return rt_transpose_quantize(v["src"], v["q"], v["q_t"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::transpose_quantize(v["src"], v["q"], v["q_t"], {.inv_scale = v["inv_scale"], .amax = v["amax"]}, v.launch);
      }}},
    {"hadamard",
     {[](NamedValues& v) {
        const rt_hadamard_options options{.struct_size = sizeof(options),
                                          .scale = v["scale"],
                                          .width = v["width"],
                                          .pre = {v["pre[0]"], v["pre[1]"]},
                                          .post = {v["post[0]"], v["post[1]"]},
                                          .matrix = v["matrix"]};
        return rt_hadamard(v["x"], v["out"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::hadamard(v["x"], v["out"],
                     {.width = v["width"],
                      .pre = {v["pre[0]"], v["pre[1]"]},
                      .post = {v["post[0]"], v["post[1]"]},
                      .scale = v["scale"],
                      .matrix = v["matrix"].matrix()},
                     v.launch);
      }}},
    {"hadamard_quantize",
     {[](NamedValues& v) {
        const auto options = with_quantizer(
            v,
            rt_hadamard_quantize_options{.scale = v["scale"], .width = v["width"], .pre = {v["pre[0]"], v["pre[1]"]}});
        return rt_hadamard_quantize(v["x"], v["q"], v["scales"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::hadamard_quantize(v["x"], v["q"], v["scales"],
                              with_quantizer(v, rt::HadamardQuantizeOptions{.width = v["width"],
                                                                            .pre = {v["pre[0]"], v["pre[1]"]},
                                                                            .scale = v["scale"]}),
                              v.launch);
      }}},
    {"quantize",
     {[](NamedValues& v) {
        const auto options = with_quantizer(v, rt_quantize_options{});
        return rt_quantize(v["x"], v["q"], v["scales"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::quantize(v["x"], v["q"], v["scales"], with_quantizer(v, rt::QuantizeOptions{}), v.launch);
      }}},
    {"dequantize",
     {[](NamedValues& v) {
        const rt_dequantize_options options{.struct_size = sizeof(options),
                                            .format = v["format"],
                                            .group = v["group"],
                                            .scale_layout = v["scale_layout"],
                                            .inv_scale = v["inv_scale"],
                                            .per_matrix = v["per_matrix"],
                                            .group_rows = v["group_rows"]};
        return rt_dequantize(v["q"], v["scales"], v["out"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::dequantize(v["q"], v["scales"], v["out"],
                       {.format = v["format"],
                        .group = v["group"],
                        .scale_layout = v["scale_layout"],
                        .inv_scale = v["inv_scale"],
                        .per_matrix = v["per_matrix"],
                        .group_rows = v["group_rows"]},
                       v.launch);
      }}},
    {"tensor_scale",
     {[](NamedValues& v) {
        const rt_tensor_scale_options options{
            .struct_size = sizeof(options), .q_max = v["q_max"], .amax_floor = v["amax_floor"]};
        return rt_tensor_scale(v["x"], v["scale"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::tensor_scale(v["x"], v["scale"], {.q_max = v["q_max"], .amax_floor = v["amax_floor"]}, v.launch);
      }}},
    {"rms_norm",
     {[](NamedValues& v) {
        const rt_norm_options options{.struct_size = sizeof(options),
                                      .eps = v["eps"],
                                      .residual = v["residual"],
                                      .residual_out = v["residual_out"],
                                      .weight_offset = v["weight_offset"],
                                      .round_before_weight = v["round_before_weight"],
                                      .scale = v["scale"],
                                      .width = v["width"],
                                      .pre = {v["pre[0]"], v["pre[1]"]},
                                      .matrix = v["matrix"]};
        return rt_rms_norm(v["x"], v["weight"], v["out"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::rms_norm(v["x"], v["weight"], v["out"],
                     {.eps = v["eps"],
                      .residual = v["residual"],
                      .residual_out = v["residual_out"],
                      .weight_offset = v["weight_offset"],
                      .round_before_weight = v["round_before_weight"],
                      .width = v["width"],
                      .pre = {v["pre[0]"], v["pre[1]"]},
                      .scale = v["scale"],
                      .matrix = v["matrix"].matrix()},
                     v.launch);
      }}},
    {"rms_norm_quantize",
     {[](NamedValues& v) {
        const auto options = with_quantizer(v, rt_norm_quantize_options{.eps = v["eps"],
                                                                        .out = v["out"],
                                                                        .residual = v["residual"],
                                                                        .residual_out = v["residual_out"],
                                                                        .weight_offset = v["weight_offset"],
                                                                        .round_before_weight = v["round_before_weight"],
                                                                        .scale = v["scale"],
                                                                        .width = v["width"],
                                                                        .pre = {v["pre[0]"], v["pre[1]"]}});
        return rt_rms_norm_quantize(v["x"], v["weight"], v["q"], v["scales"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::rms_norm_quantize(v["x"], v["weight"], v["q"], v["scales"],
                              with_quantizer(v, rt::NormQuantizeOptions{.out = v["out"],
                                                                        .eps = v["eps"],
                                                                        .residual = v["residual"],
                                                                        .residual_out = v["residual_out"],
                                                                        .weight_offset = v["weight_offset"],
                                                                        .round_before_weight = v["round_before_weight"],
                                                                        .width = v["width"],
                                                                        .pre = {v["pre[0]"], v["pre[1]"]},
                                                                        .scale = v["scale"]}),
                              v.launch);
      }}},
    {"act_and_mul",
     {[](NamedValues& v) {
        const rt_act_and_mul_options options{.struct_size = sizeof(options),
                                             .activation = v["activation"],
                                             .clamp = v["clamp"],
                                             .scale = v["scale"],
                                             .width = v["width"],
                                             .pre = {v["pre[0]"], v["pre[1]"]},
                                             .matrix = v["matrix"]};
        return rt_act_and_mul(v["gate"], v["up"], v["out"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::act_and_mul(v["gate"], v["up"], v["out"],
                        {.activation = v["activation"],
                         .clamp = v["clamp"],
                         .width = v["width"],
                         .pre = {v["pre[0]"], v["pre[1]"]},
                         .scale = v["scale"],
                         .matrix = v["matrix"].matrix()},
                        v.launch);
      }}},
    {"act_and_mul_quantize",
     {[](NamedValues& v) {
        const auto options = with_quantizer(v, rt_act_and_mul_quantize_options{.activation = v["activation"],
                                                                               .clamp = v["clamp"],
                                                                               .scale = v["scale"],
                                                                               .width = v["width"],
                                                                               .pre = {v["pre[0]"], v["pre[1]"]}});
        return rt_act_and_mul_quantize(v["gate"], v["up"], v["q"], v["scales"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::act_and_mul_quantize(v["gate"], v["up"], v["q"], v["scales"],
                                 with_quantizer(v, rt::ActAndMulQuantizeOptions{.activation = v["activation"],
                                                                                .clamp = v["clamp"],
                                                                                .width = v["width"],
                                                                                .pre = {v["pre[0]"], v["pre[1]"]},
                                                                                .scale = v["scale"]}),
                                 v.launch);
      }}},
    {"copy",
     {[](NamedValues& v) { return rt_copy(v["src"], v["dst"], v.c_launch); },
      [](NamedValues& v) { rt::copy(v["src"], v["dst"], v.launch); }}},
    {"reduce_into",
     {[](NamedValues& v) { return rt_reduce_into(v["src"], v["dst"], v["op"], v.c_launch); },
      [](NamedValues& v) { rt::reduce_into(v["src"], v["dst"], v["op"], v.launch); }}},
    {"grouped_transpose",
     {[](NamedValues& v) {
        const rt_grouped_transpose_options options{
            .struct_size = sizeof(options), .dtype = v["dtype"], .workspace = v["workspace"]};
        return rt_grouped_transpose(v["table"], &options, v.c_launch);
      },
      [](NamedValues& v) {
        rt::grouped_transpose(v["table"], {.dtype = v["dtype"], .workspace = v["workspace"]}, v.launch);
      }}},
    {"all_reduce",
     {[](NamedValues& v) { return rt_all_reduce(v["communicator"], v["x"], v["out"], v.c_launch); },
      [](NamedValues& v) { rt::all_reduce(v["communicator"], v["x"], v["out"], v.launch); }}},
    {"all_reduce_rmsnorm",
     {[](NamedValues& v) {
        const rt_rmsnorm_options options{
            .struct_size = sizeof(options), .eps = v["eps"], .q = v["q"], .scales = v["scales"]};
        return rt_all_reduce_rmsnorm(v["communicator"], v["x"], v["residual"], v["weight"], v["out"], &options,
                                     v.c_launch);
      },
      [](NamedValues& v) {
        rt::all_reduce_rmsnorm(v["communicator"], v["x"], v["residual"], v["weight"], v["out"],
                               {.eps = v["eps"], .q = v["q"], .scales = v["scales"]}, v.launch);
      }}},
};

}  // namespace test

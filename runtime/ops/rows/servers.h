// The quantisers of vLLM, SGLang and DeepGEMM, by the names that `like=` takes.
#pragma once

#include <string_view>

namespace rtk::rows {

struct ServersQuantizer {
  std::string_view name;
  std::string_view options;
};

/// docs/quantisation.md says how closely each matches. The floors are 2^-9 and 448e-10.
inline constexpr ServersQuantizer servers_quantizers[] = {
    {"vllm_per_token", "formula=divide amax_floor=0.001953125"},
    {"vllm_per_token_pytorch", "formula=reciprocal amax_floor=0.001953125"},
    {"vllm_per_group", "group=128 formula=reciprocal amax_floor=1e-10"},
    {"vllm_per_group_ue8m0", "group=128 pow2=true amax_floor=448e-10"},
    {"vllm_per_group_pytorch", "group=128 formula=divide amax_floor=0.001953125"},
    {"vllm_per_group_pytorch_ue8m0", "group=128 pow2=true amax_floor=0.001953125"},
    {"vllm_per_tensor", "formula=reciprocal"},
    {"vllm_static", "formula=reciprocal static=true"},
    {"vllm_int8_per_token", "to=i8"},
    {"vllm_int8_per_group", "to=i8 group=128 amax_floor=1e-10"},
    {"vllm_mxfp4", "format=mxfp4 scale_rounding=even"},
    {"vllm_nvfp4", "format=nvfp4"},
    {"sglang_per_token", "formula=reciprocal"},
    {"sglang_per_group", "group=128 amax_floor=1e-10"},
    {"sglang_per_group_ue8m0", "group=128 pow2=true amax_floor=1e-10"},
    {"sglang_static", "formula=reciprocal static=true"},
    {"sglang_int8_per_token", "to=i8 amax_floor=1e-10"},
    {"sglang_int8_per_group", "to=i8 group=128 amax_floor=1e-10"},
    {"sglang_mxfp8", "format=mxfp8"},
    {"deepgemm_per_group", "group=128 formula=reciprocal amax_floor=1e-4"},
    {"deepgemm_per_group_ue8m0", "group=128 pow2=true amax_floor=1e-4"},
    {"deepgemm_per_block", "formula=reciprocal amax_floor=1e-4"},
    {"deepgemm_fp4", "format=mxfp4"},
};

}  // namespace rtk::rows

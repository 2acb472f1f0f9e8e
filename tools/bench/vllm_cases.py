"""The vLLM benchmark's models and engines. A case is `dense`, `moe` or `glm`, then any of -block, -bf16 and -kv8."""

from typing import Any

CASES = ("dense", "dense-kv8", "dense-block", "dense-bf16", "moe", "moe-block")
# `fused` has vLLM's hand-written kernels in place of Inductor's. It shows how far two right answers lie apart.
VARIANTS = ("stock", "rtk", "fused")
BATCHES = (1, 32)
CONTEXT = 512
PREFILL = 8192
LAYERS = 4
READY = "The engine is ready."

# The vocabulary is small because the last product lies outside what is measured.
_QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_hidden_layers": LAYERS,
    "vocab_size": 16384,
    "rope_theta": 1e6,
    "max_position_embeddings": 40960,
}
_QWEN3_30B_A3B = _QWEN3_8B | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
# It has what the others lack: a partial RoPE, a grouped router with a bias, and a shared expert.
_GLM = _QWEN3_8B | {
    "architectures": ["Glm4MoeForCausalLM"],
    "model_type": "glm4_moe",
    "hidden_size": 2048,
    "partial_rotary_factor": 0.5,
    "first_k_dense_replace": 1,
    "n_routed_experts": 64,
    "n_shared_experts": 1,
    "n_group": 8,
    "topk_group": 4,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
}


def _quantization(flags: list[str]) -> dict[str, Any]:
    unquantised = ["lm_head", *(f"model.layers.{layer}.mlp.gate" for layer in range(LAYERS))]
    if "block" in flags:
        blocks = {"weight_block_size": [128, 128], "modules_to_not_convert": unquantised}
        return {"quant_method": "fp8", "activation_scheme": "dynamic"} | blocks
    fp8 = {"type": "float", "num_bits": 8, "symmetric": True}
    scheme = {
        "targets": ["Linear"],
        "weights": fp8 | {"strategy": "channel", "dynamic": False},
        "input_activations": fp8 | {"strategy": "token", "dynamic": True},
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": unquantised,
        "config_groups": {"all": scheme},
    }


def model_config(case: str) -> dict[str, Any]:
    model, *flags = case.split("-")
    config = {"dense": _QWEN3_8B, "moe": _QWEN3_30B_A3B, "glm": _GLM}[model]
    return config if "bf16" in flags else config | {"quantization_config": _quantization(flags)}


def engine_options(case: str, variant: str) -> dict[str, Any]:
    compilation: dict[str, Any] = {"cudagraph_capture_sizes": [*BATCHES]}
    if variant == "fused":
        compilation["custom_ops"] = ["+rms_norm", "+quant_fp8", "+silu_and_mul", "+rotary_embedding"]
        compilation["pass_config"] = {"fuse_norm_quant": True, "fuse_act_quant": True}
    return {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "dtype": "bfloat16",
        "kv_cache_dtype": "fp8" if "kv8" in case else "auto",
        "max_model_len": PREFILL + 16,
        "max_num_batched_tokens": PREFILL,
        "max_num_seqs": max(BATCHES),
        "kv_cache_memory_bytes": 1 << 29,
        "gpu_memory_utilization": 0.03,  # It is only checked to be free, and the other engines share the card.
        "async_scheduling": False,
        "enable_prefix_caching": False,
        "compilation_config": compilation,
    }

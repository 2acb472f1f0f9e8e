"""vLLM's mixtures of experts: what a layer's router and quantisers compute, and its own grouped products."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rtkernels.vllm._internals.lookup import Layer, check_parameters, find, is_exactly
from rtkernels.vllm._report import LeftAlone

# Nearly every name below differs in other releases.
_RELEASES = ("0.26.",)

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh")


def is_experts(layer: Layer, config: Any) -> bool:
    if not is_exactly(layer, "MoERunner"):
        return False
    release, parallel = importlib.import_module("vllm").__version__, layer.moe_config.moe_parallel_config
    if not release.startswith(_RELEASES):
        raise LeftAlone(f"they have not been run on vLLM {release}")
    if max(parallel.tp_size, parallel.ep_size, parallel.dp_size, parallel.pcp_size) > 1 or parallel.enable_eplb:
        raise LeftAlone("they are spread over several GPUs")
    if config.lora_config is not None or config.model_config.enable_return_routed_experts:
        raise LeftAlone("they have adapters, or report their choices")
    if layer.routed_experts.apply_router_weight_on_input or layer._quant_method.has_unpadded_output:
        raise LeftAlone("they weight or pad their input")
    return True


def router_options(layer: Layer) -> dict[str, Any]:
    """The keywords of `route`."""
    router = layer.router
    if not is_exactly(router, "FusedTopKRouter", "GroupedTopKRouter"):
        raise LeftAlone(f"no router computes {type(router).__name__}")
    options = {"k": router.top_k, "renormalize": router.renormalize, "scoring": router.scoring_func}
    if is_exactly(router, "FusedTopKRouter"):
        return options
    bias, groups = router.e_score_correction_bias, router.num_expert_group
    if (bias is None and groups > 1) or router.global_num_experts <= groups or router.global_num_experts % groups:
        raise LeftAlone("their groups are not ranked by their two best experts")
    return options | {
        "groups": groups,
        "keep_groups": router.topk_group,
        "factor": router.routed_scaling_factor,
        "bias": bias,
    }


class _Products:
    """The two grouped products of a layer. `quantizer` is the stage before each, or None."""

    def __init__(self, layer: Layer, experts: Any) -> None:
        self._layer, self._experts, self._quantization = layer.routed_experts, experts, experts.quant_config
        own, activation = self._quantization, self._layer.activation.value
        if activation not in _ACTIVATIONS or own.gemm1_clamp_limit is not None:
            raise LeftAlone(f"their activation is {activation}, or is clamped")
        self.activation = f"act_and_mul activation={activation}"
        self.experts, self.hidden, self.intermediate = self._layer.w2_weight.shape
        self.device = self._layer.w2_weight.device
        self.group = own.block_shape[1] if own.block_shape else 0
        self.quantizer = None
        if own.use_fp8_w8a8 and own.a1_scale is None and own.per_act_token_quant:
            self.quantizer = "quantize like=vllm_per_token"
        elif own.use_fp8_w8a8 and own.a1_scale is None and self.group:
            power_of_two = "_ue8m0" * find("utils.deep_gemm:is_deep_gemm_e8m0_used")()
            self.quantizer = f"quantize like=vllm_per_group{power_of_two} group={self.group}"
        elif own.quant_dtype is not None or own.weight_quant_dtype is not None:
            raise LeftAlone("they are not fp8 with a scale for each token or group")

    def _weights(self, which: int) -> tuple[Tensor, Tensor | None]:
        return (
            (self._layer.w2_weight, self._experts.w2_scale)
            if which
            else (self._layer.w13_weight, self._experts.w1_scale)
        )


class CutlassProducts(_Products):
    """They take rows that are packed by expert."""

    def __init__(self, layer: Layer, experts: Any) -> None:
        super().__init__(layer, experts)
        self._offsets = self._layer.w2_weight.new_zeros(self.experts + 1, dtype=torch.int64)
        self.ends = self._offsets[1:]
        self._starts = self._offsets[:-1]
        self._sizes = self._offsets.new_empty((2, self.experts, 3), dtype=torch.int32).unbind()
        self._strides = (experts.ab_strides1, experts.c_strides1), (experts.ab_strides2, experts.c_strides2)

    def find_sizes(self, rows: int) -> None:
        """Once `ends` has been written. With up to 64 rows, the product swaps its operands."""
        torch.ops._C.get_cutlass_moe_mm_problem_sizes_from_expert_offsets(
            self._offsets, *self._sizes, self.intermediate, self.hidden, rows <= 64
        )

    def multiply(self, which: int, q: Tensor, scales: Tensor, out: Tensor) -> None:
        (weight, weight_scales), (of_inputs, of_out) = self._weights(which), self._strides[which]
        torch.ops._C.cutlass_moe_mm(out, q, weight, scales, weight_scales, self._starts, self._sizes[which], of_inputs,
                                    of_inputs, of_out, True, self._experts.per_out_ch_quant)  # fmt: skip


class TritonProducts(_Products):
    """They find their rows through a sorted list. The second applies the router's weights."""

    def __init__(self, layer: Layer, experts: Any) -> None:
        super().__init__(layer, experts)
        self._launch = find("model_executor.layers.fused_moe.fused_moe:invoke_fused_moe_triton_kernel")
        self._choose = find("model_executor.layers.fused_moe.fused_moe:try_get_optimal_moe_config")
        self._language = find("triton_utils:tl")
        self._no_end = self._layer.w2_weight.new_full((1,), 2**31 - 1, dtype=torch.int32)

    def config(self, x: Tensor, k: int) -> tuple[dict[str, int], int]:
        """With the `align` of its sorted list, or 0 if there are so few choices that each gets a block of its own."""
        name = self._quantization.config_name(torch.float8_e4m3fn if self.quantizer else x.dtype)
        shapes = self._layer.w13_weight.shape, self._layer.w2_weight.shape
        config = self._choose(*shapes, k, name, len(x), block_shape=self._quantization.block_shape)
        return config, 0 if 4 * k * len(x) <= self.experts else config["BLOCK_SIZE_M"]

    def multiply(
        self, which: int, q: Tensor, scales: Tensor | None, out: Tensor, routed: Any, config: dict[str, int]
    ) -> None:
        (weight, weight_scales), own = self._weights(which), self._quantization
        order = (None, routed.ids.view(-1), self._no_end)
        if routed.sorted_ids is not None:
            order = (routed.sorted_ids, routed.block_experts, routed.padded_total)
        self._launch(
            q, weight, out, scales, weight_scales, routed.weights if which else None, *order, bool(which),
            1 if which else routed.ids.shape[1], config,
            compute_type=self._language.float16 if out.dtype == torch.float16 else self._language.bfloat16,
            use_fp8_w8a8=own.use_fp8_w8a8, use_int8_w8a8=False, use_int8_w8a16=False, use_int4_w4a16=False,
            per_channel_quant=own.per_act_token_quant, block_shape=own.block_shape,
            B_bias=own.w2_bias if which else own.w1_bias,
        )  # fmt: skip


def products_of(layer: Layer) -> CutlassProducts | TritonProducts:
    kernel = layer._quant_method.moe_kernel
    experts = None if kernel is None else kernel.fused_experts
    if is_exactly(experts, "TritonOrCutlassExperts") and not experts.is_sm100:  # type: ignore[union-attr]
        experts = experts.experts  # type: ignore[union-attr]
    if layer.moe_config.in_dtype in (torch.bfloat16, torch.float16):
        if is_exactly(experts, "CutlassExpertsFp8"):
            return CutlassProducts(layer, experts)
        if is_exactly(experts, "TritonExperts"):
            return TritonProducts(layer, experts)
    raise LeftAlone(f"their products are {type(experts).__name__}")


def has_shared_expert(layer: Layer) -> bool:
    return layer._shared_experts is not None


def replace_steps(layer: Layer, run: Callable[[Tensor, Tensor], list[Tensor]], enter: Callable[..., Any]) -> None:
    """`run(x, logits)` replaces the routed experts, and `enter(x, logits, shared_x, name)` the operator."""
    check_parameters(layer._apply_quant_method, "hidden_states", "router_logits", "shared_experts_input", "input_ids")
    order = find("model_executor.layers.fused_moe.runner.shared_experts:SharedExpertsOrder")

    def apply(hidden_states: Tensor, router_logits: Tensor, shared_experts_input: Any, input_ids: Any = None) -> Any:
        layer._maybe_apply_shared_experts(shared_experts_input, order.NO_OVERLAP)
        results = run(hidden_states, router_logits)
        layer._maybe_apply_shared_experts(shared_experts_input, order.MULTI_STREAM_OVERLAPPED)
        return layer._shared_experts.output if has_shared_expert(layer) else None, results

    layer._apply_quant_method = apply
    layer._forward_entry = lambda x, logits, shared_x, input_ids, name, unpadded: enter(x, logits, shared_x, name)


def forward(layer_name: Any, x: Tensor, logits: Tensor, shared_x: Tensor | None) -> list[Tensor]:
    """The results of `run`, and then that of the shared expert, if there is one."""
    runner = importlib.import_module("vllm.model_executor.layers.fused_moe.runner.moe_runner")
    results = runner._moe_forward(x, logits, shared_x, None, layer_name, 0)
    return [*results[1], results[0]] if isinstance(results, tuple) else list(results)

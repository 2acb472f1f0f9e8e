"""vLLM's norms, activations, RoPE and quantisers. Each is a CustomOp, which picks its `forward` when it is made."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any
from unittest import mock

from rtkernels.vllm._internals.lookup import Layer, check_parameters, find
from rtkernels.vllm._report import LeftAlone


def listing_layers(work: Callable[[], Any]) -> Callable[[], tuple[Any, list[Layer]]]:
    """The work, which then also returns the layers that it made. No walk of the model finds its quantisers."""
    custom_op = find("model_executor.custom_op:CustomOp")
    layers, original = [], custom_op.__init__

    def noting(self: Layer, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        layers.append(self)

    def listing() -> tuple[Any, list[Layer]]:
        with mock.patch.object(custom_op, "__init__", noting):
            return work(), layers

    return listing


def wrap_layer(layer: Layer, wrap: Callable[[Any], Any]) -> None:
    layer._forward_method = wrap(layer._forward_method)


def _is_a(layer: Layer, path: str, *parameters: str) -> bool:
    """A subclass counts, unless it computes something of its own."""
    if not any(base.__name__ == path.split(":")[1] for base in type(layer).__mro__):
        return False
    base = find(f"model_executor.layers.{path}")
    check_parameters(base.forward_native, *parameters)
    if type(layer).forward_native is not base.forward_native:
        raise LeftAlone(f"{type(layer).__name__} has a formula of its own")
    return True


def norm_stage(layer: Layer) -> str | None:
    """The stage that computes what the layer does with its `weight`, or None if it is no norm."""
    if _is_a(layer, "layernorm:GemmaRMSNorm", "x", "residual"):
        return f"rms_norm eps={layer.variance_epsilon} weight_offset=1"
    if not _is_a(layer, "layernorm:RMSNorm", "x", "residual"):
        return None
    if layer.variance_size_override is not None or not layer.has_weight:
        raise LeftAlone("they have no weight, or measure only part of a row")
    return f"rms_norm eps={layer.variance_epsilon}"


def activation_stage(layer: Layer) -> tuple[str, bool] | None:
    """The stage, and whether the gate's columns alternate with the others."""
    if _is_a(layer, "activation:SiluAndMul", "x"):
        return "act_and_mul", False
    if _is_a(layer, "activation:GeluAndMul", "x"):
        return f"act_and_mul activation={'gelu_tanh' if layer.approximate == 'tanh' else 'gelu'}", False
    if _is_a(layer, "activation:SwigluOAIAndMul", "x") and layer.alpha == 1.702:
        return f"act_and_mul activation=swiglu_oai clamp={layer.limit}", True
    if "AndMul" in type(layer).__name__ or "MulAnd" in type(layer).__name__:
        raise LeftAlone(f"no stage computes {type(layer).__name__}")
    return None


def rope_stage(layer: Layer) -> str | None:
    """The stage that computes what the layer does with its `cos_sin_cache`, on heads of its `head_size`."""
    if not _is_a(layer, "rotary_embedding.base:RotaryEmbedding", "positions", "query", "key"):
        return None
    return f"rope style={'neox' if layer.is_neox_style else 'interleaved'}"


@dataclasses.dataclass(frozen=True)
class Quantizer:
    stage: str
    is_static: bool = False
    scales: str = "rows"  # As _steps.py names the layouts.


def fp8_quantizer(layer: Layer) -> Quantizer | None:
    """vLLM's kernels and their PyTorch forms differ in the last bit, so it depends on which the layer would run."""
    if not _is_a(layer, "quantization.input_quant_fp8:QuantFP8", "x", "scale", "scale_ub", "use_triton"):
        return None
    is_kernel = getattr(layer._forward_method, "__func__", None) is type(layer).forward_cuda
    if layer.num_token_padding is not None:
        raise LeftAlone("their product wants padded rows")
    if layer.static:
        return Quantizer("quantize like=vllm_static", is_static=True)
    if not layer.is_group_quant:
        if not layer.use_per_token_if_dynamic:
            raise LeftAlone("they find one scale for a whole tensor")
        return Quantizer("quantize like=vllm_per_token" + "_pytorch" * (not is_kernel))
    like = "vllm_per_group" + "_pytorch" * (not is_kernel) + "_ue8m0" * layer.use_ue8m0
    stage = f"quantize like={like} group={layer.group_size}"
    formats = find("utils.deep_gemm:DeepGemmQuantScaleFMT")
    if is_kernel and layer.use_ue8m0 and layer.use_deep_gemm_supported and formats.from_oracle() == formats.UE8M0:
        return Quantizer(f"{stage} scale_layout=packed", scales="packed")
    if not layer.column_major_scales:
        return Quantizer(stage)
    return Quantizer(stage, scales="aligned_columns" if is_kernel and layer.tma_aligned_scales else "columns")


def wrap_int8_quantizer(wrap: Callable[[Any], Any]) -> None:
    """It is a function, which its callers look up in its module."""
    module = importlib.import_module("vllm._custom_ops")
    check_parameters(module.scaled_int8_quant, "input", "scale", "azp", "symmetric")
    module.scaled_int8_quant = wrap(module.scaled_int8_quant)  # type: ignore[attr-defined]


def unfuse_activations() -> None:
    """Newer releases call a kernel of their own for silu with some fp8 quantisers, and then neither layer runs."""
    try:
        table = find("model_executor.layers.fusion.fused_act_quant:_FUSED_ACT_QUANT")
    except ModuleNotFoundError:
        return
    for activation, key in list(table):
        if activation.__name__ == "SiluAndMul" and "float8" in str(key.dtype):
            del table[activation, key]

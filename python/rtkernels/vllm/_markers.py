"""Makes a layer that is being compiled trace both our step and its own code, and `choose` between their results.

So whatever the pass does not take is exactly the code that vLLM would have run. Our step comes first, since vLLM's may
reuse the memory of its inputs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rtkernels.vllm._attention import attention_input, attentions_key
from rtkernels.vllm._internals import attention, engine, layers
from rtkernels.vllm._internals.layers import Quantizer
from rtkernels.vllm._internals.lookup import Layer
from rtkernels.vllm._report import standing_aside
from rtkernels.vllm._steps import choose, recipe_of, step

Forward = Callable[..., Any]

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def _may_mark(x: Tensor) -> bool:
    return bool(torch.compiler.is_compiling() and x.dtype in _FLOATS and 2 <= x.dim() <= 3)


def _norm(layer: Layer, stage: str) -> Callable[[Forward], Forward]:
    with_residual = f"add_residual | {stage}"

    def wrap(original: Forward) -> Forward:
        def forward(x: Tensor, residual: Tensor | None = None) -> Any:
            weight = layer.weight.data
            if not _may_mark(x) or weight.dtype not in (x.dtype, torch.float32) or weight.shape != x.shape[-1:]:
                return original(x, residual)
            if residual is None:
                return choose(step(stage, "x weight", [x, weight], "")[0], original(x))
            if residual.dtype != x.dtype or residual.dim() != x.dim():
                return original(x, residual)
            sums, out = step(with_residual, "x residual weight", [x, residual, weight], "")
            their_out, their_sums = original(x, residual)
            return choose(out, their_out), choose(sums, their_sums)

        return forward

    return wrap


def _activation(stage: str, is_interleaved: bool) -> Callable[[Forward], Forward]:
    def wrap(original: Forward) -> Forward:
        def forward(x: Tensor) -> Any:
            if not _may_mark(x):
                return original(x)
            half = x.shape[-1] // 2
            halves = [x[..., ::2], x[..., 1::2]] if is_interleaved else [x[..., :half], x[..., half:]]
            return choose(step(stage, "x up", halves, "")[0], original(x))

        return forward

    return wrap


def _rope(layer: Layer, stage: str) -> Callable[[Forward], Forward]:
    def turned(x: Tensor, positions: Tensor) -> Tensor:
        heads = x.view(x.shape[0], -1, layer.head_size)
        return step(stage, "x positions cos_sin", [heads, positions, layer.cos_sin_cache], "")[0]

    def wrap(original: Forward) -> Forward:
        def forward(positions: Tensor, query: Tensor, key: Tensor | None = None) -> Any:
            table = layer.cos_sin_cache
            if (
                key is None
                or not _may_mark(query)
                or positions.dim() != 1
                or table.dtype not in (query.dtype, torch.float32)
            ):
                return original(positions, query, key)
            if table.device != query.device or query.shape[0] != positions.shape[0]:
                return original(positions, query, key)
            ours = turned(query, positions), turned(key, positions)
            pairs = zip(ours, original(positions, query, key), strict=True)
            return tuple(choose(own, theirs.reshape(own.shape)).view(theirs.shape) for own, theirs in pairs)

        return forward

    return wrap


def _fp8(quantizer: Quantizer) -> Callable[[Forward], Forward]:
    stage, is_static, layout = quantizer.stage, quantizer.is_static, quantizer.scales

    def wrap(original: Forward) -> Forward:
        def forward(x: Tensor, scale: Any = None, scale_ub: Any = None, use_triton: bool = False) -> Any:
            q, scales = original(x, scale, scale_ub, use_triton)
            if not _may_mark(x) or x.dim() != 2 or scale_ub is not None:
                return q, scales
            if not is_static:
                ours = step(stage, "x", [x], layout)
                return choose(ours[0], q), choose(ours[1], scales)
            if scale.numel() != 1 or scale.dtype != torch.float32:
                return q, scales
            return choose(step(stage, "x static_scale", [x, scale], "")[0], q), scales

        return forward

    return wrap


def _int8(original: Forward) -> Forward:
    def quantize(input: Tensor, scale: Any = None, azp: Any = None, symmetric: bool = True) -> Any:
        q, scales, zero_points = original(input, scale, azp, symmetric)
        if not _may_mark(input) or scale is not None or not symmetric:
            return q, scales, zero_points
        ours = step("quantize like=vllm_int8_per_token", "x", [input], "rows")
        return choose(ours[0], q), choose(ours[1], scales), None

    return quantize


def mark_functions() -> None:
    """Once in a process."""
    with standing_aside("the int8 quantiser"):
        layers.wrap_int8_quantizer(_int8)
    with standing_aside("the activations that it fuses itself"):
        layers.unfuse_activations()


def mark(layer: Layer) -> None:
    """Making each recipe here finds a bad option before the compiler meets it."""
    with standing_aside("norms"):
        if stage := layers.norm_stage(layer):
            recipe_of(stage)
            layers.wrap_layer(layer, _norm(layer, stage))
    with standing_aside("activations"):
        if activation := layers.activation_stage(layer):
            recipe_of(activation[0])
            layers.wrap_layer(layer, _activation(*activation))
    with standing_aside("fp8 quantisers"):
        if quantizer := layers.fp8_quantizer(layer):
            recipe_of(quantizer.stage)
            layers.wrap_layer(layer, _fp8(quantizer))


def mark_attention(config: Any, custom_ops: list[Layer]) -> None:
    """Without a RoPE to join it, the cache's write gains nothing, and stays where it is."""
    ropes, marked = [], False
    for layer in custom_ops:
        with standing_aside("attention's input"):
            if stage := layers.rope_stage(layer):
                ropes.append((layer, stage))
    for layer in engine.named_layers(config) if ropes else ():
        with standing_aside("attention's input"):
            if attention.is_attention(layer):
                attention_input()
                attention.compile_cache_update_with_its_inputs(config)
                attention.wrap_key(layer, lambda key: attentions_key(key) if torch.compiler.is_compiling() else key)
                marked = True
    for layer, stage in ropes if marked else ():
        layers.wrap_layer(layer, _rope(layer, stage))

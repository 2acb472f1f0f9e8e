"""vLLM's attention layers, and their paged caches."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from rtkernels.vllm._internals.lookup import Layer, check_parameters, find, is_exactly, plain_name
from rtkernels.vllm._report import LeftAlone

# A decoder's attention on one of these takes its keys only from the cache, which this function of its module writes.
BACKENDS = {"FlashAttentionImpl": "reshape_and_cache_flash"}

_CACHE_UPDATE = "vllm::unified_kv_cache_update"
_FP8 = ("fp8", "fp8_e4m3")


def cache_update() -> Any:
    """The operator, which takes the key, the value and the layer's name, and returns an empty tensor."""
    return torch.ops.vllm.unified_kv_cache_update.default


def is_attention(layer: Layer) -> bool:
    if not is_exactly(layer, "Attention"):
        return False
    check_parameters(
        find("model_executor.layers.attention.attention:unified_kv_cache_update"), "key", "value", "layer_name"
    )
    if not is_exactly(layer.impl, *BACKENDS):
        raise LeftAlone(f"it has not been run with {type(layer.impl).__name__}")
    if layer.attn_type != "decoder" or getattr(layer.impl, "dcp_world_size", 1) > 1:
        raise LeftAlone("their attention reads keys that are not in the cache")
    if getattr(layer, "calculate_kv_scales", False) or layer.kv_cache_dtype not in (
        "auto",
        "bfloat16",
        "float16",
        *_FP8,
    ):
        raise LeftAlone(f"their cache is {layer.kv_cache_dtype}, or finds its own scales")
    return True


def wrap_key(layer: Layer, wrap: Callable[[Tensor], Tensor]) -> None:
    original = layer.forward

    def forward(query: Tensor, key: Tensor | None, value: Tensor | None, *others: Any, **keywords: Any) -> Any:
        return original(query, key if key is None else wrap(key), value, *others, **keywords)

    layer.forward = forward


def compile_cache_update_with_its_inputs(config: Any) -> None:
    """vLLM would cut the graph before it."""
    compilation = config.compilation_config
    compilation.splitting_ops = [name for name in compilation.splitting_ops if name != _CACHE_UPDATE]


@dataclasses.dataclass(frozen=True)
class Cache:
    """For keys and then values: [pages, page, heads, n], and the static scale of an fp8 cache."""

    rows: tuple[Tensor, Tensor]
    scales: tuple[Tensor, Tensor] | None


def _cache_of(layer: Layer, whole: Tensor, key: Tensor, value: Tensor, slots: Tensor) -> Cache | None:
    """Releases lay the cache out in different ways, so the back end is asked to write it, and is watched."""
    with mock.patch.object(sys.modules[type(layer.impl).__module__], BACKENDS[type(layer.impl).__name__]) as write:
        layer.impl.do_kv_cache_update(layer, key, value, whole, slots)
    if write.call_count != 1 or len(write.call_args.args) != 8:
        return None
    _, _, keys, values, _, dtype, *scales = write.call_args.args
    if keys.shape[2:] != key.shape[1:] or keys.stride(-1) != 1:
        return None
    if dtype not in _FP8:
        return Cache((keys, values), None) if keys.dtype == key.dtype else None
    by_head = [scale if scale.numel() == 1 else scale.view(-1, 1) for scale in scales]
    return Cache((keys.view(torch.float8_e4m3fn), values.view(torch.float8_e4m3fn)), (by_head[0], by_head[1]))


_find_context = functools.cache(lambda: find("model_executor.layers.attention.attention:get_attention_context"))


def cache_and_slots(layer_name: Any, key: Tensor, value: Tensor) -> tuple[Cache, Tensor] | None:
    """None in a run that has no cache yet, and for a cache that is not understood."""
    _, layer, whole, slots = _find_context()(plain_name(layer_name))
    if slots is None:
        return None
    if not hasattr(whole, "rtkernels_views"):
        whole.rtkernels_views = {}  # They end with the cache, which vLLM makes anew after measuring its memory.
    if layer not in whole.rtkernels_views:
        whole.rtkernels_views[layer] = _cache_of(layer, whole.detach(), key, value, slots)
    cache = whole.rtkernels_views[layer]
    return None if cache is None else (cache, slots)

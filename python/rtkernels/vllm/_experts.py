"""A mixture of experts, with our steps around vLLM's own products.

The operator leaves the experts' rows apart. The step that adds them is in the graph, to join the next norm.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from rtkernels.torch.functional import route
from rtkernels.vllm._internals import experts as theirs
from rtkernels.vllm._internals.lookup import Layer, type_of_layer_names
from rtkernels.vllm._steps import count_call, define, run_step, step


def _quantized(x: Tensor, rows: int, group: int) -> dict[str, Tensor]:
    groups = -(-x.shape[1] // group) if group else 1
    return {
        "q": x.new_empty((rows, x.shape[1]), dtype=torch.float8_e4m3fn),
        "scales": x.new_empty((rows, groups), dtype=torch.float32),
    }


def _activated(products: theirs.CutlassProducts | theirs.TritonProducts, both: Tensor) -> tuple[Tensor, Any]:
    halves = list(both.view(-1, both.shape[-1]).chunk(2, dim=1))
    if products.quantizer is None:
        return run_step(products.activation, "x up", halves, "")[0], None
    q, scales = run_step(f"{products.activation} | {products.quantizer}", "x up", halves, "rows")
    return q, scales


def _on_cutlass(products: theirs.CutlassProducts, router: dict[str, Any], x: Tensor, logits: Tensor) -> list[Tensor]:
    count_call("route | quantize")
    rows, recipe = len(x) * router["k"], f"{products.quantizer} scatter=true"
    routed = route(
        logits, layout="packed", ends=products.ends, x=x, recipe=recipe, pdl=True, **_quantized(x, rows, 0), **router
    )
    products.find_sizes(rows)
    both, parts = x.new_empty((rows, 2 * products.intermediate)), x.new_empty((rows, x.shape[1]))
    products.multiply(0, routed.q, routed.scales, both)
    products.multiply(1, *_activated(products, both), parts)
    return [parts, routed.rows, routed.weights]


def _on_triton(products: theirs.TritonProducts, router: dict[str, Any], x: Tensor, logits: Tensor) -> list[Tensor]:
    count_call("route | quantize" if products.quantizer else "route")
    config, align = products.config(x, router["k"])
    more: dict[str, Any] = {"layout": "sorted", "align": align} if align else {}
    if products.quantizer:
        more |= {"x": x, "recipe": products.quantizer} | _quantized(x, len(x), products.group)
    routed = route(logits, pdl=True, **more, **router)
    both, parts = (x.new_empty((len(x), router["k"], n)) for n in (2 * products.intermediate, x.shape[1]))
    products.multiply(0, more.get("q", x), more.get("scales"), both, routed, config)
    products.multiply(1, *_activated(products, both), parts, routed, config)
    return [parts]


def _allocate(
    x: Tensor, logits: Tensor, shared_x: Tensor | None, layer: Any, k: int, is_packed: bool, has_shared: bool
) -> list[Tensor]:
    tokens, n = x.shape
    results = [x.new_empty((tokens * k, n) if is_packed else (tokens, k, n))]
    if is_packed:
        results += [x.new_empty((tokens, k), dtype=dtype) for dtype in (torch.int32, torch.float32)]
    return [*results, torch.empty_like(shared_x)] if has_shared else results


@functools.cache
def _operator() -> Any:
    tensors, options = "Tensor x, Tensor logits, Tensor? shared_x", "int k, bool is_packed, bool has_shared"
    return define(
        f"experts({tensors}, {type_of_layer_names()} layer, {options}) -> Tensor[]",
        lambda x, logits, shared_x, layer, *_: theirs.forward(layer, x, logits, shared_x),
        _allocate,
    )


def take_over(layer: Layer) -> None:
    """Routing no tokens now finds whatever the library would refuse, while the layer can still stay vLLM's."""
    products, router, operator = theirs.products_of(layer), theirs.router_options(layer), _operator()
    route(torch.zeros((0, products.experts), device=products.device), **router)
    k, is_packed, has_shared = (
        router["k"],
        isinstance(products, theirs.CutlassProducts),
        theirs.has_shared_expert(layer),
    )

    def run(x: Tensor, logits: Tensor) -> list[Tensor]:
        if isinstance(products, theirs.CutlassProducts):
            return _on_cutlass(products, router, x, logits)
        return _on_triton(products, router, x.contiguous(), logits)

    def enter(x: Tensor, logits: Tensor, shared_x: Tensor | None, name: Any) -> Any:
        results = operator(x, logits, shared_x, name, k, is_packed, has_shared)
        (out,) = (
            step("combine", "x rows expert_weights", results[:3], "")
            if is_packed
            else step("combine", "x", results[:1], "")
        )
        return (results[-1], out) if has_shared else out

    theirs.replace_steps(layer, run, enter)

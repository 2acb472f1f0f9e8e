"""The plug-in's operators: `step`, which is a recipe that returns its results, and `choose`, which marks a choice."""

import functools

import torch
from torch import Tensor

from rtkernels.torch import Recipe
from rtkernels.torch._shapes import contiguous_rows
from rtkernels.vllm import _internals
from rtkernels.vllm._report import summary

_library = torch.library.Library("rtkernels_vllm", "DEF")


def define(schema: str, run: object, fake: object) -> torch._ops.OpOverload:
    name = _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"rtkernels_vllm::{name}", fake, lib=_library)
    return getattr(torch.ops.rtkernels_vllm, name).default


recipe_of = functools.cache(Recipe)


def count_call(text: str) -> None:
    if summary.is_counting:
        stages = " | ".join(stage.split()[0] for stage in text.split("|"))
        summary.count(stages, _internals.forward_context())


def empty_scales(x: Tensor, group: int, layout: str) -> Tensor:
    """As vLLM's products take them, for the rows of x as one matrix."""
    rows, groups = x.numel() // x.shape[-1], -(-x.shape[-1] // group) if group else 1
    if layout == "rows":
        return x.new_empty((rows, groups), dtype=torch.float32)
    column = rows if layout == "columns" else (rows + 3) // 4 * 4
    if layout == "packed":
        return x.new_empty_strided((rows, -(-groups // 4)), (1, column), dtype=torch.int32)
    return x.new_empty_strided((rows, groups), (1, column), dtype=torch.float32)


def output_names(text: str, scales: str) -> list[str]:
    """A step with no layout for its scales is static, and has none."""
    return [name for name in recipe_of(text).outputs if name != "scales" or scales]


def _allocate(text: str, names: str, inputs: list[Tensor], scales: str) -> list[Tensor]:
    x, quantizer = inputs[0], recipe_of(text).options.get("quantize", {})
    q_type = torch.int8 if quantizer.get("to") == "i8" else torch.float8_e4m3fn
    return [
        empty_scales(x, int(quantizer.get("group", 0)), scales)
        if name == "scales"
        else x.new_empty(x.shape, dtype=q_type if name == "q" else x.dtype)
        for name in output_names(text, scales)
    ]


def _run(text: str, names: str, inputs: list[Tensor], scales: str) -> list[Tensor]:
    count_call(text)
    outputs = _allocate(text, names, inputs, scales)
    tensors = dict(zip(names.split(), inputs, strict=True))
    if "up" not in tensors:
        tensors = {name: contiguous_rows(tensor) for name, tensor in tensors.items()}
    tensors.update(zip(output_names(text, scales), outputs, strict=True))
    x = tensors.pop("x")
    if scales and x.dim() != 2:
        tensors["scales"] = tensors["scales"].view(*x.shape[:-1], tensors["scales"].shape[1])
    recipe_of(text)(x, pdl=True, **tensors)
    return outputs


step = define("step(str text, str names, Tensor[] inputs, str scales) -> Tensor[]", _run, _allocate)

# The pass replaces it by one of its arguments. It runs only in a graph that was compiled without the pass.
choose = define(
    "choose(Tensor ours, Tensor theirs) -> Tensor",
    lambda ours, theirs: torch.empty_strided(
        theirs.shape, theirs.stride(), dtype=theirs.dtype, device=theirs.device
    ).copy_(theirs),
    lambda ours, theirs: theirs.new_empty_strided(theirs.shape, theirs.stride()),
)

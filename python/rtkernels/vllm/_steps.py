"""The plug-in's operators: `step`, which is a recipe that returns its results, and `choose`, which marks a choice."""

import functools

import torch
from torch import Tensor

from rtkernels.torch import Recipe, _namespace
from rtkernels.torch._outputs import rows_of
from rtkernels.torch._shapes import contiguous_rows
from rtkernels.vllm._internals import engine
from rtkernels.vllm._report import summary

define = functools.partial(_namespace.define, within=torch.library.Library("rtkernels_vllm", "DEF"))
recipe_of = functools.cache(Recipe)


def count_call(text: str) -> None:
    if summary.is_counting:
        summary.count(" ".join(word for word in text.split() if "=" not in word), engine.forward_context())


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


def allocate(text: str, names: str, inputs: list[Tensor], scales: str) -> list[Tensor]:
    stages = recipe_of(text).options
    x, quantizer = rows_of(stages, dict(zip(names.split(), inputs, strict=True))), stages.get("quantize", {})
    q_type = torch.int8 if quantizer.get("to") == "i8" else torch.float8_e4m3fn
    return [
        empty_scales(x, int(quantizer.get("group", 0)), scales)
        if name == "scales"
        else x.new_empty(x.shape, dtype=q_type if name == "q" else x.dtype)
        for name in output_names(text, scales)
    ]


def run_step(text: str, names: str, inputs: list[Tensor], scales: str) -> list[Tensor]:
    count_call(text)
    outputs = allocate(text, names, inputs, scales)
    tensors = dict(zip(names.split(), inputs, strict=True))
    if "up" not in tensors:
        tensors = {name: contiguous_rows(tensor) for name, tensor in tensors.items()}
    tensors.update(zip(output_names(text, scales), outputs, strict=True))
    if scales and tensors["q"].dim() != 2:
        tensors["scales"] = tensors["scales"].view(*tensors["q"].shape[:-1], tensors["scales"].shape[1])
    recipe_of(text)(tensors.pop("x"), pdl=True, **tensors)
    return outputs


step = define("step(str text, str names, Tensor[] inputs, str scales) -> Tensor[]", run_step, allocate)

# The pass replaces it by one of its arguments. It runs only in a graph that was compiled without the pass.
choose = define(
    "choose(Tensor ours, Tensor theirs) -> Tensor",
    lambda ours, theirs: torch.empty_strided(
        theirs.shape, theirs.stride(), dtype=theirs.dtype, device=theirs.device
    ).copy_(theirs),
    lambda ours, theirs: theirs.new_empty_strided(theirs.shape, theirs.stride()),
)

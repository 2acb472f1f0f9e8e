"""`torch.ops.rtkernels.recipe`, the one operator of every recipe.

`names` has a word for each of the inputs and then of the outputs. One that ends in ":e8m0" is for bytes that stand for
that type, on which Inductor would fail.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels.torch._exponents import is_e8m0
from rtkernels.torch._launch import DEFAULTS
from rtkernels.torch._staging import can_write_in_place, copyable
from rtkernels.torch._writers import define_writer

_E8M0 = ":e8m0"


@functools.cache
def _prepared(text: str, names: str) -> tuple[_native.Op, list[tuple[int, bool, bool]]]:
    """For each name: its parameter's position, whether that takes a list, and whether its bytes are e8m0."""
    op = _native.from_recipe(text)
    positions = {parameter.name: at for at, parameter in enumerate(op.parameters)}
    places = [(positions[name.removesuffix(_E8M0)], name.endswith(_E8M0)) for name in names.split()]
    return op, [(at, op.parameters[at].kind == "vectors", as_bytes) for at, as_bytes in places]


def _run(text: str, names: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], launch: Sequence[int]) -> None:
    op, places = _prepared(text, names)
    values: list[Any] = [None] * (1 + max(places)[0])
    for (at, is_list, as_bytes), tensor in zip(places, (*inputs, *outputs), strict=True):
        typed = tensor.view(torch.float8_e8m0fnu) if as_bytes else tensor
        values[at] = [*(values[at] or ()), typed] if is_list else typed
    _native.call(op, tuple(values), {} if launch == DEFAULTS else launch)


def _named(values: Sequence[Any]) -> Iterator[tuple[str, Tensor]]:
    return zip(values[1].split(), (*values[2], *values[3]), strict=True)


def _functionalise(mode: Any, operator: Any, types: Any, values: Sequence[Any], keywords: Any) -> None:
    """_staging.py says why some outputs are written by way of a new tensor. No output of a recipe is read."""
    text, _, inputs, outputs, launch = values
    names = " ".join(name + _E8M0 * is_e8m0(tensor) for name, tensor in _named(values))
    are_staged = [is_e8m0(tensor) or not can_write_in_place(tensor) for tensor in outputs]
    with mode:
        written = [
            copyable(tensor).new_empty(tensor.shape) if is_staged else tensor
            for tensor, is_staged in zip(outputs, are_staged, strict=True)
        ]
    mode.__torch_dispatch__(operator, types, (text, names, inputs, written, launch), keywords)
    with mode:
        for tensor, stand_in in zip(outputs, written, strict=True):
            if stand_in is not tensor:
                copyable(tensor).copy_(stand_in)


recipe_operator = define_writer(
    "recipe",
    "recipe(str text, str names, Tensor[] inputs, Tensor(a!)[] outputs, SymInt[] launch) -> ()",
    op="recipe",
    run=_run,
    written=lambda values: values[3],
    read=lambda values: values[2],
    named=_named,
    lists=(2, 3),
    functionalise=_functionalise,
)

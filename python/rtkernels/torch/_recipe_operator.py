"""`torch.ops.rtkernels.recipe`, the one operator of every recipe, router and user's template.

`text` is a recipe's, or a template's name and fingerprint. `names` has a word for each of the inputs, then of the
outputs, then of the integers, and last a `name=value` for each of a template's floats. A word that ends in ":e8m0" is
for bytes that stand for that type, on which Inductor would fail.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels._template import Template
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._exponents import is_e8m0
from rtkernels.torch._launch import DEFAULTS
from rtkernels.torch._staging import can_write_in_place, copyable
from rtkernels.torch._writers import define_writer

_E8M0 = ":e8m0"

templates: dict[str, Template] = {}


@functools.cache
def _op_of(text: str) -> _native.Op:
    if not text.startswith("user."):
        return _native.from_recipe(text)
    if text not in templates:
        name = text.split()[0]
        message = f"{name}: this program calls a template that is not defined, or that has another source now"
        raise Error(ErrorKind.invalid_argument, f"{message}; make its rtkernels.torch.Template first")
    return templates[text]._op


@functools.cache
def _prepared(text: str, names: str) -> tuple[list[Any], list[tuple[int, bool, bool]]]:
    """The arguments that are in `names`, and for each other: its position, whether it is a list, and whether e8m0."""
    parameters = _op_of(text).parameters
    positions = {parameter.name: at for at, parameter in enumerate(parameters)}
    floats = {positions[word.split("=")[0]]: float(word.split("=")[1]) for word in names.split() if "=" in word}
    places = [(positions[word.removesuffix(_E8M0)], word.endswith(_E8M0)) for word in names.split() if "=" not in word]
    values = [floats.get(at) for at in range(1 + max(max(places)[0], *floats, 0))]
    return values, [(at, parameters[at].kind == "vectors", as_bytes) for at, as_bytes in places]


def _run(
    text: str,
    names: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    launch: Sequence[int],
    integers: Sequence[int],
) -> None:
    start, places = _prepared(text, names)
    values = start.copy()
    given: Any
    for (at, is_list, as_bytes), given in zip(places, (*inputs, *outputs, *(integers or ())), strict=True):
        typed = given.view(torch.float8_e8m0fnu) if as_bytes else given
        values[at] = [*(values[at] or ()), typed] if is_list else typed
    _native.call(_op_of(text), tuple(values), {} if launch == DEFAULTS else launch)


def _named(values: Sequence[Any]) -> Iterator[tuple[str, Tensor]]:
    return zip(values[1].split(), (*values[2], *values[3]), strict=False)


def _functionalise(mode: Any, operator: Any, types: Any, values: Sequence[Any], keywords: Any) -> None:
    """_staging.py says why some outputs are written by way of a new tensor."""
    text, names, inputs, outputs, launch, integers = values
    words = [name + _E8M0 * is_e8m0(tensor) for name, tensor in _named(values)]
    words += names.split()[len(words) :]
    keeps_bytes = text.startswith("user.") or "scatter=true" in text or "counts" in names

    def stand_in_for(tensor: Tensor) -> Tensor:
        return torch.ops.rtkernels.clone(tensor) if keeps_bytes else tensor.new_empty(tensor.shape)

    are_staged = [is_e8m0(tensor) or not can_write_in_place(tensor) for tensor in outputs]
    with mode:
        written = [
            stand_in_for(copyable(tensor)) if is_staged else tensor
            for tensor, is_staged in zip(outputs, are_staged, strict=True)
        ]
    mode.__torch_dispatch__(operator, types, (text, " ".join(words), inputs, written, launch, integers), keywords)
    with mode:
        for tensor, stand_in in zip(outputs, written, strict=True):
            if stand_in is not tensor:
                copyable(tensor).copy_(stand_in)


recipe_operator = define_writer(
    "recipe",
    "recipe(str text, str names, Tensor[] inputs, Tensor(a!)[] outputs, SymInt[] launch, SymInt[] integers) -> ()",
    op="recipe",
    run=_run,
    written=lambda values: values[3],
    read=lambda values: values[2],
    named=_named,
    lists=(2, 3, 5),
    functionalise=_functionalise,
)

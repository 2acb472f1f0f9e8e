"""Gives a functional form the extension's short way, which allocates the outputs in C++."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from rtkernels import _native
from rtkernels._native import allocate_and_call
from rtkernels.torch._writers import is_observed

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TYPE_NUMBERS = {None: 0} | {getattr(torch, name): number for number, _, name, _ in _native.dtypes()}

# The keywords that are no op's, and `format`, which an allocating call may not give without a `scale_layout`.
_OWN_KEYWORDS = frozenset({"dtype", "scale_dtype", "return_norm", "format"})


def eager_first(*results: str, unless: Callable[..., bool] | None = None) -> Callable[[_Function], _Function]:
    """`results` are the op's outputs that the function returns. Where `unless` holds, it takes the long way.

    A last `residual_out` is returned only if the call has one, and an `out` beside a `q` only with `return_norm`.
    """

    def decorate(function: _Function) -> _Function:
        op = _native.find(function.__name__)
        names = [parameter.name for parameter in op.parameters]
        with_norm = tuple(names.index(name) for name in results)
        usual = tuple(at for at in with_norm if not ("q" in results and names[at] == "out"))
        may_lack_last = results[-1] == "residual_out"
        typed = ("dtype", "scale_dtype") if "q" in results else ("dtype",) if op.name == "dequantize" else ()

        def with_own_keywords(positional: tuple[Any, ...], given: dict[str, Any]) -> tuple[Any, ...] | None:
            keywords = dict(given)
            if "q" in results and keywords.get("format") is not None and "scale_layout" not in keywords:
                return None
            types = [keywords.pop(name, None) for name in typed]
            if not all(isinstance(dtype, torch.dtype | None) and dtype in _TYPE_NUMBERS for dtype in types):
                return None
            if len(types) == 2 and types[1] is not None and keywords.get("inv_scale") is not None:
                return None
            wanted = with_norm if with_norm != usual and keywords.pop("return_norm", False) else usual
            return allocate_and_call(op, positional, keywords, wanted, tuple(_TYPE_NUMBERS[dtype] for dtype in types))

        @functools.wraps(function)
        def call(*positional: Any, **keywords: Any) -> Any:
            if is_observed() or (unless is not None and unless(*positional, **keywords)):
                return function(*positional, **keywords)
            if _OWN_KEYWORDS.isdisjoint(keywords):
                outputs = allocate_and_call(op, positional, keywords, usual, ())
            else:
                outputs = with_own_keywords(positional, keywords)
            if outputs is None:
                return function(*positional, **keywords)
            if may_lack_last and outputs[-1] is None:
                outputs = outputs[:-1]
            return outputs if len(outputs) > 1 else outputs[0]

        return cast(_Function, call)

    return decorate

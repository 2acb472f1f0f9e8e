"""The options that have no safe default. The typed functions demand them, as the library does, but before tracing.

An exported program may have left them out, so the operators give them the meaning that they then had.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from rtkernels._communicator import DEFAULT_EPS
from rtkernels._types import Error, ErrorKind


def require_eps(op: str, eps: float | None) -> float:
    if eps is None:
        raise TypeError(f"{op}: eps is None; it must be a float, such as torch.finfo(x.dtype).eps")
    return eps


def require_spelt_out(op: str, given: Mapping[str, Any]) -> None:
    require_eps(op, given.get("eps", DEFAULT_EPS))
    if given.get("activation") == "swiglu_oai" and not given.get("clamp"):
        message = "activation=swiglu_oai needs clamp, which is 7 for gpt-oss, or infinity for none"
        raise Error(ErrorKind.invalid_argument, f"{op}: {message}")
    if given.get("format") == "nvfp4" and given.get("inv_scale") is None:
        message = "format=nvfp4 needs inv_scale, the tensor's global scale, such as 448 * 6 / amax"
        raise Error(ErrorKind.invalid_argument, f"{op}: {message}. ModelOpt's checkpoints hold its reciprocal")


class AsExported:
    """Fills those options in among an operator's arguments, whose positions are `at`."""

    def __init__(self, at: Mapping[str, int]) -> None:
        self._at = at
        self._eps, self._activation, self._format = (
            at.get(name, sys.maxsize) for name in ("eps", "activation", "format")
        )

    def __call__(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        count = len(values)
        if self._eps < count and values[self._eps] is None:
            values = _with(values, self._eps, DEFAULT_EPS)
        if self._activation < count and values[self._activation] == "swiglu_oai" and not self._given(values, "clamp"):
            values = _with(values, self._at["clamp"], math.inf)
        if self._format < count and values[self._format] == "nvfp4" and self._given(values, "inv_scale") is None:
            values = _with(values, self._at["inv_scale"], torch.ones(1, dtype=torch.float32, device=values[0].device))
        return values

    def _given(self, values: Sequence[Any], name: str) -> Any:
        return values[self._at[name]] if self._at[name] < len(values) else None


def _with(values: Sequence[Any], at: int, value: object) -> tuple[Any, ...]:
    return *values[:at], *[None] * (at - len(values)), value, *values[at + 1 :]

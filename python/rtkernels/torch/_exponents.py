"""Carries e8m0 tensors through a compiled graph as bytes.

Inductor fails on any operator that writes to an argument if one of its tensors is `float8_e8m0fnu`. So a traced call
passes those as `uint8`, and adds their positions to its `launch` list. The kernel then gives them their type again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels.torch._launch import LENGTH


def is_e8m0(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float8_e8m0fnu


def noted(launch: Sequence[int], values: Sequence[Any]) -> list[int]:
    """`launch` with one more number, which has a bit set for each of the `values` that is e8m0."""
    return [*launch, *[0] * (LENGTH - len(launch)), sum(1 << at for at, value in enumerate(values) if is_e8m0(value))]


def restored(values: Sequence[Any], launch_at: int) -> tuple[Any, ...]:
    """The arguments of a call whose `launch` is from `noted`, as they were before it was traced."""
    *launch, bits = values[launch_at]
    typed = [value.view(torch.float8_e8m0fnu) if bits >> at & 1 else value for at, value in enumerate(values)]
    return *typed[:launch_at], launch, *typed[launch_at + 1 :]

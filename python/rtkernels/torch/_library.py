"""Registers operators, and carries launch options through their schemas as a list of integers."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import torch

from rtkernels._types import Config, Launch


class TracedLaunch(TypedDict, total=False):
    config: Config | None
    max_sms: int
    pdl: bool


def pack(*, config: Config | None = None, max_sms: int = 0, pdl: bool = False) -> list[int]:
    """Exported programs store this list, so it only ever grows at its end."""
    if config is None:
        return [max_sms, int(pdl), 0, 0, 0, 0, 0, 0]
    tile = [config.block_m, config.block_n, config.num_warps, config.num_stages, config.num_ctas, config.tma]
    return [max_sms, int(pdl), *tile]


def unpack(numbers: Sequence[int]) -> Launch:
    launch: Launch = {"max_sms": numbers[0], "pdl": bool(numbers[1])}
    if any(numbers[2:8]):
        m, n, warps, stages, ctas, tma = numbers[2:8]
        launch["config"] = Config(block_m=m, block_n=n, num_warps=warps, num_stages=stages, num_ctas=ctas, tma=tma)
    return launch


def operator(*, writes: Sequence[str]) -> Callable[[Callable[..., None]], Any]:
    """Registers the function `_name` as torch.ops.rtkernels.name."""

    def register(function: Callable[..., None]) -> Any:
        name = function.__name__.removeprefix("_")
        # Layouts are part of the caller's contract with the next kernel, so the compiler may not change them.
        tags = (torch.Tag.needs_exact_strides,)
        registered = torch.library.custom_op(f"rtkernels::{name}", function, mutates_args=writes, tags=tags)
        registered.register_fake(lambda *arguments: None)  # Every result goes into an argument.
        return getattr(torch.ops.rtkernels, name).default

    return register

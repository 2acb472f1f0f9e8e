"""Each op twice: as an operator with a flat schema, and as the function that callers use."""

from collections.abc import Sequence
from typing import Unpack, cast

from torch import Tensor

import rtkernels
from rtkernels._ops import ReduceOp
from rtkernels.torch._library import TracedLaunch, operator, pack, unpack


@operator(writes=["dst"])
def _transpose_copy(src: Tensor, dst: Tensor, launch: list[int]) -> None:
    rtkernels.transpose_copy(src, dst, **unpack(launch))


def transpose_copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_copy`."""
    _transpose_copy(src, dst, pack(**launch))


@operator(writes=["dst"])
def _transpose_add(src: Tensor, dst: Tensor, launch: list[int]) -> None:
    rtkernels.transpose_add(src, dst, **unpack(launch))


def transpose_add(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_add`."""
    _transpose_add(src, dst, pack(**launch))


@operator(writes=["q", "q_t", "amax"])
def _transpose_quantize(
    src: Tensor, q: Tensor | None, q_t: Tensor | None, inv_scale: Tensor | None, amax: Tensor | None, launch: list[int]
) -> None:
    rtkernels.transpose_quantize(src, q, q_t, inv_scale=inv_scale, amax=amax, **unpack(launch))


def transpose_quantize(
    src: Tensor,
    q: Tensor | None,
    q_t: Tensor | None,
    *,
    inv_scale: Tensor | None = None,
    amax: Tensor | None = None,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.transpose_quantize`."""
    _transpose_quantize(src, q, q_t, inv_scale, amax, pack(**launch))


@operator(writes=["out"])
def _hadamard(
    x: Tensor, out: Tensor, width: int, pre: list[Tensor], post: list[Tensor], scale: float, launch: list[int]
) -> None:
    rtkernels.hadamard(x, out, width=width, pre=pre, post=post, scale=scale, **unpack(launch))


def hadamard(
    x: Tensor,
    out: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.hadamard`."""
    _hadamard(x, out, width, list(pre), list(post), scale, pack(**launch))


@operator(writes=["q", "scales"])
def _hadamard_quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor,
    width: int,
    pre: list[Tensor],
    scale: float,
    group: int,
    amax_floor: float,
    pow2: bool,
    launch: list[int],
) -> None:
    rtkernels.hadamard_quantize(
        x, q, scales, width=width, pre=pre, scale=scale, group=group, amax_floor=amax_floor, pow2=pow2, **unpack(launch)
    )


def hadamard_quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.hadamard_quantize`."""
    _hadamard_quantize(x, q, scales, width, list(pre), scale, group, amax_floor, pow2, pack(**launch))


@operator(writes=["q", "scales"])
def _quantize(
    x: Tensor, q: Tensor, scales: Tensor, group: int, amax_floor: float, pow2: bool, launch: list[int]
) -> None:
    rtkernels.quantize(x, q, scales, group=group, amax_floor=amax_floor, pow2=pow2, **unpack(launch))


def quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.quantize`."""
    _quantize(x, q, scales, group, amax_floor, pow2, pack(**launch))


@operator(writes=["dst"])
def _copy(src: Tensor, dst: Tensor, launch: list[int]) -> None:
    rtkernels.copy(src, dst, **unpack(launch))


def copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.copy`."""
    _copy(src, dst, pack(**launch))


@operator(writes=["dst"])
def _reduce_into(src: Tensor, dst: Tensor, reduction: str, launch: list[int]) -> None:
    rtkernels.reduce_into(src, dst, cast(ReduceOp, reduction), **unpack(launch))


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.reduce_into`."""
    _reduce_into(src, dst, op, pack(**launch))

"""The operators behind the typed signatures of `rtkernels`. Each passes its arguments on in the schema's order."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor

from rtkernels._ops import ReduceOp
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._library import operators


def transpose_copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_copy`."""
    operators.transpose_copy(src, dst, pack(**launch))


def transpose_add(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_add`."""
    operators.transpose_add(src, dst, pack(**launch))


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
    operators.transpose_quantize(src, q, q_t, inv_scale, amax, pack(**launch))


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
    operators.hadamard(x, out, width, list(pre), list(post), scale, pack(**launch))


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
    operators.hadamard_quantize(x, q, scales, width, list(pre), scale, group, amax_floor, pow2, pack(**launch))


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
    operators.quantize(x, q, scales, group, amax_floor, pow2, pack(**launch))


def copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.copy`."""
    operators.copy(src, dst, pack(**launch))


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.reduce_into`."""
    operators.reduce_into(src, dst, op, pack(**launch))

"""The operators behind the typed signatures of `rtkernels`. Each passes its arguments on in the schema's order."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor

from rtkernels._ops import Activation, ReduceOp
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._library import operators

__all__ = [
    "act_and_mul",
    "act_and_mul_quantize",
    "copy",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "reduce_into",
    "rms_norm",
    "rms_norm_quantize",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
]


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


def rms_norm(
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.rms_norm`."""
    norm = (eps, residual, residual_out, weight_offset, round_before_weight)
    operators.rms_norm(x, weight, out, pack(**launch), *norm, width, list(pre), scale)


def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    out: Tensor | None = None,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.rms_norm_quantize`."""
    norm = (eps, residual, residual_out, weight_offset, round_before_weight)
    rotation, quantiser = (width, list(pre), scale), (group, amax_floor, pow2)
    operators.rms_norm_quantize(x, weight, q, scales, pack(**launch), out, *norm, *rotation, *quantiser)


def act_and_mul(
    gate: Tensor,
    up: Tensor,
    out: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.act_and_mul`."""
    operators.act_and_mul(gate, up, out, pack(**launch), activation, clamp, width, list(pre), scale)


def act_and_mul_quantize(
    gate: Tensor,
    up: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.act_and_mul_quantize`."""
    rotation, quantiser = (width, list(pre), scale), (group, amax_floor, pow2)
    operators.act_and_mul_quantize(gate, up, q, scales, pack(**launch), activation, clamp, *rotation, *quantiser)


def copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.copy`."""
    operators.copy(src, dst, pack(**launch))


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.reduce_into`."""
    operators.reduce_into(src, dst, op, pack(**launch))

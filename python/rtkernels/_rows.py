"""The fused row ops: a norm or a gated activation, a rotation and a quantiser in one launch.

They give the bytes of separate calls. The options from `width` on are those of `hadamard_quantize`.
"""

from collections.abc import Sequence
from typing import Literal, Unpack

from rtkernels._native import call, find
from rtkernels._types import Launch, Tensor

Activation = Literal["silu", "gelu_tanh", "swiglu_oai"]

_RMS_NORM = find("rms_norm")
_RMS_NORM_QUANTIZE = find("rms_norm_quantize")
_ACT_AND_MUL = find("act_and_mul")
_ACT_AND_MUL_QUANTIZE = find("act_and_mul_quantize")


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
    **launch: Unpack[Launch],
) -> None:
    """out = RMSNorm(x + residual) * (weight + weight_offset), rotated if `width` is above 1. `out` may be `x`.

    The sum goes to `residual_out`, or else back to `residual`. Gemma's `weight_offset` is 1. Llama rounds to the type
    of x before the weight too, which is `round_before_weight`.
    """
    norm = (eps, residual, residual_out, weight_offset, round_before_weight)
    call(_RMS_NORM, (x, weight, out, *norm, width, pre, scale), launch)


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
    **launch: Unpack[Launch],
) -> None:
    """`rms_norm` and then `hadamard_quantize`, in one launch. `out` takes the norm's own result, not rotated."""
    norm = (eps, residual, residual_out, weight_offset, round_before_weight)
    call(_RMS_NORM_QUANTIZE, (x, weight, q, scales, out, *norm, width, pre, scale, group, amax_floor, pow2), launch)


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
    **launch: Unpack[Launch],
) -> None:
    """out = act(gate) * up, rotated if `width` is above 1. `out` may be `gate`.

    The inputs may be two matrices, two halves of one, or its even and odd columns. A `clamp` above 0 first limits
    `gate` from above and `up` from both sides.
    """
    call(_ACT_AND_MUL, (gate, up, out, activation, clamp, width, pre, scale), launch)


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
    **launch: Unpack[Launch],
) -> None:
    """`act_and_mul` and then `hadamard_quantize`, in one launch."""
    quantiser = (group, amax_floor, pow2)
    call(_ACT_AND_MUL_QUANTIZE, (gate, up, q, scales, activation, clamp, width, pre, scale, *quantiser), launch)

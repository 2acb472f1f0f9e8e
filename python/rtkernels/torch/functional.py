"""The ops as functions that allocate and return their results, and write to no argument.

A tensor may have any leading axes and any strides, and may be empty. docs/pytorch.md has the layout of the scales.
"""

from collections.abc import Sequence
from typing import Literal, Unpack, overload

import torch
from torch import Tensor

from rtkernels._ops import Activation
from rtkernels.torch import _ops
from rtkernels.torch._differentiable import rotated, transposed
from rtkernels.torch._gradients import no_gradient
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._shapes import (
    as_matrices,
    as_rows,
    as_strided_rows,
    contiguous_vectors,
    empty_quantized,
    empty_rows,
    with_leading_axes,
)

__all__ = [
    "act_and_mul",
    "act_and_mul_quantize",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "rms_norm",
    "rms_norm_quantize",
    "transpose",
    "transpose_quantize",
]


def transpose(x: Tensor, **launch: Unpack[TracedLaunch]) -> Tensor:
    """`x.mT`, as a new contiguous tensor. It is differentiable."""
    return with_leading_axes(transposed(as_matrices("transpose", x), pack(**launch)), x, 2)


def transpose_quantize(
    x: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    inv_scale: Tensor | None = None,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor, Tensor]:
    """(q, q_t, amax): fp8(x * inv_scale), its transpose, and max |x| as one f32. See `rtkernels.transpose_quantize`."""
    matrices = as_matrices("transpose_quantize", x)
    q, q_t = x.new_empty(matrices.shape, dtype=dtype), x.new_empty(matrices.mT.shape, dtype=dtype)
    amax = x.new_zeros(1, dtype=torch.float32)
    _ops.transpose_quantize(matrices, q, q_t, inv_scale=inv_scale, amax=amax, **launch)
    no_gradient("transpose_quantize", (q, q_t, amax), x, inv_scale)
    return with_leading_axes(q, x, 2), with_leading_axes(q_t, x, 2), amax


def hadamard(
    x: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> Tensor:
    """H(x * pre * scale) * post, in x's type. It is differentiable in x and the vectors. See `rtkernels.hadamard`."""
    (rows,) = as_rows("hadamard", x=x)
    out = rotated(rows, width, contiguous_vectors(pre), contiguous_vectors(post), scale, pack(**launch))
    return with_leading_axes(out, x)


def hadamard_quantize(
    x: Tensor,
    *,
    width: int,
    dtype: torch.dtype = torch.float8_e4m3fn,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor]:
    """(q, scales) of the rotated x, in one launch. See `rtkernels.hadamard_quantize`."""
    (rows,), pre = as_rows("hadamard_quantize", x=x), contiguous_vectors(pre)
    q, scales = empty_quantized(rows, dtype, group)
    _ops.hadamard_quantize(
        rows, q, scales, width=width, pre=pre, scale=scale, group=group, amax_floor=amax_floor, pow2=pow2, **launch
    )
    no_gradient("hadamard_quantize", (q, scales), x, *pre)
    return with_leading_axes(q, x), with_leading_axes(scales, x)


def quantize(
    x: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor]:
    """(q, scales), with a scale for each row, or for each `group` columns of it. See `rtkernels.quantize`."""
    (rows,) = as_rows("quantize", x=x)
    q, scales = empty_quantized(rows, dtype, group)
    _ops.quantize(rows, q, scales, group=group, amax_floor=amax_floor, pow2=pow2, **launch)
    no_gradient("quantize", (q, scales), x)
    return with_leading_axes(q, x), with_leading_axes(scales, x)


class _NormOptions(TracedLaunch, total=False):
    """The keywords that have no bearing on how many tensors are returned."""

    eps: float
    weight_offset: float
    round_before_weight: bool
    width: int
    pre: Sequence[Tensor]
    scale: float


class _NormQuantizeOptions(_NormOptions, total=False):
    dtype: torch.dtype
    group: int
    amax_floor: float
    pow2: bool


@overload
def rms_norm(x: Tensor, weight: Tensor, *, residual: None = None, **options: Unpack[_NormOptions]) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor, weight: Tensor, *, residual: Tensor, **options: Unpack[_NormOptions]
) -> tuple[Tensor, Tensor]: ...
def rms_norm(
    x: Tensor,
    weight: Tensor,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> Tensor | tuple[Tensor, Tensor]:
    """The norm in x's type or, with a `residual`, (norm, x + residual). See `rtkernels.rms_norm`."""
    (rows, addend), pre = as_rows("rms_norm", x=x, residual=residual), contiguous_vectors(pre)
    out = empty_rows(rows)
    summed = None if residual is None else empty_rows(rows)
    _ops.rms_norm(
        rows,
        weight.contiguous(),
        out,
        eps=eps,
        residual=addend,
        residual_out=summed,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
        width=width,
        pre=pre,
        scale=scale,
        **launch,
    )
    results = _finish("rms_norm", (out, summed), x, weight, residual, *pre)
    return results[0] if residual is None else (results[0], results[1])


@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: None = None,
    return_norm: Literal[False] = False,
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: Tensor,
    return_norm: Literal[False] = False,
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Tensor, Tensor]: ...
@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: None = None,
    return_norm: Literal[True],
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Tensor, Tensor]: ...
@overload
def rms_norm_quantize(
    x: Tensor, weight: Tensor, *, residual: Tensor, return_norm: Literal[True], **options: Unpack[_NormQuantizeOptions]
) -> tuple[Tensor, Tensor, Tensor, Tensor]: ...
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    return_norm: bool = False,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, ...]:
    """(q, scales), then the unrotated norm if `return_norm`, then x + residual if there is a `residual`.

    See `rtkernels.rms_norm_quantize`.
    """
    (rows, addend), pre = as_rows("rms_norm_quantize", x=x, residual=residual), contiguous_vectors(pre)
    q, scales = empty_quantized(rows, dtype, group)
    out = empty_rows(rows) if return_norm else None
    summed = None if residual is None else empty_rows(rows)
    _ops.rms_norm_quantize(
        rows,
        weight.contiguous(),
        q,
        scales,
        out=out,
        eps=eps,
        residual=addend,
        residual_out=summed,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
        width=width,
        pre=pre,
        scale=scale,
        group=group,
        amax_floor=amax_floor,
        pow2=pow2,
        **launch,
    )
    return _finish("rms_norm_quantize", (q, scales, out, summed), x, weight, residual, *pre)


def act_and_mul(
    gate: Tensor,
    up: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[TracedLaunch],
) -> Tensor:
    """act(gate) * up, in their type. See `rtkernels.act_and_mul`."""
    (gates, ups), pre = as_strided_rows("act_and_mul", gate=gate, up=up), contiguous_vectors(pre)
    out = empty_rows(gates)
    _ops.act_and_mul(gates, ups, out, activation=activation, clamp=clamp, width=width, pre=pre, scale=scale, **launch)
    no_gradient("act_and_mul", (out,), gate, up, *pre)
    return with_leading_axes(out, gate)


def act_and_mul_quantize(
    gate: Tensor,
    up: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor]:
    """(q, scales) of act(gate) * up, in one launch. See `rtkernels.act_and_mul_quantize`."""
    (gates, ups), pre = as_strided_rows("act_and_mul_quantize", gate=gate, up=up), contiguous_vectors(pre)
    q, scales = empty_quantized(gates, dtype, group)
    _ops.act_and_mul_quantize(
        gates,
        ups,
        q,
        scales,
        activation=activation,
        clamp=clamp,
        width=width,
        pre=pre,
        scale=scale,
        group=group,
        amax_floor=amax_floor,
        pow2=pow2,
        **launch,
    )
    no_gradient("act_and_mul_quantize", (q, scales), gate, up, *pre)
    return with_leading_axes(q, gate), with_leading_axes(scales, gate)


def _finish(op: str, outputs: Sequence[Tensor | None], x: Tensor, *other_inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The outputs that were asked for, with x's leading axes and no gradient."""
    results = [output for output in outputs if output is not None]
    no_gradient(op, results, x, *other_inputs)
    return tuple([with_leading_axes(result, x) for result in results])

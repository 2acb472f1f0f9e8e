"""The ops as functions that allocate and return their results, and write to no argument.

A tensor may have any leading axes and any strides, and may be empty. docs/pytorch.md has the layout of the scales.
"""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from rtkernels._types import Error, ErrorKind
from rtkernels.torch import _ops
from rtkernels.torch._differentiable import contiguous_rows, rotated, transposed
from rtkernels.torch._gradients import no_gradient
from rtkernels.torch._launch import TracedLaunch, pack

__all__ = ["hadamard", "hadamard_quantize", "quantize", "transpose", "transpose_quantize"]


def transpose(x: Tensor, **launch: Unpack[TracedLaunch]) -> Tensor:
    """`x.mT`, as a new contiguous tensor. It is differentiable."""
    return _with_leading_axes(transposed(_matrices("transpose", x), pack(**launch)), x, 2)


def transpose_quantize(
    x: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    inv_scale: Tensor | None = None,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor, Tensor]:
    """(q, q_t, amax): fp8(x * inv_scale), its transpose, and max |x| as one f32. See `rtkernels.transpose_quantize`."""
    matrices = _matrices("transpose_quantize", x)
    q, q_t = x.new_empty(matrices.shape, dtype=dtype), x.new_empty(matrices.mT.shape, dtype=dtype)
    amax = x.new_zeros(1, dtype=torch.float32)
    _ops.transpose_quantize(matrices, q, q_t, inv_scale=inv_scale, amax=amax, **launch)
    no_gradient("transpose_quantize", (q, q_t, amax), x, inv_scale)
    return _with_leading_axes(q, x, 2), _with_leading_axes(q_t, x, 2), amax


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
    out = rotated(_rows("hadamard", x), width, _vectors(pre), _vectors(post), scale, pack(**launch))
    return _with_leading_axes(out, x)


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
    rows, pre = _rows("hadamard_quantize", x), _vectors(pre)
    q, scales = _empty_quantized(rows, dtype, group)
    _ops.hadamard_quantize(
        rows, q, scales, width=width, pre=pre, scale=scale, group=group, amax_floor=amax_floor, pow2=pow2, **launch
    )
    no_gradient("hadamard_quantize", (q, scales), x, *pre)
    return _with_leading_axes(q, x), _with_leading_axes(scales, x)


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
    rows = _rows("quantize", x)
    q, scales = _empty_quantized(rows, dtype, group)
    _ops.quantize(rows, q, scales, group=group, amax_floor=amax_floor, pow2=pow2, **launch)
    no_gradient("quantize", (q, scales), x)
    return _with_leading_axes(q, x), _with_leading_axes(scales, x)


def _empty_quantized(rows: Tensor, dtype: torch.dtype, group: int) -> tuple[Tensor, Tensor]:
    """`torch._scaled_mm` takes the scales of groups column by column, and refuses any padding between the columns."""
    m, n = rows.shape
    shape, strides = ((m, (n + group - 1) // group), (1, m)) if group > 0 else ((m, 1), (1, 1))
    return rows.new_empty((m, n), dtype=dtype), rows.new_empty_strided(shape, strides, dtype=torch.float32)


def _rows(op: str, x: Tensor) -> Tensor:
    """x as [m, n] with contiguous rows. It is copied only if no view will do."""
    if x.dim() == 0:
        raise Error(ErrorKind.invalid_argument, f"{op}: x has no axes; it should be [..., n]")
    return contiguous_rows(x.unsqueeze(0) if x.dim() == 1 else x.flatten(0, -2))


def _matrices(op: str, x: Tensor) -> Tensor:
    """x as [m, n] or [batch, m, n]."""
    if x.dim() < 2:
        raise Error(ErrorKind.invalid_argument, f"{op}: x has shape {list(x.shape)}; it should be [..., m, n]")
    return x.flatten(0, -3) if x.dim() > 3 else x


def _vectors(vectors: Sequence[Tensor]) -> list[Tensor]:
    return [vector.contiguous() for vector in vectors]


def _with_leading_axes(result: Tensor, x: Tensor, own_axes: int = 1) -> Tensor:
    """Undoes the flattening of `_rows` or `_matrices`."""
    return result if result.dim() == x.dim() else result.view(*x.shape[:-own_axes], *result.shape[-own_axes:])

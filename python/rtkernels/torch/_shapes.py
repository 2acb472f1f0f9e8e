"""Brings the functional forms' tensors into the shapes that the ops take, copying only if no view will do."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels._types import Error, ErrorKind


def contiguous_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 0 or x.stride(-1) == 1 else x.contiguous()


def contiguous_vectors(vectors: Sequence[Tensor]) -> list[Tensor]:
    return [vector.contiguous() for vector in vectors]


def as_rows(op: str, **inputs: Tensor | None) -> list[Any]:
    """Tensors of one shape, with at most two leading axes and with contiguous rows. None stays None."""
    return [None if tensor is None else contiguous_rows(tensor) for tensor in as_strided_rows(op, **inputs)]


def as_strided_rows(op: str, **inputs: Tensor | None) -> list[Any]:
    """The same, for an op that takes any stride along a row."""
    given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    (first, x), *others = given.items()
    if x.dim() == 0:
        raise Error(ErrorKind.invalid_argument, f"{op}: {first} has no axes; it should be [..., n]")
    if x.dim() <= 3:
        return list(inputs.values())
    for name, other in others:
        if other.shape != x.shape:  # Merging axes could hide this from the op.
            message = f"{op}: {name} has shape {list(other.shape)}; it should be {list(x.shape)}, as {first} is"
            raise Error(ErrorKind.invalid_argument, message)
    split = _last_axis_that_does_not_merge(list(given.values()))
    return [None if tensor is None else tensor.flatten(split, -2).flatten(0, split - 1) for tensor in inputs.values()]


def _last_axis_that_does_not_merge(tensors: Sequence[Tensor]) -> int:
    """Among the leading axes, with the one before it, in any of the tensors. It is 1 if they all merge."""
    shape = tensors[0].shape
    axes = [axis for axis in range(len(shape) - 1) if shape[axis] != 1]
    for at in range(len(axes) - 1, 0, -1):
        outer, inner = axes[at - 1], axes[at]
        for tensor in tensors:
            if tensor.stride(outer) != tensor.stride(inner) * shape[inner]:
                return inner
    return 1


def as_matrices(op: str, x: Tensor) -> Tensor:
    """x as [m, n] or [batch, m, n]."""
    if x.dim() < 2:
        raise Error(ErrorKind.invalid_argument, f"{op}: x has shape {list(x.shape)}; it should be [..., m, n]")
    return x.flatten(0, -3) if x.dim() > 3 else x


def with_leading_axes(result: Tensor, x: Tensor, own_axes: int = 1) -> Tensor:
    """Undoes the merging of axes by `as_rows` or `as_matrices`."""
    return result if result.dim() == x.dim() else result.view(*x.shape[:-own_axes], *result.shape[-own_axes:])


def _dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def empty_rows(rows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Contiguous. Unless its strides are spelled out, PyTorch 2.8 compiles a copy if n is half of a dynamic size."""
    return rows.new_empty_strided(rows.shape, _dense_strides(rows.shape), dtype=dtype)


def empty_quantized(rows: Tensor, dtype: torch.dtype, group: int) -> tuple[Tensor, Tensor]:
    """`torch._scaled_mm` takes the scales of groups column by column, and refuses any padding between the columns."""
    *leading, n = rows.shape
    groups, group_stride = ((n + group - 1) // group, math.prod(leading)) if group > 0 else (1, 1)
    scales = rows.new_empty_strided((*leading, groups), (*_dense_strides(leading), group_stride), dtype=torch.float32)
    return empty_rows(rows, dtype), scales

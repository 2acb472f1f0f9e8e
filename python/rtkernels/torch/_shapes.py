"""Brings the functional forms' tensors into the shapes that the ops take, copying only if no view will do."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels._layout import dense_strides
from rtkernels._types import Error, ErrorKind


def require_tensor(op: str, name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        message = f"{op}: {name} is a {type(value).__name__}; it must be a PyTorch tensor"
        raise Error(ErrorKind.invalid_argument, message)
    return value


def refuse_outputs(op: str, keywords: Iterable[str]) -> None:
    for name in keywords:
        if name in ("out", "residual_out", "q", "q_t", "scales", "amax", "dst"):
            remedy = "rtkernels.torch has the calls that write to their arguments"
            raise TypeError(f"functional.{op} returns its results, so it takes no {name}; {remedy}")


def is_known(condition: bool) -> bool:
    """False also if it depends on a size that a compiled graph learns only when it runs."""
    if not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # Importing this takes a second.

    return bool(guard_or_false(condition))


def contiguous_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 0 or is_known(x.stride(-1) == 1) else x.contiguous()


def contiguous_vectors(op: str, name: str, vectors: Sequence[Tensor]) -> list[Tensor]:
    return [require_tensor(op, name, vector).contiguous() for vector in vectors]


def as_rows(op: str, per_matrix: bool = False, /, **inputs: Tensor | None) -> list[Any]:
    """Tensors of one shape, with at most two leading axes and with contiguous rows. None stays None.

    With `per_matrix`, the last two axes stay as they are.
    """
    return [None if tensor is None else contiguous_rows(tensor) for tensor in as_strided_rows(op, per_matrix, **inputs)]


def as_strided_rows(op: str, per_matrix: bool = False, /, **inputs: Tensor | None) -> list[Any]:
    """The same, for an op that takes any stride along a row."""
    (first, x), *others = inputs.items()
    x = require_tensor(op, first, x)
    given = {name: require_tensor(op, name, tensor) for name, tensor in others if tensor is not None}
    if x.dim() == 0:
        raise Error(ErrorKind.invalid_argument, f"{op}: {first} has no axes; it should be [..., n]")
    if x.dim() <= 3:
        return list(inputs.values())
    for name, other in given.items():
        if other.shape != x.shape:  # Merging axes could hide this from the op.
            message = f"{op}: {name} has shape {list(other.shape)}; it should be {list(x.shape)}, as {first} is"
            raise Error(ErrorKind.invalid_argument, message)
    split = x.dim() - 2 if per_matrix else _last_axis_that_does_not_merge([x, *given.values()])
    return [None if tensor is None else tensor.flatten(split, -2).flatten(0, split - 1) for tensor in inputs.values()]


def as_quantized_rows(op: str, q: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """The same, for q and scales that have its leading axes, with or without a last axis of their own."""
    leading = require_tensor(op, "q", q).dim() - 1
    if leading <= 2:
        return as_rows(op, q=q)[0], scales
    if require_tensor(op, "scales", scales).shape[:leading] != q.shape[:leading]:
        message = f"{op}: scales has shape {list(scales.shape)}; it should begin with q's {list(q.shape[:leading])}"
        raise Error(ErrorKind.invalid_argument, message)
    split = _last_axis_that_does_not_merge([q, scales])
    q, scales = [tensor.flatten(split, leading - 1).flatten(0, split - 1) for tensor in (q, scales)]
    return contiguous_rows(q), scales


def merging_alike(rows: dict[str, Tensor], others: dict[str, Tensor]) -> dict[str, Tensor]:
    """The rows, and those others that broadcast against them, copied until their leading axes merge in the same way."""
    x = next(iter(rows.values()))
    varying = {name: tensor for name, tensor in others.items() if _varies_over_rows(tensor, x)}

    def spread(tensor: Tensor) -> Tensor:
        return tensor.expand(*x.shape[:-1], tensor.shape[-1])

    def merge(tensors: dict[str, Tensor]) -> bool:
        return len(_axes_that_do_not_merge([spread(tensor) for tensor in tensors.values()])) <= 1

    if not varying or merge(rows | varying):
        return rows
    copies = {name: tensor.contiguous() for name, tensor in (rows | varying).items()}
    return copies if merge(copies) else {name: spread(tensor).contiguous() for name, tensor in copies.items()}


def _varies_over_rows(tensor: Tensor, x: Tensor) -> bool:
    if x.dim() <= 3 or not 2 < tensor.dim() <= x.dim() or not tensor.is_floating_point():
        return False
    sizes = zip(tensor.shape[:-1], x.shape[-tensor.dim() : -1], strict=True)
    return all(is_known(own == 1) or is_known(own == size) for own, size in sizes)


def _axes_that_do_not_merge(tensors: Sequence[Tensor]) -> list[int]:
    """Among the leading axes, with the one before, in any of the tensors."""
    shape = tensors[0].shape
    axes = [axis for axis in range(len(shape) - 1) if not is_known(shape[axis] == 1)]
    return [
        inner
        for outer, inner in itertools.pairwise(axes)
        if not all(is_known(tensor.stride(outer) == tensor.stride(inner) * shape[inner]) for tensor in tensors)
    ]


def _last_axis_that_does_not_merge(tensors: Sequence[Tensor]) -> int:
    return max([1, *_axes_that_do_not_merge(tensors)])


def as_matrices(op: str, x: Tensor) -> Tensor:
    """x as [m, n] or [batch, m, n]."""
    if require_tensor(op, "x", x).dim() < 2:
        raise Error(ErrorKind.invalid_argument, f"{op}: x has shape {list(x.shape)}; it should be [..., m, n]")
    return x.flatten(0, -3) if x.dim() > 3 else x


def one_for_each_matrix(op: str, name: str, values: Tensor | None, x: Tensor) -> Tensor | None:
    """Values with the leading axes of x become a vector, as `as_matrices` merges those axes. One value stays."""
    if values is None or require_tensor(op, name, values).dim() <= 1 or values.numel() == 1:
        return values
    if values.shape != x.shape[:-2]:
        message = f"{op}: {name} has shape {list(values.shape)}; it should be one value, or {list(x.shape[:-2])}"
        raise Error(ErrorKind.invalid_argument, message)
    return values.flatten()


def with_leading_axes(result: Tensor, x: Tensor, own_axes: int = 1) -> Tensor:
    """Undoes the merging of axes by `as_rows` or `as_matrices`."""
    return result if result.dim() == x.dim() else result.view(*x.shape[:-own_axes], *result.shape[-own_axes:])


def empty_rows(rows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Contiguous. Unless its strides are spelled out, PyTorch 2.8 compiles a copy if n is half of a dynamic size."""
    return rows.new_empty_strided(rows.shape, dense_strides(rows.shape), dtype=dtype)


def as_constant(number: Any) -> Any:
    """A compiled graph is then for this value only."""
    if not torch.compiler.is_compiling():
        return number
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)

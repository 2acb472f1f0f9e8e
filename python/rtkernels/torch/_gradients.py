"""Makes a gradient that cannot be computed an error in backward, so that code which never calls backward still runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels._types import Error, ErrorKind

_library = torch.library.Library("rtkernels", "FRAGMENT")


def _refuse_gradient(gradient: Tensor, shape: Sequence[int], op: str) -> Tensor:
    raise Error(
        ErrorKind.invalid_argument,
        f"{op}: backward has reached a tensor that this op wrote, and the op has no gradient. Detach the tensor, or "
        "use hadamard or transpose of rtkernels.torch.functional, which have one",
    )


# It is an operator so that a compiler, which traces backward ahead of time, leaves the error to the run.
_library.define(
    "refuse_gradient(Tensor gradient, SymInt[] shape, str op) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,)
)
_library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "rtkernels::refuse_gradient",
    lambda gradient, shape, op: gradient.new_empty(shape, dtype=torch.float32),
    lib=_library,
)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Becomes the history of `written`, which depends on what it held before and on `inputs`."""

    @staticmethod
    def forward(context: Any, op: str, written: Tensor, *inputs: Tensor) -> Tensor:
        context.op, context.shapes = op, [tensor.shape for tensor in (written, *inputs)]
        context.mark_dirty(written)
        return written

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse = torch.ops.rtkernels.refuse_gradient.default
        shapes = zip(context.shapes, context.needs_input_grad[1:], strict=True)
        return None, *(refuse(gradient, shape, context.op) if needed else None for shape, needed in shapes)


def forget_history(written: Tensor, op: str) -> None:
    """The history of an overwritten tensor does not lead to its values. A leaf, such as a Parameter, has none."""
    base = written if written._base is None else written._base
    if base.grad_fn is not None:
        _NoGradient.apply(op, base)


def _no_gradient(result: Tensor, inputs: Sequence[Tensor], op: str) -> None:
    _NoGradient.apply(op, result, *inputs)


# As an operator, this stays in an exported program. A compiler expands it, to nothing in the forward graph.
_library.define("no_gradient(Tensor(a!) result, Tensor[] inputs, str op) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("no_gradient", _no_gradient, "CompositeImplicitAutograd")


def needs_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any([tensor is not None and tensor.requires_grad for tensor in inputs])


def no_gradient(op: str, results: Sequence[Tensor], *inputs: Tensor | None) -> None:
    """Says that the new tensors `results` depend on `inputs`, and that the op has no gradient."""
    if needs_gradient(*inputs):
        for result in results:
            if result.is_floating_point():
                torch.ops.rtkernels.no_gradient.default(result, [t for t in inputs if t is not None], op)

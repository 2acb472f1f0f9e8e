"""The functional ops that have gradients. Each backward calls the op again, so it is differentiable in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels.torch._gradients import needs_gradient
from rtkernels.torch._library import operators
from rtkernels.torch._matrices import name_of_transpose
from rtkernels.torch._schema import arguments_of, schema
from rtkernels.torch._shapes import contiguous_rows

_library = torch.library.Library("rtkernels", "FRAGMENT")


def _traced_as_operator(op: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Registers a function as `functional_<op>`, which takes the op's arguments but for its output, and returns that.

    An exported program keeps an operator whole, and so keeps its gradient. A compiler expands it.
    """

    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        name = f"functional_{op}"
        inputs = [argument for argument in arguments_of(_native.find(op)) if not argument.written]
        _library.define(schema(name, inputs, "Tensor"), tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, function, "CompositeImplicitAutograd")
        operator = getattr(torch.ops.rtkernels, name).default

        def call(*values: Any) -> Tensor:
            return operator(*values) if torch.compiler.is_compiling() else function(*values)

        return call

    return register


@_traced_as_operator("transpose_copy")
def transposed(x: Tensor, *options: Any) -> Tensor:
    if needs_gradient(x):
        return _Transpose.apply(x, options)
    out = x.new_empty(x.mT.shape)
    operators.transpose_copy(x, out, *options)
    return out


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, options: Sequence[Any]) -> Tensor:
        context.options = options
        return transposed(x, *options)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return transposed(gradient, *context.options), None


@_traced_as_operator("hadamard")
def rotated(x: Tensor, width: int, pre: list[Tensor], post: list[Tensor], *options: Any) -> Tensor:
    if needs_gradient(x, *pre, *post):
        return _Hadamard.apply((width, len(pre), options), x, *pre, *post)
    out = x.new_empty(x.shape)
    operators.hadamard(contiguous_rows(x), out, width, pre, post, *options)
    return out


class _Hadamard(torch.autograd.Function):  # type: ignore[misc]
    """The adjoint of a rotation is the one with the transposed matrix, and with `pre` and `post` swapped."""

    @staticmethod
    def forward(context: Any, settings: tuple[int, int, Sequence[Any]], x: Tensor, *vectors: Tensor) -> Tensor:
        width, pre_count, options = context.settings = settings
        # Only the vectors' gradients depend on x.
        context.save_for_backward(x if any(context.needs_input_grad[2:]) else None, *vectors)
        return rotated(x, width, list(vectors[:pre_count]), list(vectors[pre_count:]), *options)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        width, pre_count, options = context.settings
        x, *vectors = context.saved_tensors
        pre, post = vectors[:pre_count], vectors[pre_count:]
        scale, launch, *matrix = options
        adjoint = (scale, launch, name_of_transpose(*matrix))

        def of_vector(at: int) -> Tensor:
            """Rotates from the far side to the vector's own, leaving the vector out. The sum over rows is in f32."""
            others = vectors[:at] + vectors[at + 1 :]
            if at < pre_count:
                terms = x * rotated(gradient.float(), width, post, others[: pre_count - 1], *adjoint)
            else:
                terms = gradient * rotated(x.float(), width, pre, others[pre_count:], *options)
            of_columns = terms.sum_to_size(terms.shape[-1])
            if vectors[at].shape != of_columns.shape:  # The vector repeats along the row.
                of_columns = of_columns.view(-1, width).sum(0)
            return of_columns.to(vectors[at].dtype)

        _, x_needs, *vectors_need = context.needs_input_grad
        of_x = rotated(gradient, width, post, pre, *adjoint) if x_needs else None
        return None, of_x, *(of_vector(at) if needed else None for at, needed in enumerate(vectors_need))

"""The functional ops that have gradients. Each derivative calls the op again, so it is differentiable in turn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels.torch._gradients import is_differentiating
from rtkernels.torch._library import operators
from rtkernels.torch._matrices import name_of_transpose
from rtkernels.torch._namespace import define
from rtkernels.torch._schema import arguments_of, schema
from rtkernels.torch._shapes import as_matrices, as_rows, contiguous_rows, empty_rows, with_leading_axes


def _traced_as_operator(op: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Registers a function as `functional_<op>`, which takes the op's arguments but for its output, and returns that.

    An exported program keeps an operator whole, and so keeps its gradient. A compiler expands it.
    """

    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        inputs = [argument for argument in arguments_of(_native.find(op)) if not argument.written]
        operator = define(schema(f"functional_{op}", inputs, "Tensor"), function, fake=None)

        def call(*values: Any) -> Tensor:
            return operator(*values) if torch.compiler.is_compiling() else function(*values)

        return call

    return register


def _transpose(x: Tensor, options: Sequence[Any]) -> Tensor:
    out = empty_rows(x.mT)
    operators.transpose_copy(x, out, *options)
    return out


@_traced_as_operator("transpose_copy")
def transposed(x: Tensor, *options: Any) -> Tensor:
    return _Transpose.apply(x, _Settings(options)) if is_differentiating(x) else _transpose(x, options)


@dataclasses.dataclass
class _Settings:
    """What is no tensor. It is a class, because torch.func would look into a tuple and its lists."""

    options: Sequence[Any]
    width: int = 1
    pre_count: int = 0

    def rotate(self, x: Tensor, *vectors: Tensor) -> Tensor:
        return rotated(x, self.width, list(vectors[: self.pre_count]), list(vectors[self.pre_count :]), *self.options)


class _Transpose(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(x: Tensor, settings: _Settings) -> Tensor:
        return _transpose(x, settings.options)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, _Settings], output: Tensor) -> None:
        context.options = inputs[1].options

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return transposed(gradient, *context.options), None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: None) -> Tensor:
        return transposed(tangent, *context.options)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], x: Tensor, settings: _Settings) -> tuple[Tensor, int]:
        batch = x.movedim(axes[0], 0)
        return with_leading_axes(transposed(as_matrices("transpose", batch), *settings.options), batch, 2), 0


def _rotate(x: Tensor, width: int, pre: Sequence[Tensor], post: Sequence[Tensor], options: Sequence[Any]) -> Tensor:
    out = empty_rows(x)
    operators.hadamard(contiguous_rows(x), out, width, list(pre), list(post), *options)
    return out


@_traced_as_operator("hadamard")
def rotated(x: Tensor, width: int, pre: list[Tensor], post: list[Tensor], *options: Any) -> Tensor:
    if is_differentiating(x, *pre, *post):
        return _Hadamard.apply(_Settings(options, width, len(pre)), x, *pre, *post)
    return _rotate(x, width, pre, post, options)


class _Hadamard(torch.autograd.Function):  # type: ignore[misc]
    """The adjoint of a rotation is the one with the transposed matrix, and with `pre` and `post` swapped."""

    @staticmethod
    def forward(settings: _Settings, x: Tensor, *vectors: Tensor) -> Tensor:
        return _rotate(
            x, settings.width, vectors[: settings.pre_count], vectors[settings.pre_count :], settings.options
        )

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Tensor) -> None:
        context.settings, x, *vectors = inputs
        # Only the vectors' gradients depend on x.
        context.save_for_backward(x if any(context.needs_input_grad[2:]) else None, *vectors)
        context.save_for_forward(x, *vectors)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor) -> Tensor:
        """The rotation is linear in each of its tensors."""
        tensors = context.saved_tensors
        terms = [
            context.settings.rotate(*tensors[:at], tangent.contiguous(), *tensors[at + 1 :])
            for at, tangent in enumerate(tangents)
        ]
        return sum(terms[1:], terms[0])

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], settings: _Settings, *tensors: Tensor) -> tuple[Tensor, int]:
        x, *vectors = tensors
        if all(axis is None for axis in axes[2:]):
            batch = x.movedim(axes[1], 0)
            return with_leading_axes(settings.rotate(*as_rows("hadamard", x=batch), *vectors), batch), 0

        def member(at: int) -> list[Tensor]:
            pairs = zip(tensors, axes[1:], strict=True)
            return [tensor if axis is None else tensor.select(axis, at).contiguous() for tensor, axis in pairs]

        return torch.stack([settings.rotate(*member(at)) for at in range(info.batch_size)]), 0

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        width, pre_count, options = context.settings.width, context.settings.pre_count, context.settings.options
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

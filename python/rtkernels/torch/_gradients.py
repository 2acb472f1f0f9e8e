"""Makes a gradient that cannot be computed an error in backward, so that code which never calls backward still runs."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rtkernels._frameworks import histories_of_codes
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._namespace import define


def _refuse_gradient(gradient: Tensor, shape: Sequence[int], op: str) -> Tensor:
    raise Error(
        ErrorKind.invalid_argument,
        f"{op}: backward has reached a tensor that this op wrote, and the op has no gradient. Detach the tensor, or "
        "use hadamard or transpose of rtkernels.torch.functional, which have one",
    )


# It is an operator so that a compiler, which traces backward ahead of time, leaves the error to the run.
define(
    "refuse_gradient(Tensor gradient, SymInt[] shape, str op) -> Tensor",
    _refuse_gradient,
    lambda gradient, shape, op: gradient.new_empty(shape, dtype=torch.float32),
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


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _can_have_gradient(tensor: Tensor) -> bool:
    """To trace backward through a view of e2m1x2, a compiler would need zeros of a type that it cannot fill."""
    return bool(tensor.is_floating_point() or tensor.is_complex()) and tensor.dtype != torch.float4_e2m1fn_x2


def _history_of(tensor: Tensor) -> Tensor | None:
    """A tensor that requires a gradient if this one's values depend on any that does."""
    if tensor.requires_grad:
        return tensor
    base = _base_of(tensor)
    _, version, history = histories_of_codes.get(id(base), (None, None, None))
    return history if history is not None and version == base._version else None


def _remember_history(codes: Tensor, history: Tensor) -> None:
    """Autograd drops the history of integers, so `dequantize` would pass their values off as constants."""
    key = id(codes)
    histories_of_codes[key] = weakref.ref(codes, lambda _: histories_of_codes.pop(key, None)), codes._version, history


def _is_below_autograd() -> bool:
    return bool(torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality))


def record_write(op: str, written: Sequence[Tensor], read: Sequence[Tensor]) -> None:
    """Makes backward an error where it reaches the `written` tensors. A leaf, such as a Parameter, stays one."""
    if not torch.is_grad_enabled() or _is_below_autograd():
        return
    bases = [_base_of(tensor) for tensor in written if not tensor.is_inference()]
    sources = [history for tensor in read if (history := _history_of(tensor)) is not None]
    floats = [base for base in bases if _can_have_gradient(base)]
    for base in floats:
        if base.grad_fn is None and (base.requires_grad or not sources):
            continue
        # A server's buffer is written again and again, and should not keep the graph of every step alive.
        if type(base) is Tensor and isinstance(base.grad_fn, _NoGradient._backward_cls) and sources:
            others = [source for source in sources if _base_of(source) is not base]
            if others:
                _NoGradient.apply(op, base.detach_(), *others)
        else:
            _NoGradient.apply(op, base, *sources)
    if sources and not floats:
        for base in bases:
            _remember_history(base, _NoGradient.apply(op, sources[0].new_empty((), dtype=torch.float32), *sources))


def refuse_tangents(op: str, tensors: Sequence[Tensor]) -> None:
    if not _is_below_autograd() and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise Error(
            ErrorKind.invalid_argument,
            f"{op}: a tensor has a forward-mode tangent, and the op has no gradient. Detach the tensor, or use "
            "hadamard or transpose of rtkernels.torch.functional, which have one",
        )


def is_differentiating(*inputs: Tensor) -> bool:
    """Whether autograd, in either mode, or a transform of torch.func has to see a call with these inputs."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return True
    return torch.is_grad_enabled() and any([tensor.requires_grad for tensor in inputs])


# A view as another type has no history. This gives one to `result`, and an exported program keeps the call.
define(
    "no_gradient(Tensor(a!) result, Tensor[] inputs, str op) -> ()",
    lambda result, inputs, op: record_write(op, [result], inputs),
    fake=None,
)


def no_gradient(op: str, result: Tensor, *inputs: Tensor) -> None:
    if torch.compiler.is_compiling():
        torch.ops.rtkernels.no_gradient.default(result, inputs, op)
    elif histories_of_codes or any([tensor.requires_grad for tensor in inputs]):
        record_write(op, [result], inputs)

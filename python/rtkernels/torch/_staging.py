"""Keeps a compiled write in the right place, and what it reads right.

PyTorch traces a write as a new version of the tensor's whole base. That goes wrong in two ways, for any operator:

- It notes where a view lies in its base, and cuts it out again when the graph runs. Some views land elsewhere.
- Inductor drops a `clone`, a `copy_` or a product with 1, so the base may turn out to be a view of something else. It
  then takes the base's old values from the start of that storage.

Where either can happen, the operator writes a tensor of its own, which `copy_` then puts in place.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from rtkernels.torch._exponents import is_e8m0, noted
from rtkernels.torch._namespace import define
from rtkernels.torch._schema import LAUNCH, Argument

# Inductor cannot see that this is a copy, so its result is always a buffer of its own.
define(
    "clone(Tensor x) -> Tensor",
    lambda x: x.clone(memory_format=torch.contiguous_format),
    lambda x: x.new_empty(x.shape),
)

_ALLOCATIONS = {
    getattr(torch.ops.aten, name)
    for kind in ("empty", "zeros", "full")
    for name in (kind, f"new_{kind}", f"{kind}_like", "empty_strided", "new_empty_strided")
}


def _is_buffer(node: Any) -> bool:
    """Whether a node is a graph's input or an allocation, perhaps written by our operators since."""
    if node.target is operator.getitem and getattr(node.args[0].target, "__name__", "").startswith(
        "auto_functionalized"
    ):
        return bool(node.args[0].args[0].namespace == "rtkernels")
    if node.target is torch.ops.aten.permute.default:  # `empty_like` is expanded to this.
        return node.args[0].op != "placeholder" and _is_buffer(node.args[0])
    return node.op == "placeholder" or getattr(node.target, "overloadpacket", None) in _ALLOCATIONS


def can_write_in_place(tensor: Tensor) -> bool:
    base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
    base = tensor if base is None else base
    if (
        not base.is_base_tensor()  # Autograd gives the result of `view(dtype)` no base.
        or not isinstance(tensor.storage_offset(), int)  # Inductor takes an offset that depends on a dynamic size as 0.
        or not isinstance(base.storage_offset(), int)
        or base.storage_offset() != 0  # A slice is cut as though its base began at the start of the storage.
        or base.dtype != tensor.dtype  # The real view of a complex tensor is cut out as a complex one.
    ):
        return False
    if (mode := get_proxy_mode()) is None:
        return True  # This pass only finds out which inputs are written.
    slot = get_proxy_slot(base.from_functional(), mode.tracer, None)
    return slot is not None and _is_buffer(slot.proxy.node)


def copyable(tensor: Tensor) -> Tensor:
    """Inductor can copy neither of these types."""
    return tensor.view(torch.uint8) if tensor.dtype in (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2) else tensor


class Staging:
    """One call, as it meets PyTorch's functionalisation, which is a mode."""

    def __init__(self, mode: Any, arguments: Sequence[Argument], values: Sequence[Any], written: Sequence[int]) -> None:
        self.values = [*values, *[None] * (len(arguments) - len(values))]
        self._mode = mode
        self._stand_ins: list[tuple[Tensor, Tensor]] = []
        names = [argument.name for argument in arguments]
        staged = [at for at in written if is_e8m0(values[at]) or not can_write_in_place(values[at])]
        if any(map(is_e8m0, values)):
            self.values[arguments.index(LAUNCH)] = noted(values[arguments.index(LAUNCH)], values)
        with mode:
            self.values = [copyable(value) if is_e8m0(value) else value for value in self.values]
            for at in staged:
                argument, target = arguments[at], copyable(values[at])
                updates = argument.read and argument.unless is None
                stand_in = torch.ops.rtkernels.clone(target) if updates else target.new_empty(target.shape)
                self.values[at if argument.unless is None else names.index(argument.unless)] = stand_in
                self._stand_ins.append((values[at], stand_in))
        while len(self.values) > len(values) and self.values[-1] is None:
            self.values.pop()

    def put_back(self) -> None:
        with self._mode:
            for target, stand_in in self._stand_ins:
                copyable(target).copy_(stand_in)

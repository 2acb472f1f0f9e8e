"""Registers every op of the library as `torch.ops.rtkernels.<name>`, and calls it by the shortest way.

A round trip from Python through PyTorch's dispatcher and back costs 3 us with three arguments, and 9 us with ten.
`torch.library.custom_op` makes three of them for an operator that writes. Here a call through `torch.ops` makes one,
and an eager call of a typed function makes none, unless something in PyTorch wants to see it.
"""

import functools
from collections.abc import Sequence
from types import NoneType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses.functional_tensor import FunctionalTensorMode

from rtkernels import _native
from rtkernels._communicator import from_key
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._exponents import restored
from rtkernels.torch._gradients import forget_history
from rtkernels.torch._launch import DEFAULTS, LENGTH
from rtkernels.torch._matrices import matrix_named
from rtkernels.torch._schema import ALGORITHM, LAUNCH, Argument, arguments_of, out_of_place, schema
from rtkernels.torch._views import staging_rule

_library = torch.library.Library("rtkernels", "FRAGMENT")

# Layouts are part of the caller's contract with the next kernel, so the compiler may not change them.
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)

# The keys that a call has left to dispatch on if its tensors are ordinary, and nothing traces or intercepts it.
_ORDINARY_CALL_KEYS = {
    DispatchKeySet(DispatchKey.CPU).add(DispatchKey.AutogradCPU).raw_repr(),
    DispatchKeySet(DispatchKey.CUDA).add(DispatchKey.AutogradCUDA).raw_repr(),
}
# Every dispatch mode, tracer and transform adds a key of its own to those of its thread.
_ORDINARY_THREAD_KEYS = DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView).raw_repr()
_ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter, list, int, float, bool, str, NoneType})


def _is_observed() -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._dispatch_tls_local_include_set().raw_repr() & ~_ORDINARY_THREAD_KEYS
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._autograd._profiler_enabled()
    )


class Operator:
    """One op's kernels. Each takes the schema's arguments in order, and those at the end may be missing."""

    def __init__(self, op: _native.Op) -> None:
        arguments = arguments_of(op)
        at = {argument.name: position for position, argument in enumerate(arguments)}
        self._op = op
        self._launch_at = arguments.index(LAUNCH)
        self._matrix_at, self._width_at = at.get("matrix", len(arguments)), at.get("width", len(arguments))
        self._is_collective = ALGORITHM in arguments
        self._outputs = [(at[a.name], at[a.unless] if a.unless else len(arguments)) for a in arguments if a.written]
        self._lists = [at[a.name] for a in arguments if a.type == "Tensor[]"]
        self._overload = self._register(op.name, arguments)

        # A schema cannot say that `residual` is written only if `residual_out` is left out. A compiler would copy a
        # residual that is read again, and refuse one that is a leaf, so calls that give both have a second operator.
        self._outputs_with_defaults = [at[a.unless] for a in arguments if a.unless]
        if self._outputs_with_defaults:
            self._out_of_place = self._register(f"{op.name}_out_of_place", out_of_place(arguments))

    def _register(self, name: str, arguments: Sequence[Argument]) -> Any:
        qualified = f"rtkernels::{name}"
        _library.define(schema(name, arguments), tags=_TAGS)
        overload = getattr(torch.ops.rtkernels, name).default
        _library.impl(name, lambda *values: self._run(values), "CompositeExplicitAutograd")
        _library.impl(name, functools.partial(self._autograd_kernel, overload), "Autograd", with_keyset=True)
        torch.library.register_fake(qualified, functools.partial(self._fake_kernel, arguments), lib=_library)
        torch.library.register_torch_dispatch(qualified, FunctionalTensorMode, staging_rule(arguments), lib=_library)
        return overload

    def call(self, *values: Any) -> None:
        """Does what `torch.ops.rtkernels.<name>` does, without the dispatcher if that has no part to play."""
        if _is_observed() or not self._has_ordinary_types(values):
            self._dispatch(values)
            return
        try:
            self._run(values)
        except Error as error:
            if error.kind is not ErrorKind.invalid_argument:
                raise
        else:
            self._tell_autograd(values)
            return
        # Nothing has been written. PyTorch knows what to do with a meta tensor or a negated view, and for an argument
        # that is truly bad the error comes again.
        self._dispatch(values)

    def _dispatch(self, values: Sequence[Any]) -> None:
        if self._outputs_with_defaults and all([values[at] is not None for at in self._outputs_with_defaults]):
            self._out_of_place(*values)
        else:
            self._overload(*values)

    def _has_ordinary_types(self, values: Sequence[Any]) -> bool:
        for at in self._lists:
            if at < len(values) and values[at] and not _ORDINARY_TYPES.issuperset(map(type, values[at])):
                return False
        return _ORDINARY_TYPES.issuperset(map(type, values))

    def _run(self, values: tuple[Any, ...]) -> None:
        at = self._launch_at
        launch: Any = {} if values[at] == DEFAULTS else values[at]
        if len(launch) == LENGTH + 1:
            self._run(restored(values, at))
        elif self._is_collective:
            own = (from_key(values[0])._open(), *values[1 : at - 1], *values[at + 1 :])
            _native.call(self._op, own, launch, values[at - 1])
        elif len(values) > self._matrix_at and values[self._matrix_at] is not None:
            found = list(values)
            found[self._matrix_at] = matrix_named(values[self._matrix_at], values[self._width_at])
            _native.call(self._op, (*found[:at], *found[at + 1 :]), launch)
        else:
            _native.call(self._op, values[:at] + values[at + 1 :], launch)

    def _fake_kernel(self, arguments: Sequence[Argument], *values: Any) -> None:
        """There is nothing to return. But one meta tensor sends a whole call here, and that must not pass for done."""
        devices = [
            (argument.name, tensor.device)
            for argument, value in zip(arguments, values, strict=False)
            for tensor in (value if isinstance(value, list | tuple) else [value])
            if isinstance(tensor, Tensor)
        ]
        first, wanted = devices[0]
        for name, device in devices:
            if device != wanted:
                message = f"{name} is on {device}, but {first} is on {wanted}; they should be on one device"
                raise Error(ErrorKind.invalid_argument, f"{self._op.name}: {message}")

    def _autograd_kernel(self, overload: Any, keys: DispatchKeySet, *values: Any) -> None:
        """The first kernel that a dispatched call meets, outside inference mode."""
        if keys.raw_repr() in _ORDINARY_CALL_KEYS:
            self._run(values)
        else:
            # AOTInductor passes None for an empty list, against the schema.
            mended = [(value or ()) if at in self._lists else value for at, value in enumerate(values)]
            with torch._C._AutoDispatchBelowAutograd():
                overload.redispatch(keys & torch._C._after_autograd_keyset, *mended)
            # The library raises the version of the tensor that reaches it, which a subclass may have unwrapped.
            torch.autograd.graph.increment_version(self._written(values))
        self._tell_autograd(values)

    def _tell_autograd(self, values: Sequence[Any]) -> None:
        if torch.is_grad_enabled():
            for tensor in self._written(values):
                if tensor.requires_grad:
                    forget_history(tensor, self._op.name)

    def _written(self, values: Sequence[Any]) -> list[Tensor]:
        count = len(values)
        return [
            values[at]
            for at, unless in self._outputs
            if at < count and values[at] is not None and (unless >= count or values[unless] is None)
        ]


# A compiler cannot see writes through a table of addresses. A user's template has a dot in its name.
operators = SimpleNamespace(
    **{op.name: Operator(op).call for op in _native.ops() if op.name != "grouped_transpose" and "." not in op.name}
)

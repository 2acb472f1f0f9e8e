"""Defines an operator that writes to its arguments, with all that PyTorch needs to know of it.

`torch.library.custom_op` would make three round trips through the dispatcher for each call, of 3 to 9 us each. Here a
call makes one.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.autograd import forward_ad
from torch.utils.checkpoint import _CachedTorchDispatchMode, _CachingTorchDispatchMode

from rtkernels._types import Error, ErrorKind
from rtkernels.torch._gradients import record_write, refuse_tangents
from rtkernels.torch._namespace import define, library
from rtkernels.torch._shapes import is_known

# The keys that a call has left to dispatch on if its tensors are ordinary, and nothing traces or intercepts it.
_ORDINARY_CALL_KEYS = {
    DispatchKeySet(DispatchKey.CPU).add(DispatchKey.AutogradCPU).raw_repr(),
    DispatchKeySet(DispatchKey.CUDA).add(DispatchKey.AutogradCUDA).raw_repr(),
}

_Values = Sequence[Any]
_C = torch._C


def is_observed() -> bool:
    """Whether a compiler, a mode, a transform, a tracer or the profiler has to see the calls of this thread."""
    return bool(
        torch.compiler.is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or _C._autograd._profiler_enabled()
    )


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in flat if isinstance(item, Tensor)]


def _run_again(mode: Any, operator: Any, types: Any, values: _Values, keywords: dict[str, Any]) -> None:
    """Selective checkpointing would save what an operator returns, which is nothing, and then skip its write."""
    operator(*values, **keywords)


def define_writer(
    name: str,
    schema: str,
    *,
    op: str,
    run: Callable[..., None],
    written: Callable[[_Values], Iterable[Any]],
    read: Callable[[_Values], Iterable[Any]],
    named: Callable[[_Values], Iterable[tuple[str, Any]]],
    lists: Sequence[int],
    functionalise: Callable[..., None] | None,
) -> Any:
    """Returns the overload. `op` begins its errors, and `lists` are the positions of its lists of tensors.

    `written` and `read` pick a call's tensors from its arguments, and `named` gives each argument its name.
    """

    def fake_kernel(*values: Any) -> None:
        """There is nothing to return. But one meta tensor sends a whole call here, and that must not pass for done."""
        devices = [(own, tensor.device) for own, value in named(values) for tensor in _tensors_in([value])]
        first, wanted = devices[0]
        for own, device in devices:
            if device != wanted:
                message = f"{own} is on {device}, but {first} is on {wanted}; they should be on one device"
                raise Error(ErrorKind.invalid_argument, f"{op}: {message}")
        # A compiled graph may write to copies, in which the library could not see this.
        for one, other in itertools.combinations(_tensors_in(written(values)), 2):
            if one is other and not is_known(one.numel() == 0):
                raise Error(
                    ErrorKind.invalid_argument, f"{op}: one tensor is given for two outputs, which would overlap"
                )

    def autograd_kernel(keys: DispatchKeySet, *values: Any) -> None:
        """The first kernel that a dispatched call meets, outside inference mode."""
        if keys.raw_repr() in _ORDINARY_CALL_KEYS:
            return run(*values)
        if forward_ad._current_level >= 0:
            refuse_tangents(op, _tensors_in(values))
        # AOTInductor passes None for an empty list, against the schema.
        mended = [(value or ()) if at in lists else value for at, value in enumerate(values)]
        with _C._AutoDispatchBelowAutograd():
            overload.redispatch(keys & _C._after_autograd_keyset, *mended)
        outputs = _tensors_in(written(values))
        # The library raises the version of the tensor that reaches it, which a subclass may have unwrapped.
        torch.autograd.graph.increment_version(outputs)
        record_write(op, outputs, _tensors_in(read(values)))

    # Layouts are part of the caller's contract with the next kernel, so the compiler may not change them.
    overload = define(schema, run, fake_kernel, torch.Tag.needs_exact_strides)
    library.impl(name, autograd_kernel, "Autograd", with_keyset=True)
    for mode in (_CachingTorchDispatchMode, _CachedTorchDispatchMode):
        torch.library.register_torch_dispatch(overload, mode, _run_again, lib=library)
    if functionalise is not None:
        torch.library.register_torch_dispatch(overload, FunctionalTensorMode, functionalise, lib=library)
    return overload

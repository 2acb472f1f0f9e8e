"""Keeps a compiled write to a view in the right place.

To trace an operator that writes to a view, PyTorch notes where the view lies in its base, and cuts it out again when
the graph runs. That goes wrong in some cases, for any operator. In those, the operator writes to a tensor of its own,
which `copy_` then puts in place. So does an operator that writes e8m0, whose own tensor holds bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels.torch._exponents import is_e8m0, noted
from rtkernels.torch._schema import LAUNCH, Argument


def _would_be_misplaced(tensor: Tensor) -> bool:
    base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
    if base is None:
        # Autograd gives the result of `view(dtype)` no base, and the Inductor of PyTorch 2.8 loses its type.
        return not tensor.is_base_tensor()
    return (
        not base.is_base_tensor()
        or not isinstance(tensor.storage_offset(), int)  # Inductor takes an offset that depends on a dynamic size as 0.
        or not isinstance(base.storage_offset(), int)
        or base.storage_offset() != 0  # A slice is cut as though its base began at the start of the storage.
        or base.dtype != tensor.dtype  # The real view of a complex tensor is cut out as a complex one.
    )


def staging_rule(arguments: Sequence[Argument]) -> Callable[..., None]:
    """What to do when the operator meets PyTorch's functionalisation, which is a mode."""
    launch_at = arguments.index(LAUNCH)

    def rule(mode: Any, operator: Any, types: Any, values: Sequence[Any], keywords: dict[str, Any]) -> None:
        staged = list(values)
        with mode:
            for at, (argument, value) in enumerate(zip(arguments, values, strict=False)):
                source = staged[at] = value.view(torch.uint8) if is_e8m0(value) else value
                if argument.written and value is not None and (is_e8m0(value) or _would_be_misplaced(value)):
                    staged[at] = source.new_empty(value.shape)
                    if argument.read:
                        staged[at].copy_(source)
        if any(map(is_e8m0, values)):
            staged[launch_at] = noted(values[launch_at], values)
        mode.__torch_dispatch__(operator, types, tuple(staged), keywords)
        with mode:
            for argument, value, stand_in in zip(arguments, values, staged, strict=False):
                if argument.written and stand_in is not value:
                    (value.view(torch.uint8) if is_e8m0(value) else value).copy_(stand_in)

    return rule

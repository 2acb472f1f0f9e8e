"""Keeps every collective in a compiled graph, and in the order of the program, since the other ranks wait for it.

PyTorch never drops or reorders operators that have an effect, but those may not write to an argument. So a collective
stands between two that do nothing else, and is tied to them by a token that it is said to write.
"""

from collections.abc import Callable
from typing import Any

from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

from rtkernels.torch._namespace import define


def _with_effect(schema: str, kernel: Callable[..., Any]) -> Any:
    operator = define(schema, kernel, kernel)
    _register_effectful_op(operator, _EffectType.ORDERED)
    return operator


begin_collective = _with_effect("begin_collective(Tensor beside) -> Tensor", lambda beside: beside.new_empty(1))
end_collective = _with_effect("end_collective(Tensor token) -> ()", lambda token: None)

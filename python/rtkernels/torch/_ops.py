"""The functions of `rtkernels` over PyTorch's operators. Each follows from the plain one and its operator's schema."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from rtkernels import _native, _ops
from rtkernels._native import call_eagerly
from rtkernels.torch._defaults import require_spelt_out
from rtkernels.torch._launch import pack
from rtkernels.torch._library import operators
from rtkernels.torch._matrices import name_if_given
from rtkernels.torch._schema import LAUNCH, arguments_of
from rtkernels.torch._writers import is_observed

__all__ = [
    "act_and_mul",
    "act_and_mul_quantize",
    "copy",
    "dequantize",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "reduce_into",
    "rms_norm",
    "rms_norm_quantize",
    "tensor_scale",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
]

_Parameters = ParamSpec("_Parameters")


class _Binding:
    """Puts a call's arguments in the order of the schema, in a way that a compiler can trace."""

    def __init__(self, op: _native.Op) -> None:
        self._op = op.name
        self._positional = [parameter.name for parameter in op.parameters if not parameter.keyword]
        self._required = self._positional + [p.name for p in op.parameters if p.keyword and not p.optional]
        self._kinds = {parameter.name: parameter.kind for parameter in op.parameters}
        self._defaults = {parameter.name: parameter.default for parameter in op.parameters}
        self._launch_at = arguments_of(op).index(LAUNCH)

    def values(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        if len(positional) > len(self._positional):
            raise TypeError(
                f"{self._op} takes {len(self._positional)} positional arguments; {len(positional)} were given"
            )
        given = {self._positional[at]: value for at, value in enumerate(positional)}
        for name, value in keywords.items():
            if name in given:
                raise TypeError(f"{self._op} got multiple values for {name!r}")
            given[name] = value
        for name in self._required:
            if name not in given:
                raise TypeError(f"{self._op} is missing its argument {name!r}")
        launch = pack(**{name: value for name, value in given.items() if name not in self._kinds})
        require_spelt_out(self._op, given)

        # The dispatcher converts each argument that is given, so the options at the end that are not are left off.
        names = list(self._kinds)
        while len(names) > self._launch_at and given.get(names[-1]) is None:
            names.pop()
        values = [self._value(name, given, at < self._launch_at) for at, name in enumerate(names)]
        return [*values[: self._launch_at], launch, *values[self._launch_at :]]

    def _value(self, name: str, given: Mapping[str, Any], is_needed: bool) -> Any:
        value = given.get(name, self._defaults[name] if is_needed else None)
        if self._kinds[name] == "matrix" and value is not None:
            return name_if_given(self._op, value)[0]
        return list(value) if self._kinds[name] == "vectors" and isinstance(value, tuple) else value


def _over_operator(plain: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    op = _native.find(plain.__name__)
    binding, operator = _Binding(op), getattr(operators, op.name)

    @functools.wraps(plain, assigned=("__name__", "__qualname__", "__doc__", "__annotations__"))
    def call(*positional: _Parameters.args, **keywords: _Parameters.kwargs) -> None:
        if is_observed() or not call_eagerly(op, positional, keywords):
            operator(*binding.values(positional, keywords))

    return call


act_and_mul = _over_operator(_ops.act_and_mul)
act_and_mul_quantize = _over_operator(_ops.act_and_mul_quantize)
copy = _over_operator(_ops.copy)
dequantize = _over_operator(_ops.dequantize)
hadamard = _over_operator(_ops.hadamard)
hadamard_quantize = _over_operator(_ops.hadamard_quantize)
quantize = _over_operator(_ops.quantize)
reduce_into = _over_operator(_ops.reduce_into)
rms_norm = _over_operator(_ops.rms_norm)
rms_norm_quantize = _over_operator(_ops.rms_norm_quantize)
tensor_scale = _over_operator(_ops.tensor_scale)
transpose_add = _over_operator(_ops.transpose_add)
transpose_copy = _over_operator(_ops.transpose_copy)
transpose_quantize = _over_operator(_ops.transpose_quantize)

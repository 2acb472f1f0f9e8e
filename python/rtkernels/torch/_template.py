"""A user's template that `torch.compile` and `torch.export` can trace, through the operator of the recipes."""

import hashlib
import numbers
from typing import Any

import torch

from rtkernels import _template
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._launch import pack
from rtkernels.torch._recipe_operator import recipe_operator, templates
from rtkernels.torch._shapes import as_constant, require_tensor
from rtkernels.torch._writers import is_observed


class Template(_template.Template):
    """It takes the fields of `rtkernels.Template`. Make it outside the code that is compiled."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        self._kinds = tuple(own.access if own.kind.startswith("tensor") else own.kind for own in self._op.parameters)
        if "lamport" in self._kinds:
            raise Error(ErrorKind.invalid_argument, f"user.{self.name}: one that takes a communicator cannot be traced")
        self._text = f"user.{self.name} {hashlib.sha256(repr(self._definition).encode()).hexdigest()[:16]}"
        templates[self._text] = self  # Its op holds its geometry only weakly.

    def __call__(self, /, *arguments: object, **keywords: Any) -> None:
        if not is_observed():
            return super().__call__(*arguments, **keywords)
        if len(arguments) > len(self._names):
            raise TypeError(f"user.{self.name} takes {len(self._names)} arguments, but {len(arguments)} were given")
        values, launch = self._in_order(arguments, keywords)
        inputs, outputs, integers, floats = {}, {}, {}, []
        for name, kind, value in zip(self._names, self._kinds, values, strict=True):
            if value is None and name in self._optional:
                continue
            if kind == "read":
                inputs[name] = require_tensor(f"user.{self.name}", name, value)
            elif kind in ("written", "updated"):
                outputs[name] = require_tensor(f"user.{self.name}", name, value)
            elif isinstance(number := self._number(name, value), (float, torch.SymFloat)):
                floats.append(f"{name}={as_constant(number)}")
            else:
                integers[name] = number
        names = " ".join([*inputs, *outputs, *integers, *floats])
        recipe_operator(
            self._text, names, [*inputs.values()], [*outputs.values()], pack(**launch), [*integers.values()]
        )

    def _number(self, name: str, value: Any) -> Any:
        """As Python's own int or float, since the operator would truncate any other number to an integer."""
        if type(value) in (int, float) or isinstance(value, (torch.SymInt, torch.SymFloat)):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if hasattr(value, "item") and not torch.compiler.is_compiling():
            return self._number(name, value.item())
        remedy = f"for a value on the device, declare it as '{name}: in f32[1]'"
        raise TypeError(f"user.{self.name}: {name} must be a Python number here; {remedy}")

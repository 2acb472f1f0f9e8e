"""A user's template that `torch.compile` and `torch.export` can trace, through the operator of the recipes."""

import hashlib
from typing import Any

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
        templates[self._text] = self._op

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
            elif isinstance(value, float):
                floats.append(f"{name}={as_constant(value)}")
            else:
                integers[name] = value
        names = " ".join([*inputs, *outputs, *integers, *floats])
        recipe_operator(
            self._text, names, [*inputs.values()], [*outputs.values()], pack(**launch), [*integers.values()]
        )

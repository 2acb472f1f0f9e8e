"""Recipes: any combination of the row kernels' stages, from one line of text, in one launch."""

import shlex
from collections.abc import Mapping
from typing import Any

from rtkernels import _native
from rtkernels._types import Error, ErrorKind, Tensor


def _check_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"Recipe: {name} is a {type(text).__name__}; it must be a str, such as 'rms_norm | quantize'")
    if not all(letter.isprintable() or letter.isspace() for letter in set(text)):
        raise Error(ErrorKind.invalid_argument, f"Recipe: {name} has a letter that cannot be printed")
    return text


def _joined(text: str | None, branches: dict[str, str]) -> str:
    if not branches:
        return _check_text("the text", text)
    if text is not None:
        raise TypeError("Recipe: it takes a text or branches, and was given both")
    for name, own in branches.items():
        if ";" in name + _check_text(name, own) or name != name.lower():
            raise Error(ErrorKind.invalid_argument, f"Recipe: {name} should be a name in small letters, for one recipe")
    return _check_text("the text", " ; ".join(f"{name}: {own}" for name, own in branches.items()))


class RecipeText:
    """What the plain `Recipe` and PyTorch's have in common. Making one checks all that does not depend on tensors."""

    def __init__(self, text: str | None = None, /, **branches: str) -> None:
        self._op = _native.from_recipe(_joined(text, branches))
        self._name = self._op.name
        self.text = self._op.text
        """In its canonical spelling. With sizes and types after it, it is a line of a manifest."""
        self.inputs = tuple(parameter.name for parameter in self._op.parameters if parameter.access == "read")
        """The names of the tensors that it may read. A branch's are like "key.weight"."""
        self.outputs = tuple(parameter.name for parameter in self._op.parameters if parameter.access != "read")
        """The names of those that it writes."""
        self.options: dict[str, dict[str, str]] = {}
        """For each stage, the options that the text gives it, as text. A branch's stages are like "key.rope"."""
        self.branches: tuple[str, ...] = ()
        for part in self.text.split(" ; "):
            prefix = ""
            if part.split()[0].endswith(":"):
                branch, part = part.split(": ", 1)
                prefix, self.branches = f"{branch}.", (*self.branches, branch)
            for stage, *words in map(shlex.split, part.split(" | ")):
                self.options[prefix + stage] = dict(word.split("=", 1) for word in words)

    def _flatten(self, first: tuple[Tensor, ...], tensors: dict[str, Any]) -> tuple[Tensor, ...]:
        """Gives each branch's tensors their full names. Returns the first tensor, as the only positional one."""
        if len(first) > (0 if self.branches else 1):
            raise TypeError(f"{self._name}: {len(first)} tensors were given by position; give them by name")
        for branch in self.branches:
            own = tensors.pop(branch, {})
            if not isinstance(own, (dict, Mapping)):
                raise TypeError(f"{self._name}: {branch} should be a dict of its tensors, such as dict(x=x)")
            for name, tensor in own.items():
                tensors[f"{branch}.{name}"] = tensor
        return first or (tensors.pop(self.inputs[0], None),)

    def __repr__(self) -> str:
        return f"Recipe({self.text!r})"

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


class Recipe(RecipeText):
    """A recipe for any framework's tensors, which must be given its outputs.

    >>> step = Recipe("add_residual | rms_norm eps=1e-5 | quantize group=128")
    >>> step(x, residual=residual, residual_out=residual, weight=weight, q=q, scales=scales)
    """

    def __call__(self, /, *first: Tensor, **tensors: Any) -> None:
        """The keywords are the tensors (a dict of them for each branch), `stream`, `config`, `max_sms` and `pdl`."""
        if len(first) != 1 or self.branches:
            first = self._flatten(first, tensors)
        _native.call_recipe(self._op, first, tensors)

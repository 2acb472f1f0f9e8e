"""Recipes: any combination of the row kernels' stages, from one line of text, in one launch."""

from typing import Any

from rtkernels import _native
from rtkernels._types import Error, ErrorKind, Tensor


class RecipeText:
    """What the plain `Recipe` and PyTorch's have in common. Making one checks all that does not depend on tensors."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"Recipe: text is a {type(text).__name__}; it must be a str, such as 'rms_norm | quantize'")
        if not all(letter.isprintable() or letter.isspace() for letter in set(text)):
            raise Error(ErrorKind.invalid_argument, "Recipe: the text has a letter that cannot be printed")
        self._op = _native.from_recipe(text)
        self.text = self._op.text
        """In its canonical spelling. With sizes and types after it, it is a line of a manifest."""
        self.inputs = tuple(parameter.name for parameter in self._op.parameters if parameter.access == "read")
        """The names of the tensors that it may read."""
        self.outputs = tuple(parameter.name for parameter in self._op.parameters if parameter.access != "read")
        """The names of those that it writes."""
        stages = map(str.split, self.text.split("|"))
        self.options = {words[0]: dict(word.split("=") for word in words[1:]) for words in stages}
        """For each stage, the options that the text gives it, as text."""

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

    def __call__(self, x: Tensor, **tensors: Any) -> None:
        """The keywords are the recipe's tensors, and `stream`, `config`, `max_sms` and `pdl`."""
        _native.call_recipe(self._op, (x,), tensors)

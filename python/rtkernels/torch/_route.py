"""The router of a mixture of experts, as a function. docs/recipes.md describes it."""

import functools
import types
from typing import Any, Literal

import torch
from torch import Tensor

from rtkernels.torch._recipe import Recipe
from rtkernels.torch._shapes import as_constant

_OPTIONS = (
    "k",
    "renormalize",
    "scoring",
    "factor",
    "groups",
    "keep_groups",
    "layout",
    "align",
    "capacity",
    "local_experts",
)

# A compiler cannot trace the making of a recipe. It can take a name as a constant, and look that up here.
_routers = types.SimpleNamespace()


@functools.cache
def _router(recipe: str | None, *values: Any) -> Recipe:
    for name, value in zip(_OPTIONS, values, strict=True):
        if isinstance(value, str) and not value.isalpha():
            raise TypeError(f"route: {name} is {value!r}; it must be one word")
    words = [f"{name}={value}" for name, value in zip(_OPTIONS, values, strict=True)]
    return Recipe(" ".join(["route", *words, *([";", recipe] if recipe is not None else [])]))


@torch.compiler.assume_constant_result
def _name_of_router(recipe: str | None, *values: Any) -> str:
    router = _router(recipe, *values)
    setattr(_routers, f"at_{id(router)}", router)
    return f"at_{id(router)}"


def route(
    logits: Tensor,
    k: int,
    *,
    renormalize: bool,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    factor: float = 1.0,
    groups: int = 0,
    keep_groups: int = 0,
    layout: Literal["packed", "masked", "sorted"] | None = None,
    align: int = 1,
    capacity: int = 0,
    local_experts: int = 0,
    recipe: Recipe | str | None = None,
    **tensors: Any,
) -> Any:
    """Chooses each token's k experts, and with a `layout`, their rows. Returns a named tuple.

    The other keywords are `bias`, `expert_map`, `is_padding`, the tensors of `recipe` from `x` on, `config`, `max_sms`
    and `pdl`.
    """
    if recipe is None and "x" in tensors:
        raise TypeError('route: x is given, but no recipe for it, such as recipe="quantize scatter=true"')
    text = recipe.text if isinstance(recipe, Recipe) else recipe
    values = (k, renormalize, scoring, factor, groups, keep_groups, layout or "none", align, capacity, local_experts)
    if torch.compiler.is_compiling():
        constants = [value if isinstance(value, str) else as_constant(value) for value in values]
        router = getattr(_routers, _name_of_router(text, *constants))
    else:
        router = _router(text, *values)
    return router(logits, **tensors)

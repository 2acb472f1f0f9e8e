"""The namespace `torch.ops.rtkernels`, and how an operator with one kernel for every device joins it."""

from collections.abc import Callable
from typing import Any

import torch

library = torch.library.Library("rtkernels", "FRAGMENT")


def define(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any] | None, *tags: torch.Tag, within: Any = library
) -> Any:
    """Returns the operator. A compiler traces `fake` in place of `run`, or with none, traces through `run` itself."""
    name = within.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    overload = getattr(getattr(torch.ops, within.ns), name).default
    within.impl(name, run, "CompositeImplicitAutograd" if fake is None else "CompositeExplicitAutograd")
    if fake is not None:
        torch.library.register_fake(overload, fake, lib=within)
    return overload

"""The schemas of torch.ops.rtkernels.*, which exported programs call."""

from collections.abc import Iterator

import torch

import rtkernels.torch  # noqa: F401  It registers the operators.
from surface.compare import Description


def describe() -> Description:
    schemas = [str(schema) for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("rtkernels::")]
    return {schema.partition("(")[0]: schema for schema in sorted(schemas)}


def breaks(recorded: Description, today: Description) -> Iterator[str]:
    """By the rule that PyTorch keeps for its own operators: new arguments come last, and have defaults."""
    for name, old in recorded.items():
        if name not in today:
            yield f"{name} is gone"
        elif not torch._C.parse_schema(today[name]).is_backward_compatible_with(torch._C.parse_schema(old)):
            yield f"{old} has become {today[name]}"

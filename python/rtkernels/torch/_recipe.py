"""A recipe that allocates the outputs that it is not given, and that `torch.compile` and `torch.export` can trace.

PyTorch 2.8 cannot trace `isinstance` with a union, so such code has tuples of types.
"""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rtkernels._native import allocate_and_call
from rtkernels._recipe import RecipeText
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._launch import LAUNCH_KEYWORDS, pack
from rtkernels.torch._outputs import Allocated, router_outputs, row_outputs
from rtkernels.torch._recipe_operator import recipe_operator
from rtkernels.torch._shapes import as_strided_rows, contiguous_rows, merging_alike, require_tensor
from rtkernels.torch._writers import is_observed

# The inputs beside x that have its shape, with their stages. Without those, a map may use the names.
_ROWS = {"up": "act_and_mul", "residual": "add_residual"}


@functools.cache
def _results_type(names: tuple[str, ...]) -> Any:
    results = collections.namedtuple("Results", names)  # type: ignore[misc]
    torch.utils._pytree._register_namedtuple(results, serialized_type_name=f"rtkernels.Results.{'.'.join(names)}")
    return results


def _within(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name[len(prefix) :]: value for name, value in named.items() if name.startswith(prefix)}


class Recipe(RecipeText):
    """Any combination of the row kernels' stages, in one launch. Make it outside the code that is compiled.

    >>> step = Recipe("add_residual | rms_norm eps=1e-5 | quantize group=128")
    >>> r = step(x, residual=residual, weight=weight)  # Allocates r.residual_out, r.q and r.scales.
    """

    def __init__(self, text: str | None = None, /, **branches: str) -> None:
        super().__init__(text, **branches)
        parameters = self._op.parameters
        self._positions = tuple(at for at, parameter in enumerate(parameters) if parameter.name in self.outputs)
        self._lists = tuple(parameter.name for parameter in parameters if parameter.kind == "vectors")
        self._results = _results_type(self.branches or self.outputs)
        self._prefixes = tuple(f"{branch}." for branch in self.branches) or ("",)
        self._of_branches = []  # Each one's type of results, and where its own lie among all the outputs.
        for prefix in self._prefixes if self.branches else ():
            own = _within(prefix, {name: at for at, name in enumerate(self.outputs)})
            self._of_branches.append((_results_type(tuple(own)), min(own.values()), max(own.values()) + 1))

    def __call__(self, /, *first: Tensor, **tensors: Any) -> Any:
        """Returns a named tuple of the outputs, or of such a tuple for each branch.

        The keywords are its tensors, a dict of them for each branch, `config`, `max_sms` and `pdl`.
        """
        if len(first) != 1 or self.branches:
            first = self._flatten(first, tensors)
        if not is_observed():
            outputs = allocate_and_call(self._op, first, tensors, self._positions, ())
            if outputs is not None:
                return self._by_branch(outputs) if self.branches else tuple.__new__(self._results, outputs)
        results = self._call_operator({self.inputs[0]: first[0]} | tensors)
        return self._by_branch(results) if self.branches else self._results(*results)

    def _by_branch(self, outputs: Sequence[Any]) -> Any:
        return self._results(*[results(*outputs[first:end]) for results, first, end in self._of_branches])

    def _call_operator(self, keywords: dict[str, Any]) -> list[Tensor | None]:
        launch = pack(**{name: value for name, value in keywords.items() if name in LAUNCH_KEYWORDS})
        for name in keywords:
            if name not in self.inputs and name not in self.outputs and name not in LAUNCH_KEYWORDS:
                raise self._invalid(f"unknown tensor {name!r} (one of: {', '.join(self.inputs + self.outputs)})")
        given = {name: keywords[name] for name in self.inputs + self.outputs if keywords.get(name) is not None}
        for name, value in given.items():
            if name not in self._lists or not isinstance(value, (tuple, list)):
                require_tensor(self._name, name, value)

        made: Allocated = {}
        for prefix in self._prefixes:
            stages, own = _within(prefix, self.options), given | _within(prefix, given)
            for stage, name in (("route", "logits"), ("gather", "rows"), ("add_residual", "residual")):
                if stage in stages and name not in own:
                    raise self._invalid(f"{prefix}{name} is missing")
            if list(stages) != ["route"]:
                if "x" not in own:
                    raise self._invalid(f"{prefix}x is missing")
                if "gather" not in stages and "combine" not in stages:
                    given |= self._merged_rows(prefix, stages, given)
            allocated = router_outputs(stages, own) if "route" in stages else row_outputs(self._name, stages, own)
            made |= {prefix + name: both for name, both in allocated.items()}

        names, inputs = self._inputs(given)
        written = [name for name in self.outputs if name in given or name in made]
        outputs = [given[name] if name in given else made[name][0] for name in written]
        recipe_operator(self.text, " ".join(names + written), inputs, outputs, launch, [])
        return [made[name][1]() if name in made else given.get(name) for name in self.outputs]

    def _merged_rows(self, prefix: str, stages: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Tensor]:
        """Copies of those whose leading axes do not merge into two."""
        names = ["x", *(name for name, stage in _ROWS.items() if stage in stages)]
        rows = {prefix + name: given[prefix + name] for name in names if prefix + name in given}
        merged = as_strided_rows(self._name, **rows)
        rows = {
            name: new if new.dim() == old.dim() else new.view(old.shape)
            for (name, old), new in zip(rows.items(), merged, strict=True)
        }
        others = {
            name: value
            for name, value in given.items()
            if name.startswith(prefix) and name in self.inputs and name not in rows and isinstance(value, Tensor)
        }
        return merging_alike(rows, others)

    def _inputs(self, given: dict[str, Any]) -> tuple[list[str], list[Tensor]]:
        """An input is copied if the kernel could not follow its strides along a row, or along several token axes."""
        is_multimodal = any(name.rpartition(".")[2] == "axes" for name in given)
        names, inputs = [], []
        for name in self.inputs:
            prefix, _, own = name.rpartition(".")
            stages = list(_within(f"{prefix}." if prefix else "", self.options))
            has_any_strides = own in ("x", "up") and stages[0] == "act_and_mul"
            value = given.get(name, ())
            for item in value if isinstance(value, (tuple, list)) else [value]:
                tensor = require_tensor(self._name, name, item)
                if own in ("positions", "slots") and tensor.dim() > 1 + (is_multimodal and own == "positions"):
                    tensor = tensor.contiguous()
                names.append(name)
                inputs.append(tensor if has_any_strides else contiguous_rows(tensor))
        return names, inputs

    def _invalid(self, message: str) -> Error:
        return Error(ErrorKind.invalid_argument, f"{self._name}: {message}")

"""A recipe that allocates the outputs that it is not given, and that `torch.compile` and `torch.export` can trace."""

import collections
import functools
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels._native import allocate_and_call
from rtkernels._recipe import RecipeText
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._recipe_operator import recipe_operator
from rtkernels.torch._shapes import as_strided_rows, contiguous_rows, empty_rows, require_tensor
from rtkernels.torch._sink import Sink
from rtkernels.torch._writers import is_observed

_LAUNCH_KEYWORDS = tuple(TracedLaunch.__annotations__)
_DTYPES = {name: getattr(torch, torch_name) for _, name, torch_name, _ in _native.dtypes()}


@functools.cache
def _results_type(names: tuple[str, ...]) -> Any:
    results = collections.namedtuple("Results", names)  # type: ignore[misc]
    torch.utils._pytree._register_namedtuple(results, serialized_type_name=f"rtkernels.Results.{'.'.join(names)}")
    return results


class Recipe(RecipeText):
    """Any combination of the row kernels' stages, in one launch. Make it outside the code that is compiled.

    >>> step = Recipe("add_residual | rms_norm eps=1e-5 | quantize group=128")
    >>> r = step(x, residual=residual, weight=weight)  # Allocates r.residual_out, r.q and r.scales.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        parameters = self._op.parameters
        self._name = self._op.name
        self._results = _results_type(self.outputs)
        self._positions = tuple(at for at, parameter in enumerate(parameters) if parameter.name in self.outputs)
        self._required = tuple(p.name for p in parameters if p.name in self.inputs and not p.optional)
        self._lists = tuple(parameter.name for parameter in parameters if parameter.kind == "vectors")

        quantizer = self.options.get("quantize", {})
        self._out_type = _DTYPES.get(self.options.get("store", {}).get("to", ""))
        self._format: dict[str, Any] = {
            name: quantizer[name] for name in ("format", "scale_layout") if name in quantizer
        }
        self._format |= {"group": int(quantizer.get("group", 0)), "per_matrix": quantizer.get("per_matrix") == "true"}
        self._q_type = _DTYPES.get(quantizer.get("to", ""))

    def __call__(self, x: Tensor, **tensors: Any) -> Any:
        """Returns a named tuple of the outputs. The keywords are its tensors, `config`, `max_sms` and `pdl`."""
        if not is_observed():
            outputs = allocate_and_call(self._op, (x,), tensors, self._positions, ())
            if outputs is not None:
                return tuple.__new__(self._results, outputs)
        return self._call_operator(x, tensors)

    def _call_operator(self, x: Tensor, keywords: dict[str, Any]) -> Any:
        launch = pack(**{name: value for name, value in keywords.items() if name in _LAUNCH_KEYWORDS})
        given = {"x": x} | {name: value for name, value in keywords.items() if name not in _LAUNCH_KEYWORDS}
        for name in given:
            if name not in self.inputs and name not in self.outputs:
                raise self._invalid(f"unknown tensor {name!r} (one of: {', '.join(self.inputs + self.outputs)})")
        given = {name: value for name, value in given.items() if value is not None}
        for name in self._required:
            if name not in given:
                raise self._invalid(f"{name} is missing")

        names, inputs = self._inputs(given)
        outputs, results = self._outputs(inputs[0], given)
        recipe_operator(self.text, " ".join(names + list(outputs)), inputs, list(outputs.values()), launch)
        return self._results(*results())

    def _inputs(self, given: dict[str, Any]) -> tuple[list[str], list[Tensor]]:
        """An input is copied if the kernel could not follow its strides."""
        names, inputs = [], []
        for name in self.inputs:
            value = given.get(name, ())
            for item in value if isinstance(value, tuple | list) and (name in self._lists or not value) else [value]:
                names.append(name)
                inputs.append(require_tensor(self._name, name, item))
        x = inputs[0]
        rows = [at for at, tensor in enumerate(inputs) if tensor.dim() == x.dim() and (at == 0 or x.dim() > 3)]
        merged = as_strided_rows(self._name, **{names[at]: inputs[at] for at in rows})
        for at, tensor in zip(rows, merged, strict=True):
            inputs[at] = tensor if tensor.dim() == x.dim() else tensor.view(x.shape)
        any_strides = ("x", "up") if "up" in names else ()
        return names, [t if name in any_strides else contiguous_rows(t) for name, t in zip(names, inputs, strict=True)]

    def _outputs(self, x: Tensor, given: dict[str, Any]) -> tuple[dict[str, Tensor], Any]:
        """The tensors that the operator writes, and a function that gives the caller's results once it has."""
        outputs = {name: require_tensor(self._name, name, given[name]) for name in self.outputs if name in given}
        sink = self._sink(x, given) if "q" in self.outputs and not ("q" in given and "scales" in given) else None
        for name in self.outputs:
            if name in outputs:
                continue
            if name not in ("q", "scales"):
                outputs[name] = empty_rows(x, self._out_type if name == "out" else None)
            elif sink is not None and getattr(sink, name) is not None:
                outputs[name] = getattr(sink, name)

        def results() -> list[Tensor | None]:
            made = {} if sink is None else dict(zip(("q", "scales"), sink.results(x), strict=True))
            return [given[name] if name in given else made.get(name, outputs.get(name)) for name in self.outputs]

        return outputs, results

    def _sink(self, x: Tensor, given: dict[str, Any]) -> Sink:
        options: dict[str, Any] = self._format | {"inv_scale": given.get("inv_scale", given.get("static_scale"))}
        if "scales" in given:
            options["scale_layout"] = "strided"  # Only its q is used.
        return Sink(self._name, x, dtype=given["q"].dtype if "q" in given else self._q_type, **options)

    def _invalid(self, message: str) -> Error:
        return Error(ErrorKind.invalid_argument, f"{self._name}: {message}")

"""Allocates a traced recipe's outputs. The library does that for an eager call, but it knows no symbolic sizes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from rtkernels import _native
from rtkernels._layout import round_up
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._shapes import empty_rows
from rtkernels.torch._sink import Sink

_DTYPES = {name: getattr(torch, torch_name) for _, name, torch_name, _ in _native.dtypes()}

Options = Mapping[str, Mapping[str, str]]
Tensors = Mapping[str, Any]

# What the operator writes, and a function that gives the caller's tensor once it has.
Allocated = dict[str, tuple[Tensor, Callable[[], Tensor]]]


def _as_it_is(tensor: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
    return tensor, lambda: tensor


def _shaped(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(()).expand(shape)


def rows_of(stages: Options, tensors: Tensors) -> Tensor:
    """A tensor with the shape and the type of the rows that go through the stages."""
    x: Tensor = tensors["x"]
    if "gather" in stages:
        return _shaped(x, *tensors["rows"].shape, *x.shape[1:])
    if "combine" in stages:
        return _shaped(x, *(tensors["rows"].shape[:-1] if "rows" in tensors else x.shape[:-2]), x.shape[-1])
    return x


def row_outputs(op: str, stages: Options, given: Tensors, experts_rows: Tensor | None = None) -> Allocated:
    """`experts_rows` stands for what a router scatters to. Any other scattered output has to be given."""
    rows, made = rows_of(stages, given), {}

    def rows_for(stage: str, name: str) -> Tensor:
        if stages[stage].get("scatter") != "true":
            return rows
        if experts_rows is None:
            raise Error(ErrorKind.invalid_argument, f"{op}: {name} is missing; a scattered output must be given")
        return experts_rows

    if "add_residual" in stages and "residual_out" not in given:
        made["residual_out"] = _as_it_is(empty_rows(rows, given["residual"].dtype))
    if "store" in stages and "out" not in given:
        made["out"] = _as_it_is(empty_rows(rows_for("store", "out"), _DTYPES.get(stages["store"].get("to", ""))))
    if "quantize" not in stages:
        return made

    own, tensor_scale = stages["quantize"], given.get("inv_scale", given.get("static_scale"))
    is_static = tensor_scale is not None and own.get("format", "none") == "none"
    missing = [name for name in (("q",) if is_static else ("q", "scales")) if name not in given]
    if not missing:
        return made
    like = rows_for("quantize", missing[0])
    has_experts = "counts" in given or (like.dim() == 3 and like is experts_rows)
    has_layout = own.get("scale_layout", "strided") != "strided" or own.get("group", "0") != "0"
    options: dict[str, Any] = {name: own[name] for name in ("format", "scale_layout") if name in own}
    if "scales" in given:
        options["scale_layout"] = "strided"  # Only its q is used.
    sink = Sink(
        op,
        like,
        dtype=given["q"].dtype if "q" in given else _DTYPES.get(own.get("to", "")),
        group=int(own.get("group", 0)),
        per_matrix=own.get("per_matrix") == "true" or (has_experts and has_layout),
        inv_scale=tensor_scale,
        **options,
    )
    both: Allocated = {
        "q": (sink.q, lambda: sink.results(like)[0]),
        "scales": (sink.scales, lambda: sink.results(like)[1]),
    }
    return made | {name: both[name] for name in missing}


def _capacity(stages: Options, given: Tensors, experts: int) -> Any:
    own, tokens = stages["route"], given["logits"].shape[0]
    is_masked, align = own.get("layout") == "masked", int(own.get("align", 1))
    if int(own.get("capacity", 0)):
        return int(own["capacity"])
    if "sorted_ids" in given:
        return given["sorted_ids"].shape[0]
    for stage, name in (("quantize", "q"), ("store", "out")):
        if name in given and stages[stage].get("scatter") == "true":
            return given[name].shape[1 if is_masked else 0]
    choices = tokens * int(own["k"])
    return tokens if is_masked else round_up(choices + min(choices, experts) * (align - 1), align)


def router_outputs(stages: Options, given: Tensors) -> Allocated:
    """Those of its recipe too."""
    own, logits = stages["route"], given["logits"]
    if logits.dim() != 2:
        raise Error(
            ErrorKind.invalid_argument, f"route: logits has shape {list(logits.shape)}; it should be [tokens, experts]"
        )
    layout, choices = own.get("layout", "none"), (logits.shape[0], int(own["k"]))
    experts = int(own.get("local_experts", 0)) or logits.shape[1]
    capacity = _capacity(stages, given, experts)
    shapes: dict[str, tuple[Any, ...]] = {"weights": choices, "ids": choices}
    if layout == "sorted":
        blocks = capacity // int(own.get("align", 1))
        shapes |= {"rows": choices, "sorted_ids": (capacity,), "block_experts": (blocks,), "padded_total": (1,)}
    elif layout != "none":
        shapes |= {"rows": choices, "ends" if layout == "packed" else "counts": (experts,)}
    made = {
        name: _as_it_is(logits.new_empty(shape, dtype=torch.float32 if name == "weights" else torch.int32))
        for name, shape in shapes.items()
        if name not in given
    }
    if len(stages) == 1:
        return made
    x = given["x"]
    experts_rows = _shaped(x, *((experts,) if layout == "masked" else ()), capacity, x.shape[-1])
    return made | row_outputs(
        "route", stages, {name: own for name, own in given.items() if name != "counts"}, experts_rows
    )

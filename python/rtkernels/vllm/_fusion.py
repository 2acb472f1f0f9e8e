"""The Inductor pass. It runs before vLLM's own, which so see their own code wherever it has not taken ours."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

import rtkernels
from rtkernels.vllm import _attention
from rtkernels.vllm._graph import (
    Step,
    Steps,
    aten,
    before_reshapes,
    before_views,
    is_inductors,
    operator_name,
    same_layout,
    same_rows,
    same_shape,
    value_of,
)
from rtkernels.vllm._internals import engine
from rtkernels.vllm._report import standing_aside

_KEY = "post_grad_custom_pre_pass"


def _residual_add(own: Step) -> Node | None:
    """The Transformers back end adds the residual outside the norm."""
    add = before_reshapes(own.inputs["x"])
    if not own.starts_with("rms_norm") or add.target is not aten.add.Tensor or add.kwargs:
        return None
    are_alike = all(isinstance(term, Node) and same_shape(value_of(term), value_of(add)) for term in add.args)
    return add if are_alike and same_rows(add, own.inputs["x"]) else None


def _sources(own: Step) -> list[Node]:
    """Where its rows come from."""
    add = _residual_add(own)
    rows = add.args if add else [node for name, node in own.inputs.items() if name in ("x", "up", "residual")]
    return [before_views(node) for node in rows]


def _leave_misfits(steps: Steps) -> None:
    """A release may lay out its results in a way that the plug-in does not know."""
    for own in steps:
        pairs = [(value_of(own.outputs[name]), value_of(theirs)) for name, theirs in own.theirs.items()]
        if not all((same_layout if own.starts_with("quantize") else same_shape)(*pair) for pair in pairs):
            steps.lower(own)


def _leave_their_fusions(steps: Steps, fusions: engine.TheirFusions) -> None:
    """vLLM can fuse an all-reduce with the norm and the quantiser after it, and attention with its quantiser."""
    left: set[Node] = set()
    for own in steps:
        names = [operator_name(source) for source in _sources(own)]
        if own.starts_with("quantize"):
            is_theirs = before_reshapes(own.inputs["x"]) in left or (
                fusions.attention and engine.is_attention(names[0])
            )
        else:
            is_theirs = fusions.all_reduce and any(map(engine.is_all_reduce, names))
        if is_theirs:
            left.update(before_reshapes(node) for node in own.theirs.values())
            steps.lower(own)


def _fuse_quantizers(steps: Steps) -> None:
    for own in steps:
        if not own.starts_with("quantize"):
            continue
        x, scale = own.inputs["x"], {name: node for name, node in own.inputs.items() if name != "x"}
        source = steps.producer(x)
        if source is None or not same_rows(x, source.outputs["out"]):
            continue
        if "quantize" in source.text:
            # Products that share an input, such as unmerged q, k and v, each quantise it.
            if source.text.endswith(own.text) and source.scales == own.scales and not scale:
                steps.retire(own, source.outputs)
            continue
        if not all(steps.can_hoist(node, source.node) for node in scale.values()):
            continue
        keeps_rows = steps.users(source.outputs["out"]) != [own.node]
        text = " | ".join([source.text, *["store"] * keeps_rows, own.text])
        fused = steps.add(Step(text, source.inputs | scale, own.scales), before=source.node)
        steps.retire(own, fused.outputs)
        steps.retire(source, fused.outputs)


def _drop_unused_stores(steps: Steps) -> None:
    for own in steps:
        if " | store | " in own.text and not steps.users(own.outputs["out"]):
            lean = Step(own.text.replace(" | store | ", " | "), own.inputs, own.scales)
            steps.retire(own, steps.add(lean, before=own.node).outputs)


def _leave_to_inductor(steps: Steps) -> None:
    """A step that has fused with nothing saves no launch, and beside a kernel of Inductor's it would add one."""
    adds = {_residual_add(own) for own in steps}
    for own in steps:
        if not own.theirs:
            continue
        neighbours = _sources(own)
        if not own.starts_with("quantize"):
            neighbours += steps.users(own.outputs["out"]) if "out" in own.outputs else []
        if any(is_inductors(node) and node not in adds for node in neighbours):
            steps.lower(own)


def _fuse_residuals(steps: Steps) -> None:
    for own in steps:
        add = _residual_add(own)
        if add is None or any(user < own.node for user in steps.users(add)):
            continue
        x, residual = (steps.reshaped(own.node, term, own.inputs["x"]) for term in add.args)
        inputs = own.inputs | {"x": x, "residual": residual}
        fused = steps.add(Step(f"add_residual | {own.text}", inputs, own.scales), before=own.node)
        sums = steps.reshaped(own.node, fused.outputs["residual_out"], add)
        add.replace_all_uses_with(sums, delete_user_cb=lambda user, sums=sums: user > sums)
        steps.retire(own, fused.outputs)


def _fuse_combines(steps: Steps) -> None:
    for own in steps:
        source = steps.producer(own.inputs["x"]) if own.starts_with("add_residual") else None
        if source is None or source.text != "combine" or steps.users(source.outputs["out"]) != [own.node]:
            continue
        if same_shape(value_of(source.outputs["out"]), value_of(own.inputs["x"])):
            fused = steps.add(
                Step(f"combine | {own.text}", source.inputs | own.inputs | {"x": source.inputs["x"]}, own.scales),
                before=own.node,
            )
            steps.retire(own, fused.outputs)
            steps.retire(source, {})


class Fusion(CustomGraphPass):  # type: ignore[misc]
    def __init__(self, fusions: engine.TheirFusions, users_pass: Callable[[Graph], None] | None) -> None:
        self._fusions, self._users_pass = fusions, users_pass

    def __call__(self, graph: Graph) -> None:
        steps = Steps(graph)
        _leave_misfits(steps)
        with standing_aside("attention's input"):
            _attention.fuse(steps)
        _attention.leave_the_rest(steps)
        with standing_aside("fusing"):
            _leave_their_fusions(steps, self._fusions)
            _fuse_quantizers(steps)
            _drop_unused_stores(steps)
            _leave_to_inductor(steps)
            _fuse_residuals(steps)
            _fuse_combines(steps)
        steps.finish()
        if self._users_pass is not None:
            self._users_pass(graph)

    def uuid(self) -> Any:
        """A warm compile cache skips the pass, so its key holds all that the result depends on."""
        digest = hashlib.sha256(f"{rtkernels.__version__} {self._fusions}".encode())
        for path in sorted(Path(__file__).parent.rglob("*.py")):
            digest.update(path.read_bytes())
        if self._users_pass is not None:
            digest.update(repr(self._users_pass.uuid()).encode())  # type: ignore[attr-defined]
        return digest.hexdigest()


def install(config: Any) -> None:
    options = engine.inductor_options(config)
    if not isinstance(options.get(_KEY), Fusion):
        fusion = Fusion(engine.their_fusions(config), options.get(_KEY))
        fusion.uuid()
        options[_KEY] = fusion

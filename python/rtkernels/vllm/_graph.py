"""A compiled graph, as the fusions see it: our steps, and what lies around them."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from rtkernels.vllm._steps import choose, output_names, step

aten = torch.ops.aten

_RESHAPES = {aten.view.default, aten.reshape.default, aten._unsafe_view.default, aten.unsqueeze.default,
             aten.squeeze.dim, aten.squeeze.dims, aten.alias.default}  # fmt: skip
_OTHER_VIEWS = {operator.getitem, aten.slice.Tensor, aten.select.int, aten.split_with_sizes.default, aten.split.Tensor,
                aten.permute.default, aten.t.default, aten.expand.default}  # fmt: skip
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten._scaled_mm, aten._int_mm}


def value_of(node: Any) -> Any:
    return node.meta["val"] if isinstance(node, Node) else node


def _are_equal(one: Any, other: Any) -> bool:
    """Two spellings of a size may differ, so they are compared at a few token counts. That adds no guard."""
    difference = one - other
    if isinstance(difference, int):
        return difference == 0
    formula = difference.node.expr
    return all(formula.subs(dict.fromkeys(formula.free_symbols, count)) == 0 for count in (5, 6, 7, 64))


def same_shape(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.dtype == other.dtype and one.dim() == other.dim() and all(map(_are_equal, one.shape, other.shape))


def same_layout(one: torch.Tensor, other: torch.Tensor) -> bool:
    strides = zip(one.shape, one.stride(), other.stride(), strict=False)
    return same_shape(one, other) and all(_are_equal(size, 1) or _are_equal(a, b) for size, a, b in strides)


def same_rows(one: Node, other: Node) -> bool:
    return _are_equal(value_of(one).shape[-1], value_of(other).shape[-1])


def before_reshapes(node: Node) -> Node:
    while node.target in _RESHAPES:
        node = node.args[0]
    return node


def before_views(node: Node) -> Node:
    while node.target in _RESHAPES or node.target in _OTHER_VIEWS:
        node = node.args[0]
    return node


def operator_name(node: Node) -> str:
    """That of the operator within, for one that writes to its arguments."""
    return str(node.args[0] if "auto_functionalized" in str(node.target) else node.target)


def is_inductors(node: Node) -> bool:
    """Whether Inductor writes this node's kernel, and so could do a neighbour's work in it for nothing."""
    packet = getattr(node.target, "overloadpacket", None)
    return (
        getattr(node.target, "namespace", None) in ("aten", "prims", "vllm_ir")
        and packet not in _PRODUCTS
        and packet not in (aten.sym_size, aten.sym_numel, aten.sym_stride)
    )


@dataclasses.dataclass(eq=False)
class Step:
    """A recipe's call. An output is the node that takes it from the call's results."""

    text: str
    inputs: dict[str, Node]
    scales: str = ""
    outputs: dict[str, Node] = dataclasses.field(default_factory=dict)
    theirs: dict[str, Node] = dataclasses.field(default_factory=dict)  # vLLM's own results, until it is fused.
    node: Node = None

    def starts_with(self, stage: str) -> bool:
        return self.text.split()[0] == stage


class Steps:
    """At first every step is taken, and vLLM's own code is dead. It stays in the graph until `finish`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._by_node: dict[Node, Step] = {}
        for node in graph.find_nodes(op="call_function", target=step):
            text, _, _, scales = node.args
            names = output_names(text, scales)
            outputs = {names[user.args[1]]: user for user in node.users}
            self._by_node[node] = Step(text, {}, scales, outputs, node=node)
        for node in graph.find_nodes(op="call_function", target=choose):
            ours, theirs = node.args
            own = self._by_node[ours.args[0]]
            own.theirs[output_names(own.text, own.scales)[ours.args[1]]] = theirs
            node.replace_all_uses_with(ours)
            graph.erase_node(node)
        self._live: set[Node] | None = None

    def __iter__(self) -> Iterator[Step]:
        """In the graph's order. A step that dies meanwhile is left out."""
        for node in [node for node in self.graph.nodes if node in self._by_node]:
            if own := self.at(node):
                yield own

    def at(self, node: Node) -> Step | None:
        own = self._by_node.get(node)
        if own is not None:
            own.inputs = dict(zip(node.args[1].split(), node.args[2], strict=True))
        return own

    def producer(self, node: Node, output: str = "out") -> Step | None:
        """The step that has this output, perhaps reshaped since."""
        node = before_reshapes(node)
        own = self.at(node.args[0]) if node.target is operator.getitem else None
        return own if own is not None and own.outputs.get(output) is node else None

    def users(self, node: Node) -> list[Node]:
        """Those that are alive, with views followed to their own users."""
        if self._live is None:
            self._live = set()
            for candidate in reversed(self.graph.nodes):
                if candidate.is_impure() or not self._live.isdisjoint(candidate.users):
                    self._live.add(candidate)
        found = []
        for user in node.users:
            if user in self._live and "aten.sym_" not in str(user.target):
                found += self.users(user) if user.target in _RESHAPES or user.target in _OTHER_VIEWS else [user]
        return found

    def call(self, before: Node, target: Any, *arguments: Any, **keywords: Any) -> Node:
        values = torch.fx.map_arg(arguments, value_of)
        with (
            self.graph.inserting_before(before),
            torch._guards.detect_fake_mode(torch.utils._pytree.tree_leaves(values)),
        ):
            node = self.graph.call_function(target, arguments, keywords)
            node.meta["val"] = target(*values, **keywords)
        self._live = None
        return node

    def reshaped(self, before: Node, node: Node, like: Node) -> Node:
        """Only the token count may be dynamic, and a size of -1 stands for it."""
        if same_shape(value_of(node), value_of(like)):
            return node
        shape = [size if isinstance(size, int) else -1 for size in value_of(like).shape]
        return self.call(before, aten.reshape.default, node, shape)

    def add(self, new: Step, before: Node) -> Step:
        """Inputs that the graph defines later, such as a view of a weight, move up."""
        for node in new.inputs.values():
            self.hoist(node, before)
        new.node = self.call(before, step, new.text, " ".join(new.inputs), list(new.inputs.values()), new.scales)
        for at, name in enumerate(output_names(new.text, new.scales)):
            new.outputs[name] = self.call(before, operator.getitem, new.node, at)
        self._by_node[new.node] = new
        return new

    def can_hoist(self, node: Node, before: Node) -> bool:
        return bool(before_views(node) < before)

    def hoist(self, node: Node, before: Node) -> None:
        if node > before:
            for source in node.all_input_nodes:
                self.hoist(source, before)
            before.prepend(node)

    def replace(self, old: Node, new: Node) -> None:
        old.replace_all_uses_with(self.reshaped(new.next, new, old))
        self._live = None

    def retire(self, old: Step, outputs: dict[str, Node]) -> None:
        """Its outputs' users get these instead."""
        for name, node in old.outputs.items():
            if name in outputs:
                self.replace(node, outputs[name])
        del self._by_node[old.node]

    def lower(self, own: Step) -> None:
        self.retire(own, own.theirs)

    def finish(self) -> None:
        """A view of a result may have been left ahead of the step that now makes it."""
        stable_topological_sort(self.graph)
        self.graph.eliminate_dead_code()

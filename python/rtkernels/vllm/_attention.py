"""Attention's input as one launch: the norms and RoPE of q and k, q's quantiser, and the cache's write."""

import functools
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rtkernels.vllm._graph import Step, Steps, before_reshapes, same_rows, value_of
from rtkernels.vllm._internals import attention as theirs
from rtkernels.vllm._internals.lookup import type_of_layer_names
from rtkernels.vllm._report import summary
from rtkernels.vllm._steps import allocate, count_call, define, recipe_of, run_step

# What comes after it is attention's own, which reads the key only to cache it. The pass always takes it out.
attentions_key = define(
    "attentions_key(Tensor key) -> Tensor",
    lambda key: key.clone(memory_format=torch.contiguous_format),
    lambda key: key.new_empty(key.shape),
)


def _allocate(
    texts: list[str], names: list[str], queries: list[Tensor], keys: list[Tensor], value: Tensor, layer: Any
) -> list[Tensor]:
    """The query, and a key that is never written or read."""
    return [*allocate(texts[0], names[0], queries, ""), keys[0].new_empty(keys[0].shape)]


def _run(
    texts: list[str], names: list[str], queries: list[Tensor], keys: list[Tensor], value: Tensor, layer: Any
) -> list[Tensor]:
    found = theirs.cache_and_slots(layer, keys[0], value)
    summary.lacked_cache = found is None
    if found is None:
        (query,), (key,) = run_step(texts[0], names[0], queries, ""), run_step(texts[1], names[1], keys, "")
        theirs.cache_update()(key, value, layer)
        return [query, key]
    cache, slots = found
    results = _allocate(texts, names, queries, keys, value, layer)
    sink, output = ("store", "out") if cache.scales is None else ("quantize formula=divide", "q")
    query_tensors = dict(zip(names[0].split(), queries, strict=True)) | {
        "q" if "quantize" in texts[0] else "out": results[0]
    }
    key_tensors = dict(zip(names[1].split(), keys, strict=True)) | {output: cache.rows[0]}
    value_tensors = {"x": value, output: cache.rows[1]}
    if cache.scales is not None:
        key_tensors["static_scale"], value_tensors["static_scale"] = cache.scales
    text = f"query: {texts[0]} ; key: {texts[1]} | {sink} scatter=true ; value: {sink} scatter=true"
    count_call(text)
    recipe_of(text)(query=query_tensors, key=key_tensors, value=value_tensors, slots=slots, pdl=True)
    return results


@functools.cache
def attention_input() -> Any:
    arguments = (
        f"str[] texts, str[] names, Tensor[] queries, Tensor[] keys, Tensor value, {type_of_layer_names()} layer"
    )
    return define(f"attention_input({arguments}) -> Tensor[]", _run, _allocate)


def _with_norm(steps: Steps, rope: Step) -> list[Step]:
    norm = steps.producer(rope.inputs["x"])
    is_of_heads = norm is not None and norm.starts_with("rms_norm") and same_rows(norm.outputs["out"], rope.inputs["x"])
    return (
        [norm, rope] if norm is not None and is_of_heads and steps.users(norm.outputs["out"]) == [rope.node] else [rope]
    )


def _with_quantizer(steps: Steps, chain: list[Step]) -> list[Step]:
    users = [steps.at(user) for user in steps.users(chain[-1].outputs["out"])]
    last = users[0] if len(users) == 1 else None
    is_static = last is not None and last.starts_with("quantize") and not last.scales
    return [*chain, last] if last is not None and is_static and steps.producer(last.inputs["x"]) is chain[-1] else chain


def _inputs_of(chain: list[Step], heads: Node, steps: Steps, before: Node) -> dict[str, Node]:
    inputs = {name: node for own in chain for name, node in own.inputs.items()}
    return inputs | {"x": steps.reshaped(before, chain[0].inputs["x"], heads)}


def _fuse_one(steps: Steps, update: Node) -> None:
    key, value, layer = update.args
    marker = before_reshapes(key)
    key_rope = steps.producer(marker.args[0]) if marker.target is attentions_key else None
    if key_rope is None or not key_rope.starts_with("rope") or steps.users(key_rope.outputs["out"]) != [marker]:
        return
    earlier = [own for own in steps if own.starts_with("rope") and own.node < key_rope.node]
    if not earlier or not same_rows(key, key_rope.inputs["x"]):
        return
    chains = _with_quantizer(steps, _with_norm(steps, earlier[-1])), _with_norm(steps, key_rope)
    (query_result,) = chains[0][-1].outputs.values()
    if any(user <= update for user in steps.users(query_result)):
        return

    queries = _inputs_of(chains[0], earlier[-1].inputs["x"], steps, update)
    keys = _inputs_of(chains[1], key, steps, update)
    texts = [" | ".join(own.text for own in chain) for chain in chains]
    fused = steps.call(
        update,
        attention_input(),
        texts,
        [" ".join(queries), " ".join(keys)],
        [*queries.values()],
        [*keys.values()],
        value,
        layer,
    )
    query, unwritten_key = (steps.call(update, operator.getitem, fused, at) for at in range(2))
    # Attention now comes after the write because it takes the query.
    update.replace_all_uses_with(
        steps.call(update, torch.ops.aten.new_empty.default, value, [0], dtype=value_of(update).dtype)
    )
    steps.graph.erase_node(update)
    steps.replace(query_result, query)
    steps.replace(marker, unwritten_key)
    for own in (*chains[0], *chains[1]):
        steps.retire(own, {})


def fuse(steps: Steps) -> None:
    for update in steps.graph.find_nodes(op="call_function", target=theirs.cache_update()):
        _fuse_one(steps, update)


def leave_the_rest(steps: Steps) -> None:
    """Inductor turns q and k in one kernel."""
    for marker in steps.graph.find_nodes(op="call_function", target=attentions_key):
        marker.replace_all_uses_with(marker.args[0])
    for own in steps:
        if own.starts_with("rope"):
            steps.lower(own)

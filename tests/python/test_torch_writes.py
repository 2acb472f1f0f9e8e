"""Compiled calls that update a tensor or write a part of one, on drawn views, beside the same code run eagerly.

Every buffer holds distinct values, so a read from the wrong place shows.
"""

import concurrent.futures
import random
import threading

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import rtkernels
import rtkernels.torch as rt
from compiling import assert_all_same, counting, quick_compiler  # noqa: F401
from rtkernels.torch import functional


def add_and_norm(x, target):
    rt.rms_norm(x, x[0], torch.empty_like(x), residual=target)


def add_and_quantize(x, target):
    rt.rms_norm_quantize(x, x[0], torch.empty_like(x, dtype=torch.int8), x.new_empty(x.shape[0]), residual=target)


def fold_in_amax(x, target):
    rt.transpose_quantize(x, torch.empty_like(x, dtype=torch.float8_e4m3fn), None, amax=target[1, 1:2])


WRITES = [
    add_and_norm,
    add_and_quantize,
    fold_in_amax,
    lambda x, target: rt.reduce_into(x, target, "add"),
    lambda x, target: rt.transpose_add(x.T, target),
    lambda x, target: rt.copy(x[:1], target[1:2]),
]

# Each takes a stack of matrices to one of them. Inductor drops the copies among these.
VIEWS = [
    lambda stack, at: stack[at],
    lambda stack, at: stack[at].clone(),
    lambda stack, at: stack[at] * 1,
    lambda stack, at: stack[at:].clone()[0],
    lambda stack, at: torch.empty_like(stack[0]).copy_(stack[at]),
    lambda stack, at: (stack + 1)[at].clone(),
    lambda stack, at: stack.flatten(0, 1)[at : at + stack.shape[1]],
]


@pytest.mark.parametrize(("seed", "dynamic"), [(1, None), (2, None), (3, True)])
def test_drawn_writes_to_drawn_views_are_the_eager_ones(device, seed, dynamic):
    draw = random.Random(seed)
    steps = [(draw.choice(WRITES), view, draw.randrange(1, 3)) for view in VIEWS]
    steps += [(write, draw.choice(VIEWS), draw.randrange(3)) for write in WRITES]

    def step(x, stacks):
        targets = []
        for (write, view, at), stack in zip(steps, stacks, strict=True):
            targets.append(view(stack, at))
            write(x, targets[-1])
        return [target + 0.5 for target in targets]

    def run(function, m, n, offsets):
        whole = [counting(3 + offset, m, n) for offset in offsets]
        return *function(counting(m, n) / 8, [stack[-3:] for stack in whole]), *whole

    compiled, n = torch.compile(step, fullgraph=True, dynamic=dynamic), draw.choice([8, 12, 32])
    offsets = [draw.choice([0, 0, 2]) for _ in steps]
    for m in draw.sample(range(4, 8), 2):
        assert_all_same(run(compiled, m, n, offsets), run(step, m, n, offsets))


def test_an_input_is_updated_in_place_with_no_copy(device):
    def step(x, weight, residual, total):
        out = torch.empty_like(x)
        rt.rms_norm(x, weight, out, residual=residual)
        rt.reduce_into(out, total, "add")

    inputs = [counting(4, 8), counting(8), counting(4, 8), counting(4, 8)]
    _, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), *inputs)
    assert "_fused_" not in code and "rtkernels.clone" not in code
    assert torch.equal(inputs[2], 2 * inputs[0])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_compiled_graph_keeps_every_all_reduce_in_its_order(cpu, requires_grad):
    """Rank 1 returns only the last of its sums, and uses a later one before an earlier one."""
    barrier, parts = threading.Barrier(2), [b"", b""]

    def join(rank):
        def all_gather(mine):
            parts[rank] = mine
            barrier.wait()
            gathered = list(parts)
            barrier.wait()
            return gathered

        return rtkernels.Communicator(
            rank=rank, world=2, capacity=64, device=cpu, all_gather=all_gather, timeout_seconds=100
        )

    def sums(communicator, x, wanted):
        outs = [torch.empty_like(x) for _ in range(3)]
        for out, factor in zip(outs, (1, 100, 10_000), strict=True):
            rt.all_reduce(communicator, x.detach() * factor, out)
        return [outs[at] * x for at in wanted]

    x = torch.ones(4, requires_grad=requires_grad)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(join, range(2)))
        first = pool.submit(sums, ranks[0], x, [0, 1, 2])
        second = torch.compile(sums, fullgraph=True)(ranks[1], x, [2, 1])
        assert [int(total[0].detach()) for total in (*first.result(), *second)] == [2, 200, 20_000, 20_000, 200]
    if requires_grad:
        assert torch.autograd.grad(second[1].sum(), x)[0].tolist() == [200] * 4


def test_a_compiled_all_reduce_is_replayed_as_a_cuda_graph(cuda):
    alone = rtkernels.Communicator(rank=0, world=1, capacity=4096, device=cuda)

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def step(x):
        rt.all_reduce(alone, x, out := torch.empty_like(x))
        return out + 1

    for value in range(5):
        launches = rtkernels.stats().launches
        assert step(torch.full((8,), float(value))).tolist() == [value + 1] * 8
    assert rtkernels.stats().launches == launches


def subgraph_steps(x, weight):
    q, _ = functional.rms_norm_quantize(x, weight, dtype=torch.int8, inv_scale=weight[:1])
    rt.transpose_quantize(x, fp8 := torch.empty_like(x, dtype=torch.float8_e4m3fn), None)
    return functional.rms_norm(x, weight) + functional.rms_norm(x, weight, residual=x)[1] + q + fp8.float()


def test_calls_with_outputs_left_out_compile_within_subgraphs(device):
    region = torch.compiler.nested_compile_region(subgraph_steps)

    def step(x, weight, which):
        return region(region(x, weight), weight), torch.cond(which, subgraph_steps, torch.mul, (x, weight))

    x, weight = counting(3, 8), counting(8) / 8
    once = subgraph_steps(x, weight)
    assert_all_same(
        torch.compile(step, fullgraph=True)(x, weight, torch.tensor(True)), [subgraph_steps(once, weight), once]
    )


def test_heads_of_an_unbacked_count_of_tokens_compile(device):
    def step(x, keep, weight):
        chosen = x[keep][None]
        return functional.rms_norm(chosen, weight), *functional.quantize(chosen), functional.hadamard(chosen, width=64)

    inputs = counting(5, 2, 64), torch.tensor([True, False, True, True, False]), counting(64)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_all_same(torch.compile(step, fullgraph=True)(*inputs), step(*inputs))

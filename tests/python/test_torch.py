"""rtkernels.torch: the operators' declarations, torch.compile, and the examples."""

import runpy
from pathlib import Path

import pytest
import torch

import oracle
import rtkernels
import rtkernels.torch as rt
from oracle import FP8, assert_same_bytes, random

EXAMPLES = Path(__file__).parents[2] / "examples/python"
LAUNCH = [0] * 8


def samples(key):
    x, out, q = random(8, 128), random(8, 128), random(8, 128, dtype=FP8)
    scales, vector = torch.zeros(8, 1), random(128)
    return {
        "transpose_copy": (x, random(128, 8)),
        "transpose_add": (x, random(128, 8)),
        "transpose_quantize": (x, q, None, torch.ones(1), torch.zeros(1)),
        "hadamard": (x, out, 128, [vector], [], 0.0),
        "hadamard_quantize": (x, q, scales, 128, [vector], 0.0, 0, 0.0, False),
        "quantize": (x, q, scales, 0, 0.0, False),
        "copy": (x, out),
        "reduce_into": (x, out, "max"),
        "all_reduce": (key, x, out, "automatic"),
        "all_reduce_rmsnorm": (key, x, random(8, 128), vector, out, 1e-6, q, scales, "automatic"),
    }


@pytest.fixture
def comparable_fp8(monkeypatch):
    """opcheck finds mutations with torch.allclose, which has no fp8 kernel."""
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.double(), b.double(), **options))


@pytest.mark.parametrize("name", sorted(set(rt.__all__) - {"communicator"}))
def test_opcheck(device, name, comparable_fp8):
    with rtkernels.Communicator(rank=0, world=1, capacity=4096, device=device) as alone:
        results = torch.library.opcheck(getattr(torch.ops.rtkernels, name), (*samples(alone._key)[name], LAUNCH))
    assert set(results.values()) == {"SUCCESS"}


def compiled(function, device, **options):
    # On a CPU, Inductor spends half a minute in the C++ compiler. aot_eager traces and functionalises all the same.
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager", **options)


def test_a_compiled_graph_keeps_mutations_views_and_options(device):
    alone = rtkernels.Communicator(rank=0, world=1, capacity=4096, device=device)
    config = rtkernels.Config(block_m=64, block_n=128)

    def step(x, merged, total, post):
        summed = torch.empty_like(x)
        rt.all_reduce(alone, x, summed)
        rt.hadamard(summed, merged[:, 128:], width=128, post=(post,))
        rt.transpose_add(merged, total, config=config, max_sms=1)

    x, merged, total, post = random(8, 128), random(8, 256), random(256, 8), random(128)
    expected = torch.cat([merged[:, :128].cpu(), oracle.hadamard(x, 128, post=[post]).bfloat16()], 1)
    expected_total = total.cpu() + expected.T
    compiled(step, device)(x, merged, total, post)
    assert_same_bytes(merged, expected)
    assert_same_bytes(total, expected_total)


def make_layer():
    weight = torch.randn(256, 512)
    return runpy.run_path(EXAMPLES / "rotated_linear.py")["RotatedLinear"](weight), weight


def test_the_layer_is_close_to_exact_and_compiles_for_any_batch(device):
    layer, weight = make_layer()
    traced = compiled(layer, device, dynamic=True)
    for rows in (16, 48):
        x = random(rows, 512)
        exact = x.float() @ weight.T
        assert (layer(x) - exact).norm() < 0.05 * exact.norm()
        assert_same_bytes(traced(x), layer(x))


def test_the_layer_in_a_cuda_graph(cuda):
    (layer, _), x, graph = make_layer(), random(16, 512), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        out = layer(x)
    x.copy_(random(16, 512))
    graph.replay()
    assert_same_bytes(out, layer(x))


@pytest.mark.parametrize(("name", "printed"), [("transpose", "[[0.0, 3.0], [1.0"), ("rotated_linear", ": 0.0")])
def test_an_example_runs(cpu, capsys, name, printed):
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert printed in capsys.readouterr().out

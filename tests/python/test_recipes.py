"""Recipes from Python and PyTorch: against their stages run one by one, traced, and with mistakes."""

import contextlib
import copy
import io
import itertools
import pickle
import random as draws
import unittest.mock

import numpy
import pytest
import torch

import rtkernels
from compiling import assert_all_same, counting
from oracle import FP8, assert_same_bytes, random
from rtkernels.torch import Recipe, functional
from test_torch_compile import quick_compiler  # noqa: F401  It is used by every test here.

N = 256
BEFORE = ["act_and_mul activation=gelu_tanh", "add_residual", "rms_norm eps=1e-5 weight_offset=1"]
ROTATE, QUANTIZE = "rotate width=64", "quantize group=128"
ENDS = [
    ["store"],
    [QUANTIZE],
    ["store to=f32", QUANTIZE],
    [ROTATE, "store to=f16"],
    [ROTATE, QUANTIZE],
    ["store", ROTATE, QUANTIZE],
    [ROTATE, "store", QUANTIZE],
]
RECIPES = [
    [*itertools.compress(BEFORE, chosen), *end] for chosen in itertools.product([0, 1], repeat=3) for end in ENDS
]


def tensors_for(recipe, *leading):
    every = {"up": random(*leading, N), "residual": random(*leading, N), "weight": random(N), "pre": random(N)}
    return random(*leading, N), {name: tensor for name, tensor in every.items() if name in recipe.inputs}


@contextlib.contextmanager
def without_python(owner, name):
    """The `device` fixture is a mode, which sends every call the long way. This allows only the short one."""
    with torch._C.DisableTorchFunction(), unittest.mock.patch.object(owner, name, None):
        yield


def one_by_one(stages, x, up=None, residual=None, weight=None, pre=None):
    """Only a rotation passes its result on unrounded."""
    values, results = x, {}
    for stage in stages:
        if stage.startswith("act_and_mul"):
            values = functional.act_and_mul(values, up, activation="gelu_tanh")
        elif stage == "add_residual":
            values = results["residual_out"] = values + residual
        elif stage.startswith("rms_norm"):
            values = functional.rms_norm(values, weight, eps=1e-5, weight_offset=1.0)
        elif stage == ROTATE:
            values = functional.hadamard(values.float(), width=64, pre=[pre])
        elif stage == QUANTIZE:
            results["q"], results["scales"] = functional.quantize(values, group=128)
        else:
            results["out"] = values.to({"f32": torch.float32, "f16": torch.float16}.get(stage[-3:], x.dtype))
    return results


@pytest.mark.parametrize("stages", RECIPES, ids=lambda stages: "|".join(stage.split()[0] for stage in stages))
def test_a_fused_recipe_gives_the_bytes_of_its_stages_one_by_one(device, stages):
    recipe = Recipe(" | ".join(stages))
    x, tensors = tensors_for(recipe, 2, 3)
    expected, inputs = one_by_one(stages, x, **tensors), [tensor.clone() for tensor in (x, *tensors.values())]
    launches = rtkernels.stats().launches
    results = recipe(x, **tensors)
    assert rtkernels.stats().launches == launches + 1
    assert set(results._fields) == set(expected)
    for name, wanted in expected.items():
        assert_same_bytes(getattr(results, name), wanted)
        assert getattr(results, name).stride() == wanted.stride()
    assert_all_same([x, *tensors.values()], inputs)
    with without_python(recipe, "_call_operator"):
        assert_all_same(recipe(x, **tensors), results)


STEP = "add_residual | rms_norm eps=1e-5 | rotate width=128 | quantize group=128"


def test_it_writes_the_outputs_that_it_is_given_and_allocates_the_others(device):
    step = Recipe(STEP)
    x, tensors = tensors_for(step, 5)
    expected, q = step(x, **tensors), torch.empty(5, N, dtype=FP8)
    results = step(x, **tensors, residual_out=tensors["residual"], q=q)
    assert results.q is q and results.residual_out is tensors["residual"]
    assert_all_same(results, expected)


@pytest.mark.parametrize("leading", [(), (5,), (2, 3, 7), (0,)], ids=str)
def test_the_functional_forms_allocate_the_same_by_the_short_way_as_by_the_long(device, leading):
    x, weight, scale = random(*leading, N), random(N), torch.tensor([3.0])
    swizzled = {"format": "nvfp4", "scale_layout": "swizzled", "inv_scale": scale, "per_matrix": len(leading) > 1}

    def every_form():
        codes = functional.quantize(x, **swizzled)
        return [
            *codes,
            functional.dequantize(*codes, dtype=torch.float32, **swizzled),
            *functional.quantize(x, group=32, dtype=torch.int8),
            *functional.quantize(x, group=128, pow2=True, scale_layout="packed", per_matrix=True),
            *functional.quantize(x, group=128, per_matrix=True),
            functional.quantize(x, inv_scale=scale)[0],
            functional.rms_norm(x, weight),
            *functional.rms_norm(x, weight, residual=x),
            *functional.rms_norm_quantize(x, weight, return_norm=True),
            *functional.rms_norm_quantize(x, weight, residual=x, width=32),
            functional.act_and_mul(x, x),
            *functional.act_and_mul_quantize(x, x, format="mxfp8", scale_layout="strided"),
            functional.hadamard(x, width=64, post=[weight]),
            *functional.hadamard_quantize(x, width=64),
        ]

    expected = every_form()
    with without_python(functional, "refuse_outputs"), without_python(functional, "Sink"):
        results = every_form()
    assert_all_same(results, expected)
    if x.numel() > 0:
        assert [result.stride() for result in results] == [result.stride() for result in expected]


def test_the_plain_recipe_takes_any_frameworks_tensors_and_needs_its_outputs(cpu):
    x, out = numpy.full((2, 4), 3, numpy.float32), numpy.empty((2, 4), numpy.float16)
    add = rtkernels.Recipe("add_residual | store to=f16")
    add(x, residual=x.copy(), residual_out=(sums := numpy.empty_like(x)), out=out, max_sms=1)
    assert out.tolist() == sums.tolist() == [[6] * 4] * 2
    with pytest.raises(rtkernels.Error, match="residual_out is missing"):
        add(x, residual=x.copy(), out=out)


def test_strides_never_change_the_meaning(device):
    step = Recipe(STEP)
    x, tensors = tensors_for(step, 2, 3, 4)
    scattered = {"residual": tensors["residual"].permute(2, 1, 0, 3).contiguous().permute(2, 1, 0, 3)}
    scattered["weight"] = torch.stack([tensors["weight"]] * 2, 1)[:, 0]
    assert_all_same(step(x.mT.contiguous().mT, **tensors | scattered), step(x, **tensors))


@pytest.mark.parametrize(("formula", "code"), [("reciprocal", 352), ("divide", 320)])
def test_a_static_scale_is_as_servers_store_it(device, formula, code):
    """The quotient is halfway between two codes, so the last bit of the arithmetic decides."""
    scale = torch.tensor([52 / 448])
    x = (336 * scale).reshape(1, 1) + torch.arange(-8, 8) * 2.0**-18
    results = Recipe(f"quantize formula={formula}")(x, static_scale=scale)
    quotients = x.cpu() / scale.cpu() if formula == "divide" else x.cpu() * (1 / scale.cpu())
    assert results.scales is None and code in results.q.float()
    assert_same_bytes(results.q, quotients.to(FP8))


def test_nvfp4_takes_modelopts_scale_as_it_is(device):
    x, scale, recipe = random(4, N), torch.tensor([0.013]), Recipe("quantize format=nvfp4 scale_layout=swizzled")
    assert_all_same(recipe(x, static_scale=scale), recipe(x, inv_scale=1 / scale))


@pytest.mark.parametrize("kind", [rtkernels.Recipe, Recipe])
@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"gamma": torch.ones(4)}, r"unknown tensor 'gamma' \(one of: x, weight, "),
        ({"weight": torch.ones(5)}, r"weight has shape \[5\]; it should be \[4\]"),
        ({"weight": [1.0]}, "weight is a list"),
    ],
)
def test_a_wrong_tensor_is_named_and_nothing_is_written(cpu, kind, tensors, message):
    out = torch.zeros(2, 4)
    with pytest.raises(rtkernels.Error, match=message):
        kind("rms_norm")(torch.ones(2, 4), out=out, **tensors)
    assert not out.any()


def test_a_block_formats_scales_are_allocated_only_in_a_layout_that_was_asked_for(cpu):
    x = random(4, N)
    with pytest.raises(rtkernels.Error, match="needs scale_layout"):
        Recipe("quantize format=mxfp8")(x)
    expected = Recipe("quantize format=mxfp8 scale_layout=strided")(x)
    assert_all_same(Recipe("quantize format=mxfp8")(x, scales=torch.empty_like(expected.scales)), expected)


def test_a_recipe_can_be_copied_and_its_text_is_a_manifests_line(cpu):
    step = pickle.loads(pickle.dumps(copy.deepcopy(Recipe("act_and_mul|add_residual"))))
    rtkernels.warm_up(f"{step} dtype=bf16 n={N}", cpu)
    x, tensors = tensors_for(step, 3)
    rtkernels.freeze()
    try:
        step(x, **tensors)
    finally:
        rtkernels.unfreeze()
    assert f"act_and_mul | add_residual | store dtype=bf16 heads=1 n={N}" in rtkernels.used_problems()


def test_backward_through_a_recipe_is_an_error(device):
    x = random(2, N).requires_grad_()
    for step in (Recipe("add_residual"), torch.compile(Recipe("add_residual").__call__, fullgraph=True)):
        with pytest.raises(rtkernels.Error, match="backward has reached"):
            step(x, residual=x.detach()).out.sum().backward()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = Recipe(STEP)
        self.mlp = Recipe("act_and_mul | store to=f32 | rotate width=32 | quantize format=mxfp4 scale_layout=swizzled")
        self.static = Recipe("quantize to=i8 formula=divide")
        self.exponents = Recipe("quantize format=mxfp8 scale_layout=strided")

    def forward(self, x, residual, weight, scale):
        first = self.norm(x, residual=residual, residual_out=residual, weight=weight, pdl=True)
        second = self.mlp(x, up=residual, pre=[weight, weight], post=weight)
        bytes_only = (*second[1:], *self.exponents(x))
        static = self.static(second.out, static_scale=scale).q
        return first.q, first.scales, second.out, static, *[tensor.view(torch.uint8) for tensor in bytes_only]


def layer_inputs(tokens):
    return random(tokens, N), random(tokens, N), random(N), torch.tensor([0.37])


def assert_as_eager(traced, tokens):
    inputs = layer_inputs(tokens)
    others = [tensor.clone() for tensor in inputs]
    assert_all_same([*traced(*inputs), *inputs], [*Layer()(*others), *others])


def exported():
    tokens = {0: torch.export.Dim("tokens", min=2)}
    return torch.export.export(Layer(), layer_inputs(5), dynamic_shapes=(tokens, tokens, None, None))


def test_one_compiled_graph_serves_any_count_of_tokens_with_one_launch_for_each_recipe(device):
    compiled = torch.compile(Layer(), fullgraph=True, dynamic=True)
    assert_as_eager(compiled, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens in (2, 8, 131):
            assert_as_eager(compiled, tokens)
        launches = rtkernels.stats().launches
        compiled(*layer_inputs(7))
    assert rtkernels.stats().launches == launches + 4


def test_an_exported_program_has_one_operator_for_all_recipes(device):
    torch.export.save(exported(), saved := io.BytesIO())
    with torch.device("cpu"):
        program = torch.export.load(io.BytesIO(saved.getvalue()))
    assert {str(node.target) for node in program.graph.nodes if "rtkernels" in str(node.target)} == {
        "rtkernels.recipe.default"
    }
    for tokens in (2, 131):
        assert_as_eager(program.module(), tokens)


def test_an_aot_compiled_program_runs_recipes(device, tmp_path):
    package = torch._inductor.aoti_compile_and_package(exported(), package_path=str(tmp_path / "layer.pt2"))
    assert_as_eager(torch._inductor.aoti_load_package(package), 9)


def test_a_cuda_graph_follows_its_inputs(cuda):
    layer, inputs, graph = Layer(), layer_inputs(5), torch.cuda.CUDAGraph()
    layer(*inputs)
    with torch.cuda.graph(graph):
        results = layer(*inputs)

    def replayed(*fresh):
        for kept, new in zip(inputs, fresh, strict=True):
            kept.copy_(new)
        graph.replay()
        fresh[1].copy_(inputs[1])
        return results

    for _ in range(2):
        assert_as_eager(replayed, 5)


def test_a_compiled_write_to_a_view_lands_where_an_eager_one_does(device):
    add = Recipe("add_residual")

    def step(x, pool, at):
        view = pool[at, 1 : 1 + x.shape[0]]
        return add(x, residual=view, residual_out=view).out

    compiled, chooser = torch.compile(step, fullgraph=True), draws.Random(0)
    for _ in range(4):
        rows, at = chooser.randint(2, 6), chooser.randint(0, 2)
        x, pools = counting(rows, 8), [counting(3, rows + 2, 8) for _ in range(2)]
        assert_all_same([compiled(x, pools[0], at), pools[0]], [step(x, pools[1], at), pools[1]])

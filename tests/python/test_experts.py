"""A mixture of experts: the router against Transformers' and a stable sort, the steps around it, and the example."""

import runpy
from pathlib import Path

import pytest
import torch

import rtkernels
from compiling import assert_all_same, quick_compiler  # noqa: F401  The second is used by every test here.
from conftest import require
from oracle import assert_same_bytes, random
from rtkernels.torch import Recipe, functional

transformers = pytest.importorskip("transformers")

DEEPSEEK = dict(k=8, renormalize=True, scoring="sigmoid", groups=8, keep_groups=4, factor=2.5)
ROUTERS = {
    "qwen3_moe": ("Qwen3MoeTopKRouter", dict(norm_topk_prob=True), dict(k=8, renormalize=True)),
    "qwen2_moe": ("Qwen2MoeTopKRouter", {}, dict(k=4, renormalize=False)),
    "mixtral": ("MixtralTopKRouter", {}, dict(k=2, renormalize=True)),
    "gpt_oss": ("GptOssTopKRouter", {}, dict(k=4, renormalize=True)),
    "deepseek_v3": ("DeepseekV3TopkRouter", {}, DEEPSEEK),
}


@pytest.mark.parametrize("model", ROUTERS)
def test_the_router_is_that_of_transformers(device, model):
    name, config, options = ROUTERS[model]
    theirs = getattr(getattr(transformers.models, model), f"modeling_{model}")
    router = getattr(theirs, name)(transformers.AutoConfig.for_model(model, hidden_size=128, **config))
    for tensor in (*router.parameters(), *router.buffers()):
        torch.nn.init.normal_(tensor, std=0.15)
    logits, weights, ids = router(torch.randn(200, 128))
    ours = functional.route(logits.detach(), bias=getattr(router, "e_score_correction_bias", None), **options)
    order, our_order = ids.argsort(1), ours.ids.argsort(1)
    assert torch.equal(ours.ids.gather(1, our_order).long(), ids.gather(1, order))
    torch.testing.assert_close(ours.weights.gather(1, our_order), weights.gather(1, order), rtol=1e-5, atol=0)


@pytest.mark.parametrize("tokens", [0, 1, 31, 700])
def test_ids_and_rows_are_those_of_stable_sorts(device, tokens):
    logits = torch.randint(6, (tokens, 40)).bfloat16()  # Full of ties.
    ids = logits.sort(dim=1, descending=True, stable=True).indices[:, :5]
    choices, counts = ids.flatten().argsort(stable=True), ids.flatten().bincount(minlength=40)
    packed, masked, listed = (
        functional.route(logits, 5, renormalize=True, layout=layout, align=align)
        for layout, align in (("packed", 1), ("masked", 1), ("sorted", 4))
    )
    assert all(torch.equal(own.ids.long(), ids) for own in (packed, masked, listed))
    assert packed.rows.flatten().tolist() == choices.argsort().tolist()
    assert packed.ends.tolist() == counts.cumsum(0).tolist() and masked.counts.tolist() == counts.tolist()
    assert torch.equal(masked.rows.long(), ids * tokens + packed.rows - (packed.ends - counts)[ids])
    of_experts = choices.split(counts.tolist())
    padded = [choice for own in of_experts for choice in own.tolist() + [5 * tokens] * (-len(own) % 4)]
    assert listed.sorted_ids.tolist() == padded + [5 * tokens] * (len(listed.sorted_ids) - len(padded))
    blocks = [expert for expert, own in enumerate(of_experts) for _ in range(0, len(own), 4)]
    assert listed.block_experts.tolist() == blocks + [-1] * (len(listed.block_experts) - len(blocks))
    assert listed.padded_total.item() == len(padded)


def test_padding_and_experts_of_another_gpu_get_no_rows(device):
    logits = torch.tensor([[4.0, 3, 2, 1], [1, 2, 3, 4], [torch.nan] * 4])
    own = functional.route(
        logits, 2, renormalize=True, layout="packed", local_experts=2, expert_map=torch.tensor([1, 0, -1, -1]),
        is_padding=torch.tensor([False, False, True]),
    )  # fmt: skip
    assert own.ids.tolist() == [[0, 1], [3, 2], [-1, -1]] and own.weights[2].tolist() == [0, 0]
    assert own.rows.tolist() == [[1, 0], [-1, -1], [-1, -1]] and own.ends.tolist() == [1, 2]


def test_a_recipe_takes_its_padding_as_truth_values_too(device):
    route = Recipe("route k=1 renormalize=true")
    given = {"logits": torch.eye(2), "is_padding": torch.tensor([False, True])}
    for call in (route, torch.compile(lambda **tensors: route(**tensors), fullgraph=True)):
        assert call(**given).ids.tolist() == [[0], [-1]]


ACTIVATE, COMBINE = (
    Recipe("act_and_mul | quantize group=128"),
    Recipe("combine factor=2 | add_residual | rms_norm | quantize"),
)


def block(logits, x, layout):
    """Each expert's products are the identity."""
    routed = functional.route(logits, 3, renormalize=True, layout=layout, x=x, recipe="quantize group=128 scatter=true")
    parts = functional.dequantize(routed.q, routed.scales, group=128)
    codes = ACTIVATE(parts, up=parts, counts=routed.counts)
    return COMBINE(
        functional.dequantize(*codes, group=128), rows=routed.rows, expert_weights=routed.weights, shared=x, residual=x
    )


def block_step_by_step(logits, x):
    weights = functional.route(logits, 3, renormalize=True).weights
    part = functional.dequantize(*functional.quantize(x, group=128), group=128)
    part = functional.dequantize(*ACTIVATE(part, up=part), group=128).float()
    total = ((part * weights[:, :1] + part * weights[:, 1:2] + part * weights[:, 2:]) * 2).bfloat16() + x
    return Recipe("add_residual | rms_norm | quantize")(total, residual=x)


@pytest.mark.parametrize("layout", ["packed", "masked"])
def test_a_block_gives_the_bytes_of_its_steps_eagerly_and_compiled(device, layout):
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for tokens in (5, 2, 70):
        logits, x = random(tokens, 16), random(tokens, 256)
        wanted = block_step_by_step(logits, x)
        assert_all_same(block(logits, x, layout), wanted)
        with torch._C.DisableTorchFunction():
            assert_all_same(block(logits, x, layout), wanted)
        assert_all_same(compiled(logits, x, layout), wanted)


@pytest.mark.parametrize("layout", ["packed align=8", "masked", "sorted align=16", "masked capacity=9"])
@pytest.mark.parametrize(
    "format", ["", "group=128", "group=128 pow2=true scale_layout=packed", "format=mxfp4 scale_layout=swizzled"]
)
def test_a_traced_call_allocates_as_an_eager_one_does(device, layout, format):
    router = Recipe(f"route k=2 renormalize=true layout={layout} ; quantize {format} scatter=true")
    logits, x = random(7, 8), random(7, 512)
    with torch._C.DisableTorchFunction():
        eager = router(logits, x=x)
    for got, wanted in zip(router(logits, x=x), eager, strict=True):
        assert got is wanted is None or (got.dtype, got.shape, got.stride()) == (
            wanted.dtype,
            wanted.shape,
            wanted.stride(),
        )


def test_each_expert_may_have_a_static_scale(device):
    logits, x, scales = random(6, 4), random(6, 64), torch.tensor([0.1, 0.2, 0.4, 0.8])
    for layout, own in (("packed", scales), ("masked", scales.view(4, 1, 1))):
        routed = functional.route(
            logits, 2, renormalize=True, layout=layout, x=x, recipe="quantize scatter=true", static_scale=own
        )
        wanted = Recipe("quantize")(x[:, None].expand(6, 2, 64), static_scale=scales[routed.ids][..., None]).q
        assert_same_bytes(routed.q.view(torch.uint8).view(-1, 64)[routed.rows], wanted.view(torch.uint8))


def test_rows_that_are_not_counted_keep_their_bytes(device):
    x, out = random(3, 4, 64), torch.zeros(3, 4, 64)
    Recipe("store")(x, counts=torch.tensor([4, 0, 1]), out=out)
    assert torch.equal(out, x * torch.tensor([[1] * 4, [0] * 4, [1, 0, 0, 0]])[..., None].float())


def test_an_option_is_one_word(cpu):
    with pytest.raises(TypeError, match="one word"):
        functional.route(random(2, 4), 1, renormalize=True, scoring="softmax ; store")
    with pytest.raises(rtkernels.Error, match="unknown value of scoring 'softmx'"):
        functional.route(random(2, 4), 1, renormalize=True, scoring="softmx")


def test_ends_that_fall_and_tokens_with_no_recipe_are_refused(cpu):
    with pytest.raises(rtkernels.Error, match="ends falls from 4 to 2"):
        Recipe("quantize")(torch.ones(5, 64), static_scale=torch.ones(3), ends=torch.tensor([4, 2, 5]))
    with pytest.raises(TypeError, match="no recipe"):
        functional.route(torch.ones(5, 8), 2, renormalize=True, x=torch.ones(5, 64))


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_the_example_matches_transformers_block_within_the_error_of_fp8(where):
    """Four operands are rounded to 3 bits, each with an error of about 2.7%."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/python/experts.py"))
    assert 0.02 < example["relative_error"](require(where)) < 0.08

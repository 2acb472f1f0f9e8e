"""Attention's input: RoPE against Transformers, the servers' caches, branches, and tracing."""

import pytest
import torch

import rtkernels
from compiling import assert_all_same, quick_compiler  # noqa: F401  The second is used by every test here.
from oracle import FP8, assert_same_bytes, random
from rtkernels.torch import Recipe, functional
from test_recipes import without_python

transformers = pytest.importorskip("transformers")

FAR = [0, 1, 4097, 100_001, 131_071]
PAGE = 4


def assert_within_rounding(got, wanted, x):
    """Transformers computes in f32 here, so the one rounding of our result is all the difference."""
    assert ((got.float() - wanted).abs() <= wanted.abs() * 2**-8 + x.abs().max() * 2**-20).all()


def table_of(cos, sin, positions):
    """A table that has Transformers' angles at those positions, and NaN at all others."""
    half = cos.shape[-1] // 2
    table = torch.full((FAR[-1] + 1, 2 * half), torch.nan)
    table[positions] = torch.cat([cos[..., :half], sin[..., :half]], -1)
    return table


LLAMA_3 = dict(
    rope_type="llama3",
    rope_theta=5e5,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=8192,
)


@pytest.mark.parametrize(
    ("model", "prefix", "rope"),
    [("llama", "Llama", LLAMA_3), ("qwen3", "Qwen3", dict(rope_type="default", rope_theta=1e6))],
)
def test_neox_rope_is_that_of_transformers(device, model, prefix, rope):
    theirs = getattr(getattr(transformers.models, model), f"modeling_{model}")
    config = transformers.AutoConfig.for_model(model, head_dim=128, rope_parameters=rope, max_position_embeddings=2**17)
    x, positions = random(len(FAR), 4, 128), torch.tensor(FAR)
    cos, sin = getattr(theirs, f"{prefix}RotaryEmbedding")(config)(x.float(), positions[None])
    wanted, _ = theirs.apply_rotary_pos_emb(x[None].float(), x[None].float(), cos, sin, unsqueeze_dim=2)
    got = Recipe("rope style=neox")(x, positions=positions, cos_sin=table_of(cos[0], sin[0], positions)).out
    assert_within_rounding(got, wanted[0], x)


def test_interleaved_rope_with_an_offset_is_deepseeks(device):
    """Transformers also moves the results' even columns to the front, in both q and k."""
    theirs = transformers.models.deepseek_v3.modeling_deepseek_v3
    x, positions = random(len(FAR), 4, 192), torch.tensor(FAR, dtype=torch.int32)
    cos, sin = theirs.DeepseekV3RotaryEmbedding(transformers.DeepseekV3Config())(x.float(), positions[None])
    turning = x[None, ..., 128:].transpose(1, 2).float()
    wanted = theirs.apply_rotary_pos_emb_interleave(turning, turning, cos, sin)[0][0].transpose(0, 1)
    got = Recipe("rope style=interleaved offset=128")(
        x, positions=positions, cos_sin=table_of(cos[0], sin[0], positions)
    ).out
    assert_within_rounding(torch.cat([got[..., 128::2], got[..., 129::2]], -1), wanted, x)
    assert_same_bytes(got[..., :128], x[..., :128])


def test_multimodal_rope_is_qwen_vls(device):
    theirs = transformers.models.qwen3_vl.modeling_qwen3_vl
    rope = dict(rope_type="default", rope_theta=5e6, mrope_section=[24, 20, 20])
    rotary = theirs.Qwen3VLTextRotaryEmbedding(transformers.Qwen3VLTextConfig(head_dim=128, rope_parameters=rope))
    x, far = random(len(FAR), 4, 128), torch.tensor(FAR)
    positions = torch.stack([far, far.roll(1), far.roll(2)])
    wanted, _ = theirs.apply_rotary_pos_emb(
        x[None].float(), x[None].float(), *rotary(x.float(), positions[:, None]), unsqueeze_dim=2
    )
    cos, sin = rotary(x.float(), far.expand(3, 1, -1))
    axes = torch.tensor([j % 3 if j < 60 else 0 for j in range(64)])
    got = Recipe("rope style=neox")(x, positions=positions, axes=axes, cos_sin=table_of(cos[0], sin[0], far)).out
    assert_within_rounding(got, wanted[0], x)


def test_a_batchs_positions_may_be_any_view(device):
    x, table, step = random(2, 5, 3, 64), random(32, 64), Recipe("rope style=neox")
    for positions in (torch.arange(5).expand(2, 5), torch.arange(18).view(2, 9)[:, :5]):
        wanted = step(x.flatten(0, 1), cos_sin=table, positions=positions.flatten()).out
        assert_same_bytes(step(x, cos_sin=table, positions=positions).out.flatten(0, 1), wanted)


def noise(*shape):
    return torch.randint(100, shape, dtype=torch.uint8)


def inline(memory, n):
    return dict(q=memory[..., :n].view(FP8), scales=memory[..., n : n + 4].view(torch.float32))


# Each gives a cache's memory, and its tensors for the keys.
CACHES = {
    "tokens, then heads": (lambda: noise(5, PAGE, 2, 64), lambda memory: dict(q=memory.view(FP8))),
    "heads, then tokens": (lambda: noise(5, 2, PAGE, 64), lambda memory: dict(q=memory.view(FP8).transpose(1, 2))),
    "keys beside values": (
        lambda: noise(5, 2, PAGE, 128),
        lambda memory: dict(q=memory.view(FP8).transpose(1, 2)[..., :64]),
    ),
    "no pages": (lambda: noise(5 * PAGE, 2, 64), lambda memory: dict(q=memory.view(FP8))),
    "inline scales": (lambda: noise(5, PAGE, 2, 136), lambda memory: inline(memory[..., 68:], 64)),
}


def put(cache, slots, rows):
    """As bytes, since PyTorch cannot index fp8 everywhere."""
    for slot, row in zip(slots.tolist(), rows, strict=False):
        if slot >= 0:
            cache[divmod(slot, PAGE) if cache.dim() > rows.dim() else slot].view(torch.uint8).copy_(
                row.view(torch.uint8)
            )


@pytest.mark.parametrize("layout", CACHES)
def test_a_cache_gets_its_rows_and_keeps_its_other_bytes(device, layout):
    make, views = CACHES[layout]
    x, slots, memory = random(7, 2, 64), torch.tensor([9, -1, 0, 19, 4]), make()  # The last two tokens are padding.
    wanted = memory.clone()
    static = {} if "scales" in views(memory) else {"static_scale": torch.tensor([[0.1], [0.3]])}
    Recipe("quantize scatter=true")(x, slots=slots, **views(memory), **static)
    plain = Recipe("quantize")(x, **static)
    for name, cache in views(wanted).items():
        put(cache, slots, getattr(plain, name).contiguous())
    assert_same_bytes(memory, wanted)
    if static:
        assert_same_bytes(plain.q, (x * (1 / static["static_scale"])).clamp(-448, 448).to(FP8))


def test_deepseeks_rows_of_656_bytes(device):
    step = Recipe(
        latent="rms_norm | quantize group=128 pow2=true amax_floor=1e-4 scatter=true",
        rotary="rope style=interleaved | store scatter=true",
    )
    kv, weight, memory = random(3, 576), random(512), noise(5, PAGE, 656)
    indices, wanted = dict(positions=torch.tensor([5, 0, 2]), cos_sin=random(8, 64)), memory.clone()

    def views(own):
        return own[..., :512].view(FP8), own[..., 512:528].view(torch.float32), own[..., 528:].view(torch.bfloat16)

    (q, scales, out), slots = views(memory), torch.tensor([7, 1, 12], dtype=torch.int32)
    step(
        latent=dict(x=kv[:, :512], weight=weight, q=q, scales=scales),
        rotary=dict(x=kv[:, 512:], out=out),
        slots=slots,
        **indices,
    )
    rows = [
        *functional.rms_norm_quantize(kv[:, :512], weight, group=128, pow2=True, amax_floor=1e-4),
        Recipe("rope style=interleaved")(kv[:, 512:], **indices).out,
    ]
    for cache, own in zip(views(wanted), rows, strict=True):
        put(cache, slots, own.contiguous())
    assert_same_bytes(memory, wanted)


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.step = Recipe(
            query="rms_norm | rope style=neox",
            key="rms_norm | rope style=neox | quantize scatter=true",
            value="quantize scatter=true",
        )

    def forward(self, qkv, positions, slots, cache, table, weights, scale):
        q, k, v = qkv.view(-1, 8, 64).split([4, 2, 2], 1)
        keys, values = cache.transpose(1, 2).split(64, -1)
        return self.step(
            positions=positions, cos_sin=table, slots=slots, static_scale=scale,
            query=dict(x=q, weight=weights[:4]), key=dict(x=k, weight=weights[4], q=keys), value=dict(x=v, q=values),
        ).query.out  # fmt: skip


def attention_inputs(tokens):
    indices = torch.randint(50, (tokens,)), torch.randperm(9 * PAGE)[:tokens]
    return [
        random(tokens, 512),
        *indices,
        noise(9, 2, PAGE, 128).view(FP8),
        random(50, 64),
        random(5, 64),
        torch.tensor([0.5]),
    ]


def assert_as_its_steps(layer, inputs):
    qkv, positions, slots, cache, table, weights, scale = inputs
    wanted, (q, k, v) = cache.clone(), qkv.view(-1, 8, 64).split([4, 2, 2], 1)

    def turned(x, weight):
        normed = torch.stack([functional.rms_norm(x[:, head], own) for head, own in enumerate(weight)], 1)
        return Recipe("rope style=neox")(normed, positions=positions, cos_sin=table).out

    for own, rows in zip(wanted.transpose(1, 2).split(64, -1), (turned(k, [weights[4]] * 2), v), strict=True):
        put(own, slots, Recipe("quantize")(rows, static_scale=scale).q)
    assert_all_same([layer(*inputs), cache], [turned(q, weights[:4]), wanted])


def test_branches_give_the_bytes_of_their_steps_in_one_launch(device):
    layer, inputs = Attention(), attention_inputs(5)
    assert_as_its_steps(layer, inputs)
    launches, wanted = rtkernels.stats().launches, layer(*inputs)
    with without_python(layer.step, "_call_operator"):
        assert_same_bytes(layer(*inputs), wanted)
    assert rtkernels.stats().launches == launches + 2


def test_a_compiled_call_writes_the_cache_in_place(device):
    compiled, inputs = torch.compile(Attention(), fullgraph=True), attention_inputs(5)
    for tensor in inputs[:3]:
        torch._dynamo.mark_dynamic(tensor, 0)
    _, (code,) = torch._inductor.utils.run_and_get_code(compiled, *inputs)
    assert (
        code.count("empty_strided_" + device + "(") == 1 and "_fused" not in code
    )  # Only q is allocated, and nothing copies.
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens in (5, 2, 31):
            assert_as_its_steps(compiled, attention_inputs(tokens))


def test_an_exported_call_does_too(device):
    assert_as_its_steps(torch.export.export(Attention(), tuple(attention_inputs(5))).module(), attention_inputs(5))


@pytest.mark.skipif(torch.__version__ < "2.12", reason="Inductor cannot write to such a view, even with copy_")
def test_a_cache_that_is_viewed_as_another_type_while_compiling_keeps_its_other_bytes(device):
    step = Recipe("quantize scatter=true")
    x, slots, memories = random(3, 2, 64), torch.tensor([5, 0, 2]), [noise(5, PAGE, 2, 68)]
    memories.append(memories[0].clone())

    def write(memory):
        step(x, slots=slots, **inline(memory, 64))

    write(memories[0])
    torch.compile(write, fullgraph=True)(memories[1])
    assert_same_bytes(*memories)


def test_a_captured_graph_follows_new_positions_and_slots(cuda):
    layer, inputs, graph = Attention(), attention_inputs(5), torch.cuda.CUDAGraph()
    layer(*inputs)
    with torch.cuda.graph(graph):
        result = layer(*inputs)
    for kept, new in zip(inputs[:3], attention_inputs(5), strict=False):
        kept.copy_(new)
    assert_as_its_steps(lambda *_: graph.replay() or result, inputs)


def test_gather_reads_rows_and_zeros_for_a_negative_index(device):
    table, rows, step = random(9, 2, 40), torch.tensor([[8, -1, 3], [0, 0, 5]]), Recipe("gather")
    wanted = torch.where(rows[..., None, None] < 0, 0, table[rows])
    assert_same_bytes(step(table, rows=rows).out, wanted)
    assert_same_bytes(torch.compile(lambda x: step(x, rows=rows).out, fullgraph=True)(table), wanted)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"cos_sin": torch.ones(64)}, r"cos_sin has shape \[64\]; it should be \[positions, r\]"),
        ({"cos_sin": torch.ones(9, 63)}, "the rotary width is 63.*should be even"),
        ({"cos_sin": torch.ones(9, 128)}, "turns 128 columns.*a head has only 64"),
        ({"cos_sin": torch.ones(9, 64, dtype=torch.float16)}, "cos_sin is f16; it should be bf16, as x is, or f32"),
        ({"cos_sin": torch.ones(9, 64, device="meta")}, "cos_sin is on meta"),
        ({"positions": torch.zeros(4, dtype=torch.int64)}, r"positions has shape \[4\]"),
        ({"positions": torch.tensor([0, 9, 1])}, "positions holds 9; the most is 8"),
        ({"slots": torch.zeros(3)}, "slots is f32"),
        ({"slots": torch.tensor([0, 1, 20])}, "slots holds 20; the most is 19"),
        ({"slots": None}, "scatter=true needs slots"),
        ({"out": None}, "a scattered output must be given"),
        ({"out": torch.ones(5, 4, 3, 64)}, r"it should be \[slots, 2, 64\] or \[pages, page, 2, 64\]"),
        ({"positions": torch.zeros(3, 3).long(), "axes": torch.full((32,), -1)}, "axes holds -1"),
        ({"positions": torch.zeros(3, 3).long(), "axes": torch.full((32,), 3)}, "axes holds 3"),
        ({"out": torch.ones(20, 2, 64, dtype=torch.int8)}, "out is i8"),
    ],
)
def test_a_mistake_is_named_and_the_cache_is_left_alone(cpu, changed, message):
    cache = torch.zeros(20, 2, 64, dtype=torch.bfloat16)
    tensors = dict(cos_sin=torch.ones(9, 64), positions=torch.arange(3), slots=torch.arange(3), out=cache)
    with pytest.raises(rtkernels.Error, match=message):
        Recipe("rope style=neox | store scatter=true")(random(3, 2, 64), **tensors | changed)
    assert not cache.any()


def test_a_branchs_text_cannot_add_another():
    with pytest.raises(rtkernels.Error, match="for one recipe"):
        Recipe(query="store ; key: store")

"""The stages of vision, speech and diffusion models, `map`, and the ops that cross rows, against PyTorch."""

import pytest
import torch
from torch.nn import functional as F

import rtkernels
from compiling import quick_compiler  # noqa: F401  It is used by every test here.
from oracle import FP8, assert_same_bytes, random
from rtkernels.torch import Recipe, functional

WHISPER = "openai/whisper-tiny"


@pytest.mark.parametrize("n", [7, 384, 5000, 70_001])
def test_layer_norm_keeps_a_small_variance_beside_a_large_mean(device, n):
    """An f32 of 1000 has a last place of 6e-5. The mean of the squares less the squared mean would be out by 0.1."""
    x, weight, bias = 1000 + torch.randn(3, n), torch.randn(n), torch.randn(n)
    wanted = F.layer_norm(x.double(), (n,), weight.double(), bias.double())
    torch.testing.assert_close(
        Recipe("layer_norm")(x, weight=weight, bias=bias).out.double(), wanted, rtol=0, atol=1e-3
    )


@torch.no_grad()
def test_whispers_encoder_runs_on_recipes(cpu):
    transformers = pytest.importorskip("transformers")
    try:
        encoder = transformers.WhisperModel.from_pretrained(WHISPER, dtype=torch.float32).encoder
    except OSError as error:
        pytest.skip(f"{WHISPER} cannot be downloaded: {error}")
    norm, add_and_norm, gelu = Recipe("layer_norm"), Recipe("add_residual | layer_norm"), Recipe("act activation=gelu")
    features = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    residual = gelu(encoder.conv2(gelu(encoder.conv1(features)).out)).out.mT + encoder.embed_positions.weight
    norms = [own for layer in encoder.layers for own in (layer.self_attn_layer_norm, layer.final_layer_norm)]
    first, *later = [dict(own.named_parameters()) for own in (*norms, encoder.layer_norm)]
    x = norm(residual, **first).out
    for layer in encoder.layers:
        residual, x = add_and_norm(layer.self_attn(x, attention_mask=None)[0], residual=residual, **later.pop(0))
        x = gelu(F.linear(x, layer.fc1.weight), act_bias=layer.fc1.bias).out
        residual, x = add_and_norm(layer.fc2(x), residual=residual, **later.pop(0))
    wanted = encoder(features).last_hidden_state
    assert (x - wanted).norm() < 2e-5 * wanted.norm()


def test_a_diffusion_block_matches_eager_pytorch(device):
    x, residual, (gate, scale, shift) = (
        random(2, 9, 1152),
        random(2, 9, 1152),
        (random(2, 1, 3 * 1152) / 8).chunk(3, -1),
    )
    step = Recipe("add_residual | layer_norm eps=1e-6 | modulate")
    tensors = dict(residual=residual, residual_gate=gate, mod_scale=scale, mod_shift=shift)
    sums = residual + gate * x
    scaled = F.layer_norm(sums, (1152,), eps=1e-6) * (1 + scale)
    for got in (step(x, **tensors), torch.compile(lambda: step(x, **tensors), fullgraph=True)()):
        assert_same_bytes(got.residual_out, sums)
        assert ((got.out - (scaled + shift)).abs() <= (2 * scaled.abs() + shift.abs()) * 2**-7).all()
        assert (got.out == scaled + shift).float().mean() > 0.999


def test_gemmas_sandwich_is_two_norms_around_the_residual(device):
    x, residual, before, after = random(3, 300), random(3, 300), random(300), random(300, dtype=torch.float16)
    got = Recipe("sandwich_norm weight_offset=1 | add_residual | rms_norm")(
        x, sandwich_weight=before, residual=residual, weight=after
    )
    sums = functional.rms_norm(x, before, weight_offset=1.0) + residual
    assert_same_bytes(got.out, functional.rms_norm(sums, after.float()))


def test_a_wide_sum_reaches_the_norm_and_an_f32_residual_unrounded(device):
    x, residual = random(3, 300), random(3, 300, dtype=torch.float32)
    got = Recipe("add_residual wide=true | rms_norm")(x, residual=residual)
    assert_same_bytes(got.residual_out, x + residual)
    assert_same_bytes(got.out, functional.rms_norm(x + residual, torch.ones(300)).bfloat16())


@pytest.mark.parametrize(
    ("f", "in_torch"),
    [
        ("v * a - -b / 4", lambda v, a, b: v * a + b / 4),
        ("where(v >= a, min(v, 2), abs(b)) * (a != 0)", lambda v, a, b: torch.where(v >= a, v.clamp(max=2), b.abs())),
        (
            "30 * tanh(v / 30) + log(1 + exp(a)) * erf(b)",
            lambda v, a, b: 30 * (v / 30).tanh() + F.softplus(a) * b.erf(),
        ),
    ],
)
def test_a_map_computes_its_expression_with_tensors_that_broadcast(device, f, in_torch):
    v, a, b = torch.randn(3, 5, 33), torch.randn(33), torch.randn(3, 1, 1)
    step = Recipe(f'map f="{f}"')
    assert step.options["map"] == {"f": f}
    torch.testing.assert_close(step(v, a=a, b=b).out, in_torch(v, a, b))


def test_a_map_goes_into_a_manifest_and_a_bundle(cpu, tmp_path):
    step = Recipe('rms_norm | map f="v * (v > 0.25)"')
    rtkernels.write_manifest(tmp_path / "manifest", [f"{step} dtype=bf16 n=64"])
    (line,) = rtkernels.read_manifest(tmp_path / "manifest")
    assert rtkernels.precompile([line], ["cpu"], tmp_path / "bundle").problems == 1
    assert not rtkernels.report.bundle(tmp_path / "bundle")["missing"] and '"v * (v > 0.25)"' in line


@pytest.mark.parametrize("shape", [(1,), (0, 8), (3, 5, 40), (700, 1001), (512, 4096)], ids=str)
def test_a_tensors_scale_is_its_largest_magnitude_over_the_limit(device, shape):
    x = random(*shape)
    largest = max(x.abs().max().item() if x.numel() else 0, 2**-100)
    assert functional.tensor_scale(x, q_max=127.0).item() == (torch.tensor(largest, device="cpu") / 127).item()


def test_one_scale_for_a_tensor_quantises_as_torchao_does_and_compiles(device):
    step, x = Recipe("quantize formula=divide"), random(300, 512)

    def quantize(x):
        return step(x, static_scale=functional.tensor_scale(x)).q

    wanted = (x.cpu().float() / (x.cpu().float().abs().max() / 448)).clamp(-448, 448).to(FP8)
    assert_same_bytes(quantize(x), wanted)
    assert_same_bytes(torch.compile(quantize, fullgraph=True)(x), wanted)
    assert (
        not quantize(x * 0).float().any()
        and functional.tensor_scale(x.index_fill(0, torch.tensor([7]), torch.nan)).isnan()
    )


@pytest.mark.parametrize("shape", [(256, 384), (300, 200), (3, 130, 256), (200, 5, 128), (2, 2, 129, 128)], ids=str)
def test_a_checkpoints_blocks_are_dequantised(device, shape):
    *batch, m, n = shape
    q, scales = random(*shape).to(FP8), torch.rand(*batch, -(-m // 128), -(-n // 128))
    wanted = q.float() * scales.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., :m, :n]
    assert_same_bytes(functional.dequantize(q, scales, group=128, group_rows=128), wanted.bfloat16())


@pytest.mark.parametrize("name", ["up", "residual", "gain"])
@pytest.mark.parametrize("shape", [(8,), (2, 1, 1, 8), (2, 1, 4, 8), (5, 4, 8)])
def test_a_maps_tensor_of_any_name_broadcasts_against_a_slice_of_heads(device, name, shape):
    step, x = Recipe(f'map f="v * {name}"'), torch.randn(2, 5, 3, 4, 8)[:, :, 0]
    factor = torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    for call in (step, torch.compile(lambda x, **named: step(x, **named), fullgraph=True)):
        assert torch.equal(call(x, **{name: factor}).out, x * factor)

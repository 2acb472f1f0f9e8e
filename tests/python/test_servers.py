"""The options that docs/quantisation.md gives for each server's quantiser, against that quantiser's formula.

The formulas are written here in IEEE arithmetic. The servers' own kernels are not run.
"""

import pytest
import torch

import format_oracle
from format_oracle import E2M1X2, assert_same, exponent_byte, power_of_two_above, spread, to_e2m1, to_fp8
from oracle import FP8
from rtkernels import Error
from rtkernels.torch import Recipe, functional

pytestmark = pytest.mark.usefixtures("cpu")

N = 256
VLLM_LEAST_SCALE = 1 / (448 * 512)
STATIC_SCALE = torch.tensor([0.0371])


def rows():
    """They reach below every floor. Whole numbers make many ties, and those are where the formulas part."""
    x = spread(512, N, octaves=1).float()
    x[:256] = (x[:256] * 16).round()
    x[256:] *= torch.exp2(torch.arange(256) % 64 - 52.0)[:, None]
    return x.bfloat16()


def split(x, group=N):
    groups = x.float().unflatten(1, (-1, group))
    return groups, groups.abs().amax(2, keepdim=True)


def over(numerator, denominator):
    """A true division. PyTorch would multiply a number by a tensor's reciprocal."""
    return torch.as_tensor(numerator, dtype=torch.float32) / denominator


def vllm_per_token(x, ub=torch.inf):
    v, a = split(x)
    s = (a.clamp(max=ub) / 448).clamp(min=VLLM_LEAST_SCALE)
    return to_fp8(v / s), s


def vllm_per_token_in_pytorch(x):
    v, a = split(x)
    s = (a / 448).clamp(min=VLLM_LEAST_SCALE)
    return to_fp8(v * over(1, s)), s


def per_token_without_a_floor(x):
    v, a = split(x, x.shape[1])
    return to_fp8(v * over(1, a / 448).nan_to_num(posinf=0)), a / 448


def per_group_by_reciprocal(x, floor, up2=False, least_scale=0.0, group=128):
    v, a = split(x, group)
    s = (a.clamp(min=floor) / 448).clamp(min=least_scale)
    s = power_of_two_above(s) if up2 else s
    return to_fp8(v * over(1, s)), s


def vllm_per_group_in_pytorch(x, up2=False):
    v, a = split(x, 128)
    s = (a / 448).clamp(min=VLLM_LEAST_SCALE)
    s = s.log2().ceil().exp2() if up2 else s
    return to_fp8(v / s), s


def vllm_int8_per_token(x):
    v, a = split(x)
    return (v * over(127, a).nan_to_num(posinf=0)).round().clamp(-128, 127).to(torch.int8), a / 127


def sglang_per_group(x, up2=False):
    v, a = split(x, 128)
    a = a.clamp(min=1e-10)
    s = a * over(1, 448)
    return (to_fp8(v / power_of_two_above(s)), power_of_two_above(s)) if up2 else (to_fp8(v * over(448, a)), s)


def sglang_mxfp8(x):
    v, a = split(x, 32)
    s = power_of_two_above(a / 448)
    return to_fp8(v / s), exponent_byte(s)


def vllm_mxfp4(x):
    v, a = split(x, 32)
    s = ((a.view(torch.int32) + (1 << 21)) >> 23 << 23).view(torch.float32) / 4
    return format_oracle.pack_nibbles(to_e2m1(v / s)), exponent_byte(s)


def vllm_nvfp4(x, global_scale):
    v, a = split(x, 16)
    scales = to_fp8(global_scale * (a * over(1, 6)))
    b = scales.view(FP8).float()
    return format_oracle.pack_nibbles(to_e2m1(v * over(1, b * over(1, global_scale))) * (b != 0)), scales


SAME = {
    "vLLM per token": (vllm_per_token, {"formula": "divide", "amax_floor": 2**-9}),
    "vLLM per token with scale_ub": (
        lambda x: vllm_per_token(x, 30.0),
        {"formula": "divide", "amax_floor": 2**-9, "amax_ceiling": 30.0},
    ),
    "vLLM per token in PyTorch": (vllm_per_token_in_pytorch, {"formula": "reciprocal", "amax_floor": 2**-9}),
    "vLLM per group": (
        lambda x: per_group_by_reciprocal(x, 1e-10),
        {"group": 128, "formula": "reciprocal", "amax_floor": 1e-10},
    ),
    "vLLM per group, ue8m0": (
        lambda x: per_group_by_reciprocal(x, 1e-10, up2=True, least_scale=1e-10),
        {"group": 128, "pow2": True, "amax_floor": 448e-10},
    ),
    "vLLM per group in PyTorch": (vllm_per_group_in_pytorch, {"group": 128, "formula": "divide", "amax_floor": 2**-9}),
    "vLLM per group in PyTorch, ue8m0": (
        lambda x: vllm_per_group_in_pytorch(x, up2=True),
        {"group": 128, "pow2": True, "amax_floor": 2**-9},
    ),
    "vLLM int8 per token": (vllm_int8_per_token, {"dtype": torch.int8}),
    "vLLM MXFP4": (vllm_mxfp4, {"format": "mxfp4", "scale_rounding": "even"}),
    "SGLang per token": (per_token_without_a_floor, {"formula": "reciprocal"}),
    "SGLang per group, ue8m0": (
        lambda x: sglang_per_group(x, up2=True),
        {"group": 128, "pow2": True, "amax_floor": 1e-10},
    ),
    "SGLang MXFP8": (sglang_mxfp8, {"format": "mxfp8"}),
    "DeepGEMM per group": (
        lambda x: per_group_by_reciprocal(x, 1e-4),
        {"group": 128, "formula": "reciprocal", "amax_floor": 1e-4},
    ),
    "DeepGEMM per group, ue8m0": (
        lambda x: per_group_by_reciprocal(x, 1e-4, up2=True),
        {"group": 128, "pow2": True, "amax_floor": 1e-4},
    ),
}


def assert_both_same(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        assert_same(actual, expected.flatten(1))


@pytest.mark.parametrize("name", SAME)
def test_the_options_give_the_formulas_bytes(name):
    formula, options = SAME[name]
    assert_both_same(functional.quantize(rows(), scale_layout="strided", **options), formula(rows()))


def test_these_rows_tell_the_three_formulas_apart():
    results = [format_oracle.quantize(rows(), formula=formula)[0] for formula in ("ratio", "reciprocal", "divide")]
    assert not any(torch.equal(results[at], results[at - 1]) for at in range(3))


def test_the_static_quantiser_of_both_servers():
    q, _ = functional.quantize(rows(), inv_scale=1 / STATIC_SCALE)
    assert_same(q, to_fp8(rows().float() * over(1, STATIC_SCALE)))


@pytest.mark.parametrize("name", ["vllm_static", "sglang_static"])
def test_a_static_quantiser_never_turns_dynamic_for_want_of_its_scale(name):
    x, quantize = torch.ones(2, 16), Recipe(f"quantize like={name}")
    assert quantize(x, static_scale=torch.tensor([0.5])).q.float().eq(2).all()
    for call in (lambda: quantize(x), lambda: Recipe(key=quantize.text)(key={"x": x})):
        with pytest.raises(Error, match="static_scale is missing"):
            call()


def test_a_tensor_or_a_block_of_weights_is_quantised_as_one_row():
    """vLLM's dynamic scale for a tensor, and DeepGEMM's for each block of 128 by 128."""
    tensor = rows()[:64].view(1, -1)
    assert_both_same(functional.quantize(tensor, formula="reciprocal"), per_token_without_a_floor(tensor))
    blocks = rows().view(-1, 128, N // 128, 128).transpose(1, 2).reshape(-1, 128 * 128)
    ours = functional.quantize(blocks, formula="reciprocal", amax_floor=1e-4)
    assert_both_same(ours, per_group_by_reciprocal(blocks, 1e-4, group=128 * 128))


@pytest.mark.parametrize(("name", "limit"), [("SGLang per token", 448), ("vLLM int8 per token", 127)])
def test_a_row_of_zeros_has_another_scale_where_a_server_has_no_floor(name, limit):
    (formula, options), x = SAME[name], torch.zeros(1, N, dtype=torch.bfloat16)
    (q, scales), (their_q, their_scales) = functional.quantize(x, **options), formula(x)
    assert_same(q, their_q.flatten(1))
    assert (scales.item(), their_scales.item()) == (over(1, limit).item(), 0)


def test_sglangs_group_scales_may_differ_in_the_last_bit():
    (q, scales), (their_q, their_scales) = (
        functional.quantize(rows(), group=128, amax_floor=1e-10),
        sglang_per_group(rows()),
    )
    assert_same(q, their_q.flatten(1))
    assert (scales.view(torch.int32) - their_scales.flatten(1).view(torch.int32)).abs().max() == 1


def test_sglangs_int8_per_token_differs_only_at_ties():
    v, a = split(rows())
    a = a.clamp(min=1e-10)
    scaled = (v * over(127, a)).flatten(1).double()
    q, scales = functional.quantize(rows(), dtype=torch.int8, amax_floor=1e-10)
    assert_same(scales, (a / 127).flatten(1))
    differ = q != (scaled.abs() + 0.5).floor() * scaled.sign()
    assert differ.any() and torch.equal(differ, scaled.abs() % 2 == 0.5)


def test_both_servers_truncate_int8_groups_and_we_round():
    v, a = split(rows(), 128)
    a = a.clamp(min=1e-10)
    q, scales = functional.quantize(rows(), dtype=torch.int8, group=128, amax_floor=1e-10)
    assert_same(scales, (a / 127).flatten(1))
    for scaled in (v * over(1, a / 127), v * over(127, a)):
        assert (q.abs() - scaled.flatten(1).clamp(-127, 127).trunc().abs()).unique().tolist() == [0, 1]


def test_vllms_nvfp4_has_our_scales_and_differs_only_at_ties():
    """With exact reciprocals, where the kernel has the GPU's approximate ones."""
    global_scale = torch.tensor([7.0])
    q, scales = functional.quantize(rows(), format="nvfp4", inv_scale=global_scale, scale_layout="strided")
    their_q, their_scales = vllm_nvfp4(rows(), global_scale)
    assert_same(scales, their_scales.flatten(1))
    differ = format_oracle.unpack_nibbles(q.view(torch.uint8)) != format_oracle.unpack_nibbles(their_q.flatten(1))
    exact = (rows().double() * 7 / scales.double().repeat_interleave(16, 1)).abs()
    assert differ.any() and set(exact[differ].tolist()) <= {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5}


def test_deepgemms_fp4_helper_breaks_ties_toward_zero_and_we_to_even():
    x = torch.zeros(1, N, dtype=torch.bfloat16)
    x[0, :8] = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6])
    q, _ = functional.quantize(x, format="mxfp4", dtype=E2M1X2, scale_layout="strided")
    toward_zero = torch.arange(8)
    assert (format_oracle.unpack_nibbles(q.view(torch.uint8))[0, :8] - toward_zero).tolist() == [0, 1, 0, 1, 0, 1, 0, 0]

"""The norms and gated activations against models' own PyTorch code, and against their definition bit for bit.

Expected values are computed on the CPU, whatever the device under test.
"""

import numpy
import pytest
import torch
from torch.nn.functional import gelu, silu

import oracle
import rtkernels
import rtkernels.torch as rt
from oracle import FP8, assert_same_bytes, random

each_type = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)


def units_apart(actual, expected):
    """How many steps between neighbouring numbers of their type lead from one to the other."""

    def rank(tensor):
        bits = tensor.cpu().abs().view(torch.int32 if tensor.itemsize == 4 else torch.int16).long()
        return torch.where(tensor.cpu() < 0, -bits, bits)

    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return (rank(actual) - rank(expected)).abs()


def assert_agrees(actual, expected, units):
    """Two sound f32 computations differ by a few units of f32. That seldom changes a rounding to 16 bits."""
    apart = units_apart(actual, expected)
    if actual.dtype == torch.float32:
        assert apart.max() <= 8
    else:
        assert apart.max() <= units
        assert (apart == 0).float().mean() >= 0.995


def unit_rows(h):
    return h.float() * torch.rsqrt(h.float().pow(2).mean(-1, keepdim=True) + 1e-6)


# The model's code, our options for it, and the bound in units. Llama rounds twice, and the weight can stretch one unit
# of the first rounding to two of the second.
NORMS = {
    "llama": (lambda h, weight: weight * unit_rows(h).to(h.dtype), {"round_before_weight": True}, 2),
    "gemma": (lambda h, weight: (unit_rows(h) * (1 + weight.float())).to(h.dtype), {"weight_offset": 1.0}, 1),
}


@each_type
@pytest.mark.parametrize("model", NORMS)
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_norm_is_the_models_and_has_the_bits_of_its_definition(device, dtype, model, has_residual):
    models_norm, options, units = NORMS[model]
    for n in (1076, 2880, 4096):
        x, weight, out = random(32, n, dtype=dtype), torch.randn(n).to(dtype), torch.empty(32, n, dtype=dtype)
        residual = random(32, n, dtype=dtype) if has_residual else None
        h = x.cpu() + residual.cpu() if has_residual else x.cpu()
        rtkernels.rms_norm(x, weight, out, residual=residual, **options)
        assert_agrees(out, models_norm(h, weight.cpu()), units)
        assert_same_bytes(out, oracle.rms_norm(h, weight, **options))
        assert_same_bytes(residual if has_residual else x, h)


def test_a_fused_norm_is_the_norm_then_the_rotation_then_the_quantiser(device):
    """2880 columns end in a short group."""
    x, residual, weight, pre = random(5, 2880), random(5, 2880), torch.randn(2880), [random(64)]
    q, scales, out = torch.empty(5, 2880, dtype=FP8), torch.empty(5, 23), torch.empty_like(x)
    norm = oracle.rms_norm(x + residual, weight, eps=0.25)
    rtkernels.rms_norm_quantize(
        x, weight, q, scales, out=out, eps=0.25, residual=residual, width=64, pre=pre, group=128
    )
    expected_q, expected_scales = oracle.quantize(oracle.hadamard(norm, 64, pre), group=128)
    assert_same_bytes(out, norm)
    assert_same_bytes(q, expected_q)
    assert_same_bytes(scales, expected_scales)


def gelu_and_mul(gate, up):
    """In f32, PyTorch's 1 + tanh loses its digits for negative gates. In f64 it keeps enough of them down to -5."""
    return gelu(gate.double(), approximate="tanh").to(gate.dtype) * up


def gpt_oss(gate, up):
    """The op rounds the activation once, where eager code would round 1.702 * gate and the sigmoid as well."""
    return (gate.double() * torch.sigmoid(1.702 * gate.double())).to(gate.dtype) * (up + 1)


ACTIVATIONS = {"silu": lambda gate, up: silu(gate) * up, "gelu_tanh": gelu_and_mul, "swiglu_oai": gpt_oss}


@each_type
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("clamp", [torch.inf, 7.0])
def test_an_activation_is_the_models(device, dtype, activation, clamp):
    """The product with `up` can stretch one unit of the activation to two."""
    gate, up = (torch.rand(32, 2880) * 16 - 5).to(dtype), random(32, 2880, dtype=dtype)
    limited = gate.clamp(max=clamp), up.clamp(-clamp, clamp)
    expected = ACTIVATIONS[activation](*(tensor.cpu() for tensor in limited))
    halves, columns = torch.cat([gate, up], -1).chunk(2, -1), torch.stack([gate, up], -1).unbind(-1)
    outs = [torch.empty_like(gate) for _ in range(3)]
    for inputs, out in zip([(gate, up), halves, columns], outs, strict=True):
        rtkernels.act_and_mul(*inputs, out, activation=activation, clamp=clamp)
        assert_same_bytes(out, outs[0])
    assert_agrees(outs[0], expected, units=2)


def test_an_unknown_activation_is_refused_and_the_known_ones_are_named(device):
    x, out = random(2, 64), torch.zeros(2, 64, dtype=torch.bfloat16)
    for act_and_mul in (rtkernels.act_and_mul, rt.act_and_mul):
        with pytest.raises(rtkernels.Error, match=r"activation.*relu.*silu.*gelu_tanh.*swiglu_oai"):
            act_and_mul(x, x, out, activation="relu")
    assert not out.any()


def test_the_heads_of_a_fused_qkv_are_normalised_in_place(device):
    qkv, weight = random(5, (8 + 2 + 2) * 128), random(128)
    expected = qkv.cpu().clone()
    keys, expected_keys = (tensor.view(5, 12, 128)[:, 8:10] for tensor in (qkv, expected))
    expected_keys.copy_(oracle.rms_norm(keys, weight))
    rtkernels.rms_norm(keys, weight, keys)
    assert_same_bytes(qkv, expected)


@pytest.mark.parametrize("rms_norm", [rtkernels.rms_norm, rt.rms_norm], ids=["plain", "operator"])
def test_the_residual_is_written_only_without_residual_out(device, rms_norm):
    x, residual, out, summed = (random(3, 64) for _ in range(4))
    weight, before = random(64), residual.clone()
    rms_norm(x, weight, out, residual=residual, residual_out=summed)
    assert_same_bytes(summed, x + before)
    assert_same_bytes(residual, before)
    assert residual._version == 0 and summed._version > 0
    rms_norm(x, weight, out, residual=residual)
    assert_same_bytes(residual, summed)
    assert residual._version > 0 and x._version == 0


def test_a_read_only_residual_needs_residual_out(cpu):
    x, residual, out, summed = (numpy.full((2, 8), value, numpy.float32) for value in (1, 2, 0, 0))
    weight = numpy.ones(8, numpy.float32)
    residual.flags.writeable = False
    with pytest.raises(rtkernels.Error, match=r"residual.*read-only"):
        rtkernels.rms_norm(x, weight, out, residual=residual)
    assert not out.any()
    rtkernels.rms_norm(x, weight, out, residual=residual, residual_out=summed)
    assert (residual == 2).all() and (summed == 3).all()


@pytest.mark.parametrize("amax_floor", [0.0, 7.0])
def test_a_row_with_no_columns_has_the_scale_of_a_row_of_zeros(device, amax_floor):
    scales = torch.full((3, 1), torch.nan)
    rtkernels.quantize(random(3, 0), torch.empty(3, 0, dtype=FP8), scales, amax_floor=amax_floor)
    assert_same_bytes(scales, oracle.quantize(torch.zeros(3, 4), amax_floor=amax_floor)[1])

"""The ops' arithmetic in plain PyTorch. It runs on the CPU, whatever the device under test."""

import torch

FP8 = torch.float8_e4m3fn


def random(*shape, dtype=torch.bfloat16):
    return (torch.randn(shape) * 8).to(dtype)


def assert_same_bytes(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    as_bytes = [
        (tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor)
        .cpu()
        .flatten()
        .clone(memory_format=torch.contiguous_format)  # A single element may otherwise keep any stride.
        .view(torch.uint8)
        for tensor in (actual, expected)
    ]
    assert int((as_bytes[0] != as_bytes[1]).sum()) == 0


def _factor(vectors, n):
    result = torch.ones((), device="cpu")
    for vector in vectors:
        result = result * vector.cpu().float().repeat(n // len(vector))
    return result


def hadamard(x, width, pre=(), post=(), scale=None):
    v = x.cpu().float() * (_factor(pre, x.shape[1]) * torch.tensor(scale or width**-0.5, device="cpu"))
    column = torch.arange(x.shape[1], device="cpu")
    for stage in range(width.bit_length() - 1):
        partner = v[:, column ^ (1 << stage)]
        v = torch.where(column & (1 << stage) == 0, v + partner, partner - v)
    return v * _factor(post, x.shape[1])


def _pad(v, multiple):
    return torch.nn.functional.pad(v, (0, -v.shape[-1] % multiple))


def rms_norm(h, weight, eps=1e-6, weight_offset=0.0, round_before_weight=False):
    """The squares are added as a pairwise tree over the columns, padded with zeros to a power of two."""
    v, n = h.cpu().float(), h.shape[-1]
    sums = _pad(v * v, 1 << (n - 1).bit_length())
    while sums.shape[-1] > 1:
        sums = sums[..., 0::2] + sums[..., 1::2]
    # PyTorch does not promise a correctly rounded root or quotient in f32. One in f64, rounded to f32, is one.
    mean = (sums.double() / n).float()
    root = (mean + eps).double().sqrt().float()
    unit = v * (1 / root.double()).float()
    if round_before_weight:
        unit = unit.to(h.dtype).float()
    return (unit * (weight.cpu().float() + weight_offset)).to(h.dtype)


def to_fp8(v, dtype=FP8):
    return v.cpu().clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def quantize(v, dtype=FP8, group=0, amax_floor=0.0, pow2=False):
    """For finite values that are not tiny."""
    n = v.shape[1]
    groups = _pad(v.cpu().float(), group or n).unflatten(1, (-1, group or n))
    amax = groups.abs().amax(2, keepdim=True).clamp(min=amax_floor)
    amax[amax == 0] = 1
    limit = torch.full_like(amax, torch.finfo(dtype).max)
    scales = amax / limit
    if pow2:
        fraction, exponent = torch.frexp(scales)
        scales = torch.where(fraction == 0.5, scales, torch.exp2(exponent.float()))
    return to_fp8(groups / scales if pow2 else groups * (limit / amax), dtype).flatten(1)[:, :n], scales[..., 0]

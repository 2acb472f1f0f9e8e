"""The formats in plain PyTorch, on the CPU. Results are bytes, because PyTorch computes little in the small types.

It works by searching tables of values, where the kernels work on bits.
"""

import math

import torch

from oracle import FP8

E2M1X2, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
E2M1_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
GROUPS = {"mxfp8": 32, "mxfp4": 32, "nvfp4": 16}
Q_TYPES = {None: FP8, "int4": torch.uint8, "mxfp8": FP8, "mxfp4": E2M1X2, "nvfp4": E2M1X2}
MANTISSA_BITS = {FP8: 3, torch.float8_e5m2: 2, E2M1X2: 1}


def spread(rows, n, dtype=torch.bfloat16, octaves=6):
    """Each run of 16 columns has a magnitude of its own, so that a scale in the wrong place would show."""
    with torch.device("cpu"):
        generator = torch.Generator().manual_seed(rows * n)
        magnitudes = torch.exp2((torch.rand(rows, -(-n // 16), generator=generator) * 2 - 1) * octaves)
        x = (torch.randn(rows, n, generator=generator) * magnitudes.repeat_interleave(16, 1)[:, :n]).to(dtype)
    return x.to(torch.empty(()).device)


def as_bytes(tensor):
    """One-byte types become u8 before anything copies them. Wider ones stay as they are."""
    return (tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor).cpu()


def assert_same(actual, expected):
    """Every NaN of a wide type counts as the same. The sign of a zero counts."""
    actual, expected = as_bytes(actual), as_bytes(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    if actual.is_floating_point():
        assert torch.equal(actual.nan_to_num(1).signbit(), expected.nan_to_num(1).signbit())


def to_fp8(v, dtype=FP8, limit=0):
    limit = limit or torch.finfo(dtype).max
    return v.clamp(-limit, limit).to(dtype).view(torch.uint8)


def to_integer(v, limit):
    return v.clamp(-limit, limit).round().to(torch.int8).view(torch.uint8)


def to_e2m1(v):
    """The nearest value's code. The even codes are tried first, and so they win a tie."""
    codes = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7], dtype=torch.uint8)
    values = torch.tensor(E2M1_VALUES, dtype=torch.float64)[codes.long()]
    return codes[(v.double().abs().clamp(max=6)[..., None] - values).abs().argmin(-1)] + 8 * v.signbit().byte()


def pack_nibbles(codes):
    return codes[..., 0::2] % 16 + codes[..., 1::2] % 16 * 16


def unpack_nibbles(q):
    return torch.stack([q % 16, q // 16], -1).flatten(-2)


def power_of_two_above(value):
    fraction, exponent = torch.frexp(value)
    return torch.where(fraction == 0.5, value, torch.exp2(exponent.float()))


def exponent_byte(power_of_two):
    return (torch.frexp(power_of_two).exponent + 126).byte()


def mx_exponent(amax, dtype, rounding):
    limit, amax = 6 if dtype == E2M1X2 else torch.finfo(dtype).max, amax.double()
    powers = torch.exp2(torch.arange(-127, 128, dtype=torch.float64))
    if rounding == "up":
        return (amax[..., None] > powers * limit).sum(-1).clamp(max=254) - 127
    if rounding == "even":
        fraction, exponent = torch.frexp(amax)
        steps = 2 << MANTISSA_BITS[dtype]
        amax = (fraction * steps + 0.5).floor() / steps * torch.exp2(exponent.double())
    return (amax[..., None] >= powers[1:] * 2 ** math.floor(math.log2(limit))).sum(-1) - 127


def _mx(groups, amax, dtype, rounding):
    exponent = mx_exponent(amax, dtype, rounding)
    scaled = (groups.double() / torch.exp2(exponent.double())).float()
    return to_e2m1(scaled) if dtype == E2M1X2 else to_fp8(scaled, dtype), (exponent + 127).byte()


def _nvfp4(groups, amax, global_scale):
    scales = to_fp8(amax * torch.tensor(1 / 6) * global_scale)
    b = scales.view(FP8).float()
    return to_e2m1(groups * (global_scale / b)) * (b != 0), scales


def _scaled(groups, amax, dtype, q_max, pow2, formula):
    limit = q_max or {torch.int8: 127, torch.uint8: 7}.get(dtype) or torch.finfo(dtype).max
    amax, limits = amax.where(amax != 0, 1).clamp(min=2.0**-100), torch.full_like(amax, limit)
    scales = power_of_two_above(amax / limits) if pow2 else amax / limits
    forms = {"ratio": groups * (limits / amax), "reciprocal": groups * scales.reciprocal(), "divide": groups / scales}
    scaled = forms["divide" if pow2 else formula]
    return to_fp8(scaled, dtype, limit) if dtype.is_floating_point else to_integer(scaled, limit), scales


def swizzle(scales):
    rows, groups = scales.shape
    across = -(-groups // 4)
    r, c = torch.arange(rows)[:, None], torch.arange(groups)
    flat = torch.zeros(-(-rows // 128) * across * 512, dtype=torch.uint8)
    flat[(r // 128 * across + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    return flat


def pack_exponents(scales):
    return torch.nn.functional.pad(scales, (0, -scales.shape[-1] % 4)).contiguous().view(torch.int32)


def quantize(
    x,
    *,
    dtype=None,
    scale_dtype=None,
    format=None,
    group=0,
    amax_floor=0.0,
    pow2=False,
    scale_layout="strided",
    scale_rounding="up",
    inv_scale=None,
    amax_ceiling=0.0,
    q_max=0.0,
    formula="ratio",
):
    """(q, scales) of a matrix. Where the elements are fp8, which has a NaN of its own, the values must be finite."""
    v, n = x.float(), x.shape[1]
    dtype = Q_TYPES[format] if dtype in (None, torch.uint8) else dtype
    if inv_scale is not None and format is None:
        scaled = v * inv_scale
        if dtype != torch.int8:
            return to_fp8(scaled, dtype, q_max), None
        return to_integer(scaled, q_max or 127).where(~scaled.isnan(), 128), None

    group = GROUPS.get(format) or group or n
    groups = torch.nn.functional.pad(v, (0, -n % group)).unflatten(1, (-1, group))
    is_finite = groups.isfinite().all(2, keepdim=True)
    groups = groups.where(is_finite, 0)
    amax = groups.abs().amax(2, keepdim=True).clamp(max=amax_ceiling or math.inf).clamp(min=amax_floor)
    if format == "nvfp4":
        (codes, scales), nan = _nvfp4(groups, amax, torch.ones(1) if inv_scale is None else inv_scale), 0x7F
    elif format in ("mxfp8", "mxfp4"):
        (codes, scales), nan = _mx(groups, amax, dtype, scale_rounding), 0xFF
    else:
        (codes, scales), nan = _scaled(groups, amax, dtype, q_max, pow2, formula), math.nan
    codes, scales = codes.flatten(1)[:, :n], scales.where(is_finite, nan)[..., 0]

    if scales.is_floating_point() and (scale_dtype == E8M0 or scale_layout != "strided"):
        scales = exponent_byte(scales)
    arrange = {"strided": lambda scales: scales, "swizzled": swizzle, "packed": pack_exponents}[scale_layout]
    return pack_nibbles(codes) if format in ("int4", "mxfp4", "nvfp4") else codes, arrange(scales)


def dequantize(q, scales, *, dtype=None, format=None, group=0, inv_scale=None):
    """In f32, from the results of `quantize` with strided scales. `dtype` is the type of q."""
    if format == "int4":
        values = (unpack_nibbles(q).float() + 8) % 16 - 8
    elif format in ("mxfp4", "nvfp4"):
        magnitudes = torch.tensor(E2M1_VALUES)
        values = torch.cat([magnitudes, -magnitudes])[unpack_nibbles(q).long()]
    else:
        values = q.view(FP8 if dtype in (None, torch.uint8) else dtype).float()
    if scales is None:
        return values * inv_scale.reciprocal()
    if format == "nvfp4":
        scales = scales.view(FP8).float() / (1 if inv_scale is None else inv_scale)
    elif scales.dtype == torch.uint8:
        scales = torch.exp2(scales.double() - 127).float().where(scales != 255, math.nan)
    n = values.shape[1]
    return values * scales.repeat_interleave(GROUPS.get(format) or group or n, 1)[:, :n]

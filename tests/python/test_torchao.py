"""torchao's casts give the same bytes wherever the rules are the same. The later tests each show one difference."""

import math

import pytest
import torch

from format_oracle import E2M1X2, as_bytes, assert_same, spread, unpack_nibbles
from oracle import FP8
from rtkernels.torch import functional

mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
utils = pytest.importorskip("torchao.prototype.mx_formats.utils")

pytestmark = pytest.mark.usefixtures("cpu")

ROWS, N = 130, 192
MODES = {"up": "RCEIL", "down": "FLOOR", "even": "EVEN"}


def both_mx(x, dtype=FP8, rounding="up"):
    """Our q and scales as bytes, and then torchao's."""
    format = "mxfp4" if dtype == E2M1X2 else "mxfp8"
    ours = functional.quantize(x, format=format, dtype=dtype, scale_rounding=rounding, scale_layout="strided")
    scales, q = mx.to_mx(x, dtype, 32, mx.ScaleCalculationMode[MODES[rounding]])
    return [as_bytes(tensor) for tensor in (*ours, q, scales)]


def both_nvfp4(x, global_scale=None):
    """torchao takes the reciprocal of the global scale."""
    theirs = None if global_scale is None else torch.tensor(1 / global_scale)
    inv_scale = torch.ones(1) if theirs is None else theirs.reciprocal()
    ours = functional.quantize(x, format="nvfp4", inv_scale=inv_scale, scale_layout="strided")
    scales, q = nvfp4.nvfp4_quantize(x, 16, theirs)
    return [as_bytes(tensor) for tensor in (*ours, q, scales)]


def row(*values, dtype=torch.bfloat16):
    x = torch.zeros(1, N, dtype=dtype)
    x[0, : len(values)] = torch.tensor(values, dtype=dtype)
    return x


@pytest.mark.parametrize("rounding", MODES)
@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2, E2M1X2], ids=str)
def test_mx_is_the_same_with_every_bf16_as_the_largest_of_a_group(dtype, rounding):
    """From 2^-110, above which no scale is the least one, to the largest finite value."""
    largest = torch.arange(17 << 7, 255 << 7, dtype=torch.int16).view(torch.bfloat16).float()
    largest = torch.cat([largest, largest[: -len(largest) % (N // 32)]])
    fractions = spread(len(largest), 32, torch.float32, octaves=2)
    x = (fractions / fractions.abs().amax(1, keepdim=True) * largest[:, None]).bfloat16().view(-1, N)
    q, scales, their_q, their_scales = both_mx(x, dtype, rounding)
    assert_same(scales, their_scales)
    assert_same(q, their_q)


@pytest.mark.parametrize("global_scale", [None, 16.0])
def test_nvfp4_is_the_same_where_the_scales_are_normal(global_scale):
    q, scales, their_q, their_scales = both_nvfp4(spread(4 * ROWS, N, octaves=2), global_scale)
    assert_same(scales, their_scales)
    assert_same(q, their_q)


def test_the_swizzled_layout_is_that_of_to_blocked():
    x = spread(ROWS, N, octaves=2)
    _, scales = functional.quantize(x, format="mxfp4", scale_rounding="even", scale_layout="swizzled")
    assert_same(scales, utils.to_blocked(both_mx(x, E2M1X2, "even")[3]))
    _, scales = functional.quantize(x, format="nvfp4", inv_scale=torch.tensor([16.0]), scale_layout="swizzled")
    assert_same(scales, utils.to_blocked(both_nvfp4(x, 16.0)[3]))


def test_we_read_what_torchao_wrote():
    scales, q = mx.to_mx(spread(ROWS, N), E2M1X2, 32)
    ours = functional.dequantize(q, scales, format="mxfp4", dtype=torch.float32)
    assert_same(ours, mx.to_dtype(q, scales, E2M1X2, 32, torch.float32))


@pytest.mark.parametrize(("rounding", "theirs"), [("up", 0), ("down", 2)])
def test_under_the_least_scale_torchao_does_not_divide_by_it(rounding, theirs):
    """The scale byte 0 means 2^-127, but torchao divides by 1 when it rounds up, and otherwise by 2^-126."""
    q, scales, their_q, their_scales = both_mx(row(2.0**-125), FP8, rounding)
    assert scales[0, 0] == their_scales[0, 0] == 0
    assert (q.view(FP8)[0, 0].item(), their_q.view(FP8)[0, 0].item()) == (4, theirs)


def test_torchaos_logarithm_misses_an_f32_just_above_a_boundary():
    """The logarithm rounds to a whole number, so its scale is one power lower, and the element is clipped."""
    x = row(448 * 2.0**20, dtype=torch.float32)
    x[0, 0] = x[0, 0].nextafter(torch.tensor(math.inf))
    _, scales, _, their_scales = both_mx(x)
    assert (scales[0, 0], their_scales[0, 0]) == (127 + 21, 127 + 20)


def test_a_nan_costs_torchao_its_whole_mxfp8_group():
    q, scales, their_q, their_scales = both_mx(row(math.nan, 448))
    assert (scales[0, 0], their_scales[0, 0]) == (127, 255)
    assert (q.view(FP8).isnan().sum(), their_q.view(FP8).isnan().sum()) == (1, 32)


def test_under_a_nan_scale_our_e2m1_codes_are_zeros():
    q, scales, their_q, their_scales = both_mx(row(math.nan, 1), E2M1X2, "down")
    assert scales[0, 0] == their_scales[0, 0] == 255
    assert not q.any() and their_q.any()


def test_torchao_gives_an_infinity_a_finite_scale():
    x = row(math.inf, 1)
    for rounding, theirs in (("up", 254), ("down", 253)):
        _, scales, _, their_scales = both_mx(x, E2M1X2, rounding)
        assert (scales[0, 0], their_scales[0, 0]) == (255, theirs)
    _, scales, _, their_scales = both_nvfp4(x)
    assert scales.view(FP8)[0, 0].isnan() and their_scales.view(FP8)[0, 0].item() == 448


def test_torchao_has_no_subnormal_or_zero_nvfp4_scale():
    q, scales, their_q, their_scales = both_nvfp4(row(6 * 2.0**-8))
    assert scales.view(FP8)[0, :2].tolist() == [2.0**-8, 0]
    assert their_scales.view(FP8)[0, :2].tolist() == [2.0**-6, 2.0**-6]
    assert (unpack_nibbles(q)[0, 0], unpack_nibbles(their_q)[0, 0]) == (7, 3)  # 6 and 1.5


def test_torchao_rounds_a_tie_between_nvfp4_scales_its_own_way():
    """It computes (a / 6) / (1 / G), and we (a * f32(1/6)) * G. The last bit of those decides a tie."""
    a = torch.arange(127 << 7, 130 << 7, dtype=torch.int16).view(torch.bfloat16)
    x = a[:, None].expand(-1, N).contiguous()
    _, scales, _, their_scales = both_nvfp4(x, 3.0)
    differ = scales[:, 0] != their_scales[:, 0]
    between = (scales.view(FP8)[differ, 0].double() + their_scales.view(FP8)[differ, 0].double()) / 2
    assert differ.any() and torch.equal(between * 6, a[differ].double() * 3)

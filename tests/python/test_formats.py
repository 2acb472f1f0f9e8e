"""Every format, layout and option against the oracle, through the plain functions."""

import math

import pytest
import torch

import format_oracle
import oracle
import rtkernels
from format_oracle import E2M1X2, E8M0, as_bytes, assert_same, spread
from oracle import FP8

ROWS, N = 130, 192  # Two tiles of the swizzled layout, both partial. Groups of 128 leave a short one.
FACTOR = torch.tensor([3.7])

CASES = {
    "i8": {"dtype": torch.int8},
    "i8 in groups, with limits": {"dtype": torch.int8, "group": 128, "q_max": 63.0, "amax_ceiling": 9.0},
    "int4": {"format": "int4", "group": 32, "formula": "reciprocal", "amax_floor": 0.5},
    "fp8 with limits": {"q_max": 224.0, "amax_ceiling": 50.0, "formula": "divide"},
    "fp8 with e8m0 scales": {"group": 128, "pow2": True, "scale_dtype": E8M0},
    "fp8 packed": {"group": 128, "pow2": True, "scale_layout": "packed"},
    "fp8 swizzled": {"group": 32, "pow2": True, "scale_layout": "swizzled", "dtype": torch.float8_e5m2},
    "fp8 static": {"inv_scale": FACTOR},
    "i8 static": {"dtype": torch.int8, "inv_scale": FACTOR},
    "mxfp8": {"format": "mxfp8"},
    "mxfp8 down, packed": {"format": "mxfp8", "scale_rounding": "down", "scale_layout": "packed"},
    "mxfp8 even, in e5m2": {"format": "mxfp8", "scale_rounding": "even", "dtype": torch.float8_e5m2},
    "mxfp4": {"format": "mxfp4", "group": 32, "amax_floor": 0.3, "amax_ceiling": 40.0},
    "mxfp4 even, swizzled": {"format": "mxfp4", "scale_rounding": "even", "scale_layout": "swizzled"},
    "mxfp4 as bytes": {"format": "mxfp4", "dtype": torch.uint8, "scale_dtype": torch.uint8},
    "nvfp4": {"format": "nvfp4", "inv_scale": torch.ones(1)},
    "nvfp4 swizzled": {"format": "nvfp4", "inv_scale": FACTOR, "scale_layout": "swizzled"},
}


def only(options, *names):
    return {name: options[name] for name in names if name in options}


def poisoned(layout):
    memory = torch.full((layout.nbytes,), 0xA5, dtype=torch.uint8)
    return memory.view(getattr(torch, layout.dtype)).as_strided(layout.shape, layout.strides)


def outputs_for(shape, options):
    """q and scales full of a byte that no padding may keep, and the options that the op takes."""
    choices = only(options, "format", "group", "scale_layout", "dtype", "scale_dtype")
    q, scales = map(poisoned, rtkernels.quantized_layout(shape, **choices))
    is_static = "inv_scale" in options and "format" not in options
    return q, None if is_static else scales, {name: value for name, value in options.items() if "dtype" not in name}


def quantized(x, **options):
    q, scales, own = outputs_for(x.shape, options)
    rtkernels.quantize(x, q, scales, **own)
    return q, scales


def assert_as_the_oracle(results, x, options):
    for actual, expected in zip(results, format_oracle.quantize(x, **options), strict=True):
        assert (actual is None) == (expected is None)
        if expected is not None:
            assert_same(actual, expected)


def hard_rows():
    x = spread(ROWS, N)
    x[0], x[1] = 0.0, -0.0
    x[2] *= 2.0**-126
    x[3] *= 2.0**118
    x[4] = (torch.arange(N) % 48 - 24) / 4  # Every tie of e2m1.
    x[5] *= 2.0**-9
    return x


@pytest.mark.parametrize("case", CASES)
def test_a_format_is_written_and_read_back(cpu, case):
    x, options = hard_rows(), CASES[case]
    q, scales = quantized(x, **options)
    assert_as_the_oracle((q, scales), x, options)

    out = torch.empty(ROWS, N)
    rtkernels.dequantize(q, scales, out, **only(options, "format", "group", "scale_layout", "inv_scale"))
    strided = format_oracle.quantize(x, **options | {"scale_layout": "strided"})
    assert_same(out, format_oracle.dequantize(*strided, **only(options, "dtype", "format", "group", "inv_scale")))


@pytest.mark.parametrize("case", ["i8", "int4", "i8 static", "mxfp4", "nvfp4"])
def test_elements_without_a_nan_do_not_hide_one(cpu, case):
    x = spread(ROWS, N)
    x[0, 3], x[1, 40], x[2, 191] = math.nan, math.inf, -math.inf
    q, scales = quantized(x, **CASES[case])
    assert_as_the_oracle((q, scales), x, CASES[case])
    assert q[0, 3] == -128 if scales is None else scales.float().isnan().sum() == 3


def test_mxfp8_keeps_a_nan_in_its_element_and_an_infinity_in_its_scale(cpu):
    x = spread(ROWS, N)
    x[0, 3] = 0
    expected_q, expected_scales = format_oracle.quantize(x, format="mxfp8")
    x[0, 3], x[1, 40] = math.nan, math.inf
    q, scales = quantized(x, format="mxfp8")
    expected_scales[1, 1] = 255
    assert_same(scales, expected_scales)
    assert q[0].float().isnan().nonzero().tolist() == [[3]]
    assert_same(q[0, 4:], expected_q[0, 4:])


def test_dividing_rounds_a_near_tie_the_other_way(cpu):
    """39 * 448 / 52 is 336, half way between two fp8 values, so the last bit of the f32 arithmetic decides."""
    x = torch.tensor([[39, 52]], dtype=torch.bfloat16)
    assert quantized(x, formula="divide")[0].float().tolist() == [[320, 448]]
    assert quantized(x)[0].float().tolist() == [[352, 448]]


@pytest.mark.parametrize(
    ("op", "case"), [("hadamard", "nvfp4 swizzled"), ("rms_norm", "i8 static"), ("act_and_mul", "mxfp8 down, packed")]
)
def test_a_format_follows_any_source(cpu, op, case):
    x, other = spread(ROWS, N, octaves=1), spread(ROWS, N, octaves=2)
    inputs = {"hadamard": (x,), "rms_norm": (x, other[0]), "act_and_mul": (x, other)}[op]
    source = oracle.rms_norm(*inputs) if op == "rms_norm" else x
    if op == "act_and_mul":
        rtkernels.act_and_mul(x, other, source := torch.empty_like(x))
    q, scales, own = outputs_for(x.shape, CASES[case])
    getattr(rtkernels, f"{op}_quantize")(*inputs, q, scales, width=32, **own)
    assert_as_the_oracle((q, scales), oracle.hadamard(source, 32), CASES[case])


@pytest.mark.parametrize("dtype", [E2M1X2, E8M0], ids=str)
def test_the_small_types_are_copied_and_transposed(device, dtype):
    src = torch.arange(256, dtype=torch.uint8).view(16, 16)[1:, ::2]
    same, turned = torch.empty(15, 8, dtype=dtype), torch.empty(8, 15, dtype=dtype)
    rtkernels.copy(src.view(dtype), same)
    rtkernels.transpose_copy(src.view(dtype), turned)
    assert torch.equal(as_bytes(same), src.cpu()) and torch.equal(as_bytes(turned), src.cpu().T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "mxfp6"}, "format is 'mxfp6'.*nvfp4"),
        ({"formula": "round"}, "formula is 'round'.*divide"),
        ({"format": "mxfp8", "formula": "divide"}, "(?=.*formula)(?=.*mxfp8)"),
        ({"scale_rounding": "even"}, "(?=.*scale_rounding)(?=.*format)"),
        ({"inv_scale": FACTOR}, "(?=.*inv_scale)(?=.*\\bscales)"),
        ({"amax_floor": 2.0, "amax_ceiling": 1.0}, "(?=.*amax_floor)(?=.*amax_ceiling)"),
        ({"q_max": 500.0}, "q_max.*448"),
        ({"group": 32}, r"scales.*\[4, 2\]"),
    ],
)
def test_an_error_names_the_options_or_gives_the_shape(options, message):
    scale_type = E8M0 if "format" in options else torch.float32
    scales = torch.empty(4, 2 if "format" in options else 1, dtype=scale_type)
    with pytest.raises(rtkernels.Error, match=message) as raised:
        rtkernels.quantize(torch.ones(4, 64), torch.empty(4, 64, dtype=FP8), scales, **options)
    assert raised.value.kind is rtkernels.ErrorKind.invalid_argument


def test_a_layout_is_refused_for_what_is_no_count():
    with pytest.raises(rtkernels.Error, match=r"shape is \[2.5, 64\]"):
        rtkernels.quantized_layout((2.5, 64))
    with pytest.raises(rtkernels.Error, match="group is None; it must be an int"):
        rtkernels.quantized_layout((2, 64), group=None)

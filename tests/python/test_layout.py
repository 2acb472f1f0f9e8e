"""`quantized_layout`, by example and against the library's function, whose arithmetic it repeats."""

import ctypes
import itertools

import numpy
import pytest
import torch

import rtkernels
from record import LIBRARY
from rtkernels import _native

TYPES = {torch_name: code for code, _, torch_name, _ in _native.dtypes()}
CHOICES = {parameter.name: parameter.choices for parameter in _native.find("quantize").parameters}
SHAPES = [(256,), (1, 32), (5, 192), (130, 48), (2, 3, 1056), (2, 1, 3, 1, 2, 128), (3, 6), (3, 7), (0, 64), (3, 0)]


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("format", ctypes.c_int32),
        ("group", ctypes.c_int64),
        ("scale_layout", ctypes.c_int32),
        ("q_type", ctypes.c_int32),
        ("scale_type", ctypes.c_int32),
    )


class Layout(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 6),
        ("strides", ctypes.c_int64 * 6),
        ("bytes", ctypes.c_int64),
    )


def from_c(function, shape, format, group, scale_layout, dtype, scale_dtype):
    codes = CHOICES["format"].index(format), group, CHOICES["scale_layout"].index(scale_layout)
    options = Options(ctypes.sizeof(Options), *codes, TYPES.get(dtype, 0), TYPES.get(scale_dtype, 0))
    results = [Layout(ctypes.sizeof(Layout)) for _ in range(2)]
    if function(len(shape), (ctypes.c_int64 * 6)(*shape), *map(ctypes.byref, [options, *results])) != 0:
        return None
    return [(r.dtype, tuple(r.shape[: r.rank]), tuple(r.strides[: r.rank]), r.bytes) for r in results]


def from_python(shape, **options):
    try:
        return [(TYPES[dtype], *rest) for dtype, *rest in rtkernels.quantized_layout(shape, **options)]
    except rtkernels.Error:
        return None


@pytest.mark.parametrize("scale_layout", CHOICES["scale_layout"])
@pytest.mark.parametrize("format", CHOICES["format"])
def test_it_gives_and_refuses_what_the_library_does(format, scale_layout):
    function, types = ctypes.CDLL(LIBRARY).rt_quantized_layout, [None, *TYPES]
    cases = [
        *itertools.product(SHAPES, [0, 16, 32, 48, 128, -32, 2**31], [None], [None]),
        *itertools.product([(5, 192)], [0, 32], types, types),
    ]
    for shape, group, dtype, scale_dtype in cases:
        options = dict(format=format, group=group, scale_layout=scale_layout, dtype=dtype, scale_dtype=scale_dtype)
        assert from_python(shape, **options) == from_c(function, shape, **options), (shape, options)


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({}, ("float32", (5, 1), (1, 1), 20)),
        ({"group": 128}, ("float32", (5, 2), (1, 8), 64)),
        ({"format": "mxfp8"}, ("float8_e8m0fnu", (5, 6), (6, 1), 30)),
        ({"format": "mxfp8", "scale_layout": "packed"}, ("int32", (5, 2), (1, 8), 64)),
        ({"format": "nvfp4", "scale_layout": "swizzled"}, ("float8_e4m3fn", (1536,), (1,), 1536)),
    ],
)
def test_the_scales_of_five_rows(options, scales):
    assert rtkernels.quantized_layout((5, 192), **options).scales == scales


def test_it_is_traced_with_dynamic_shapes():
    def scales_for(x, group):
        scales = rtkernels.quantized_layout(x.shape, group=group, dtype=torch.int8).scales
        return x.new_empty(scales.nbytes)

    traced = torch.compile(scales_for, fullgraph=True, dynamic=True, backend="eager")
    assert len(traced(torch.empty(5, 192), 128)) == 64
    with torch.compiler.set_stance("fail_on_recompile"):
        assert len(traced(torch.empty(12, 300), 128)) == 144


@pytest.mark.parametrize("dtype", ["i8", "int8", torch.int8, numpy.int8, numpy.dtype("int8")], ids=repr)
def test_a_type_has_many_spellings(dtype):
    assert rtkernels.quantized_layout([2, 3, 8], dtype=dtype).q == ("int8", (2, 3, 8), (24, 8, 1), 48)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((), {}, r"shape is \[\]"),
        ((-1, 4), {}, r"shape is \[-1, 4\]"),
        ((4, 48), {"format": "mxfp4"}, "48 columns; format=mxfp4 needs a multiple of 32"),
        ((4, 64), {"format": "fp6"}, "format is 'fp6'.*nvfp4"),
        ((4, 64), {"format": "nvfp4", "group": 32}, "group is 32; with format=nvfp4 it must be 16"),
        ((4, 64), {"scale_layout": "tiled"}, "scale_layout is 'tiled'.*packed"),
        ((4, 64), {"format": "nvfp4", "scale_layout": "packed"}, "packed holds exponents, but format=nvfp4 has e4m3"),
        ((4, 64), {"format": "mxfp4", "dtype": torch.int8}, "dtype is i8.*e2m1x2, u8"),
    ],
)
def test_a_bad_request_is_explained(shape, options, message):
    with pytest.raises(rtkernels.Error, match=f"quantized_layout: .*{message}"):
        rtkernels.quantized_layout(shape, **options)

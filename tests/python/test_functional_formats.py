"""The functional forms with formats, padding and scales for each matrix: in eager code, traced, and in a CUDA graph."""

import io

import pytest
import torch

import format_oracle
import oracle
import rtkernels
from format_oracle import as_bytes, assert_same, spread
from rtkernels.torch import functional
from test_formats import CASES as PLAIN_CASES
from test_formats import N, only
from test_torch_compile import quick_compiler  # noqa: F401  It is used by every test here.

CASES = {name: {"scale_layout": "strided"} | options for name, options in PLAIN_CASES.items()}
MXFP4 = {"format": "mxfp4", "scale_layout": "strided"}
SOME_CASES = ["i8", "int4", "fp8 packed", "fp8 static", "mxfp4", "nvfp4 swizzled"]


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (case, shape)
        for case in SOME_CASES
        for shape in [(), (5,), (2, 3, 22), (2, 1, 3, 1, 2, 2)]
        if len(shape) < 2 or "packed" not in case  # A batch of packed scales needs per_matrix or pad_rows.
    ],
    ids=str,
)
def test_any_leading_axes_go_there_and_back(cpu, case, shape):
    options, rows = CASES[case], spread(torch.Size(shape).numel(), N)
    x = rows.view(*shape, N)
    results = functional.quantize(x, **options)
    layouts = rtkernels.quantized_layout(x.shape, **only(options, "format", "group", "scale_layout", "dtype"))
    for result, layout, expected in zip(results, layouts, format_oracle.quantize(rows, **options), strict=True):
        if expected is None:
            assert result is None
            continue
        assert (result.dtype, result.shape) == (getattr(torch, layout.dtype), layout.shape)
        strides = [*layout.strides[:-1], len(rows)] if layout.dtype == "float32" else layout.strides
        assert all(a == b or size == 1 for a, b, size in zip(result.stride(), strides, layout.shape, strict=True))
        assert_same(result, expected.view(layout.shape))

    reading = only(options, "format", "group", "inv_scale")
    out = functional.dequantize(*results, dtype=torch.float32, **reading, **only(options, "scale_layout"))
    strided = format_oracle.quantize(rows, **options | {"scale_layout": "strided"})
    assert_same(out, format_oracle.dequantize(*strided, **reading, **only(options, "dtype")).view(x.shape))


@pytest.mark.parametrize("case", SOME_CASES)
def test_no_rows(cpu, case):
    q, scales = functional.quantize(torch.empty(1, 0, 3, N, dtype=torch.bfloat16), **CASES[case])
    out = functional.dequantize(q, scales, **only(CASES[case], "format", "group", "scale_layout", "inv_scale"))
    assert (out.shape, out.dtype) == ((1, 0, 3, N), torch.bfloat16)


def test_dequantize_takes_axes_that_do_not_merge(cpu):
    q, scales = functional.quantize(spread(24, N).view(2, 3, 4, N), **MXFP4)
    expected = functional.dequantize(q, scales, format="mxfp4", dtype=torch.float32).transpose(1, 2)
    turned = functional.dequantize(q.transpose(1, 2), scales.transpose(1, 2), format="mxfp4", dtype=torch.float32)
    assert_same(turned, expected)


@pytest.fixture
def poisoned_memory(monkeypatch):
    allocate = torch.empty

    def poisoned(*arguments, **options):
        tensor = allocate(*arguments, **options)
        tensor.untyped_storage().fill_(0xA5)
        return tensor

    monkeypatch.setattr(torch, "empty", poisoned)


@pytest.mark.parametrize(("pad_rows", "padded"), [(1, 6), (4, 8), (256, 256)])
@pytest.mark.parametrize("case", SOME_CASES)
def test_padding_is_rows_of_zero_bytes(cpu, poisoned_memory, case, pad_rows, padded):
    options, x = CASES[case], spread(6, N)
    results = functional.quantize(x.view(2, 3, N), pad_rows=pad_rows, **options)
    layouts = rtkernels.quantized_layout((padded, N), **only(options, "format", "group", "scale_layout", "dtype"))
    for result, layout, expected in zip(results, layouts, format_oracle.quantize(x, **options), strict=True):
        if expected is not None:
            assert (result.shape, result.stride()) == (layout.shape, layout.strides)
            assert_same(result[: len(expected)], expected)
            assert not as_bytes(result)[len(expected) :].any()


def test_only_q_and_scales_of_a_norm_are_padded(cpu):
    x, weight, options = spread(6, N).view(2, 3, N), spread(1, N)[0], CASES["mxfp4"]
    q, scales, out, summed = functional.rms_norm_quantize(
        x, weight, residual=x, return_norm=True, pad_rows=4, **options
    )
    assert_same(summed, x + x)
    assert_same(out, oracle.rms_norm(x + x, weight))
    for result, expected in zip((q, scales), functional.quantize(out, pad_rows=4, **options), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("batch", [(), (6,), (2, 3), (0,)], ids=str)
def test_each_matrix_may_have_its_own_scale_and_amax(cpu, batch):
    x, inv_scale = oracle.random(*batch, 8, 16), torch.rand(batch) + 0.5
    q, q_t, amax = functional.transpose_quantize(x, inv_scale=inv_scale, amax_per_matrix=True)
    assert_same(q, oracle.to_fp8(x.float() * inv_scale[..., None, None]))
    assert_same(q_t, q.mT)
    assert_same(amax, x.float().abs().amax((-2, -1)))


def test_scales_for_each_matrix_are_traced(cpu):
    def quantize(x, inv_scale):
        return functional.transpose_quantize(x, inv_scale=inv_scale, amax_per_matrix=True)

    inputs = oracle.random(2, 3, 8, 16), torch.rand(2, 3) + 0.5
    traced = torch.compile(quantize, fullgraph=True, dynamic=True, backend="aot_eager")
    for result, expected in zip(traced(*inputs), quantize(*inputs), strict=True):
        assert_same(result, expected)


X = torch.ones(2, 2, 2, 64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: functional.quantize(X[..., :48], **CASES["mxfp8"]), "^quantize: .*48 columns.*multiple of 32"),
        (lambda: functional.quantize(X, pad_rows=-4), "pad_rows is -4"),
        (lambda: functional.quantize(X, pad_rows=4.0), r"pad_rows is 4\.0"),
        (lambda: functional.quantize(X, group=32.0), r"group is 32\.0"),
        (lambda: functional.quantize(X, scale_layout="swizzled", group=32), "pow2"),
        (lambda: functional.quantize(X, inv_scale=torch.ones(1), scale_dtype=torch.float32), "scale_dtype.*inv_scale"),
        (lambda: functional.quantize(X, inv_scale=torch.ones(1), **MXFP4), "inv_scale"),
        (lambda: functional.quantize(X, inv_scale=0.5), "inv_scale is a float"),
        (lambda: functional.dequantize(X.to(oracle.FP8), torch.ones(4, 2, 1)), r"scales has shape \[4, 2, 1\]"),
        (lambda: functional.dequantize(X.to(oracle.FP8), None), "inv_scale"),
        (lambda: functional.transpose_quantize(X, inv_scale=torch.ones(1, 4)), r"inv_scale has .* or \[2, 2\]"),
        (lambda: functional.rms_norm(X, None), "rms_norm: weight is a NoneType"),
        (lambda: functional.rms_norm_quantize(X, None), "rms_norm_quantize: weight is a NoneType"),
        (lambda: functional.quantize(None), "quantize: x is a NoneType"),
        (lambda: functional.hadamard(X, width=4, post=[1.0]), "hadamard: post is a float"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(rtkernels.Error, match=message):
        call()


@pytest.mark.parametrize("pad_rows", [0, 4])
@pytest.mark.parametrize("case", ["mxfp4", "mxfp4 as bytes", "mxfp8", "nvfp4", "int4"])
def test_backward_through_a_format_is_an_error(cpu, case, pad_rows):
    x, options = spread(2, N).requires_grad_(), CASES[case]
    results = functional.quantize(x, pad_rows=pad_rows, **options)
    out = functional.dequantize(*results, dtype=torch.float32, **only(options, "format", "group", "inv_scale"))
    with pytest.raises(rtkernels.Error, match="dequantize: backward has reached"):
        out.sum().backward()


class Formats(torch.nn.Module):
    """With a `byte_type`, that takes the place of e2m1x2 and e8m0."""

    def __init__(self, byte_type=None):
        super().__init__()
        self.types = {"dtype": byte_type, "scale_dtype": byte_type}

    def forward(self, x, factor):
        swizzled = {"format": "nvfp4", "inv_scale": factor, "scale_layout": "swizzled"}
        fp4 = functional.hadamard_quantize(x, width=32, dtype=self.types["dtype"], **swizzled)
        return (
            *fp4,
            functional.dequantize(*fp4, dtype=torch.float32, **swizzled),
            *functional.quantize(x, **MXFP4, **self.types),
            *functional.quantize(x, **MXFP4, pad_rows=4, **self.types),
            *functional.quantize(x, group=128),
            *functional.quantize(x, group=128, pad_rows=4),
            *functional.act_and_mul_quantize(x, x, width=32, pad_rows=4, **CASES["mxfp8 down, packed"]),
            functional.rms_norm_quantize(x, x[0, 0], width=32, dtype=torch.int8, inv_scale=factor)[0],
        )


def inputs_of(batch, rows, n=N):
    return spread(batch * rows, n).view(batch, rows, n).clone(), torch.tensor([3.7])


def assert_as_eager(results, inputs, byte_type=None):
    for result, expected in zip(results, Formats(byte_type)(*inputs), strict=True):
        assert (result.dtype, result.stride()) == (expected.dtype, expected.stride())
        assert_same(result, expected)


def test_one_compiled_graph_serves_any_count_of_rows(device):
    compiled = torch.compile(Formats(), fullgraph=True, dynamic=True)
    assert_as_eager(compiled(*inputs_of(2, 3)), inputs_of(2, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(4, 2), (5, 3), (13, 10)]:
            assert_as_eager(compiled(*inputs_of(*shape)), inputs_of(*shape))


def test_a_compiled_graph_keeps_the_type_of_e8m0_scales(cpu):
    """They pass through it as bytes, which the library would refuse here, where there is no format."""
    options, x = CASES["fp8 with e8m0 scales"], spread(6, N)

    def there_and_back(x):
        plain, padded = (functional.quantize(x, pad_rows=rows, **options) for rows in (0, 4))
        return *plain, *padded, functional.dequantize(*plain, group=128, dtype=torch.float32)

    for result, expected in zip(torch.compile(there_and_back, fullgraph=True)(x), there_and_back(x), strict=True):
        assert result.dtype == expected.dtype
        assert_same(result, expected)


def test_a_compiled_forward_takes_an_input_that_requires_a_gradient(cpu):
    def quantize(x):
        cases = [CASES[format] | {"pad_rows": rows} for format in ("mxfp4", "nvfp4") for rows in (0, 4)]
        return [result for options in cases for result in functional.quantize(x, **options)]

    x = spread(6, N).view(1, 2, 3, N).clone().requires_grad_()
    for result, expected in zip(torch.compile(quantize, fullgraph=True)(x), quantize(x), strict=True):
        assert result.requires_grad or result.dtype == torch.float4_e2m1fn_x2
        assert_same(result, expected)


def test_an_exported_program_serves_any_count_of_rows(cpu):
    axes = {0: torch.export.Dim("batch", min=2), 1: torch.export.Dim("rows", min=2)}
    torch.export.save(
        torch.export.export(Formats(torch.uint8), inputs_of(2, 3), dynamic_shapes=(axes, None)), saved := io.BytesIO()
    )
    saved.seek(0)
    module = torch.export.load(saved).module()
    for shape in [(4, 2), (13, 10)]:
        assert_as_eager(module(*inputs_of(*shape)), inputs_of(*shape), torch.uint8)


def test_a_cuda_graph_follows_its_input_and_its_static_scale(cuda):
    (x, factor), graph = inputs_of(2, 3), torch.cuda.CUDAGraph()
    Formats()(x, factor)
    with torch.cuda.graph(graph):
        results = Formats()(x, factor)
    for _ in range(2):
        graph.replay()
        assert_as_eager(results, (x, factor))
        x.mul_(0.3), factor.mul_(1.1)


def test_a_misspelt_option_is_named(cpu):
    with pytest.raises(TypeError, match="rtkernels op got an unexpected keyword argument 'fromat'"):
        functional.quantize(torch.ones(2, 64), fromat="int4")

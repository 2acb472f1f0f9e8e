"""rtkernels.torch.functional in eager code: results, layouts, gradients, and its use with CUDA's own tools."""

import pytest
import torch

import oracle
import rtkernels
from oracle import assert_same_bytes, random
from rtkernels import _native
from rtkernels.torch import functional

INPUTS = {
    "matrix": lambda: random(6, 128),
    "one row": lambda: random(1, 128),
    "six axes": lambda: random(2, 1, 3, 1, 2, 128),
    "a slice of heads": lambda: random(3, 6, 128)[:, 2:4],
    "a slice of heads in a batch": lambda: random(2, 3, 6, 128)[:, :, 2:4],
    "three axes that do not merge": lambda: random(2, 3, 4, 128).transpose(1, 2),
    "a slice of columns": lambda: random(6, 256)[:, 128:],
    "every other column": lambda: random(6, 256)[:, ::2],
    "transposed": lambda: random(2, 128, 6).mT,
    "one row repeated": lambda: random(128).expand(6, 128),
    "no rows": lambda: random(0, 128),
    "no batch": lambda: random(2, 0, 3, 128),
}


@pytest.fixture(params=INPUTS)
def x(request, device):
    x = INPUTS[request.param]()
    before, version = x.clone(), x._version
    yield x
    assert torch.equal(x, before) and x._version == version


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.numel() != 0:
        assert_same_bytes(actual, expected)


def assert_quantized(results, rows, like, **options):
    for result, expected in zip(results, oracle.quantize(rows, **options), strict=True):
        assert_same(result, expected.reshape(*like.shape[:-1], expected.shape[-1]))


def test_transposes(x):
    turned = functional.transpose(x)
    assert turned.is_contiguous()
    assert_same(turned, x.mT)
    q, q_t, amax = functional.transpose_quantize(x, dtype=torch.float8_e5m2, inv_scale=torch.tensor(0.5))
    assert_same(q, oracle.to_fp8(x.float() * 0.5, torch.float8_e5m2))
    assert_same(q_t, q.mT)
    assert q.is_contiguous() and q_t.is_contiguous()
    assert amax.tolist() == [max(x.abs().flatten().tolist(), default=0)]


def test_hadamard(x):
    pre, post = [random(256)[::2]], [random(128), random(32, dtype=torch.float32)]
    out = functional.hadamard(x, width=32, pre=pre, post=post, scale=0.3)
    assert out.is_contiguous()
    assert_same(out, oracle.hadamard(x.flatten(0, -2), 32, pre, post, 0.3).bfloat16().view(x.shape))


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float8_e5m2, "group": 32, "amax_floor": 15.0, "pow2": True}])
def test_quantizers(x, options):
    rows, pre = x.flatten(0, -2), [random(128)]
    assert_quantized(functional.quantize(x, **options), rows, x, **options)
    results = functional.hadamard_quantize(x, width=64, pre=pre, scale=0.3, **options)
    assert_quantized(results, oracle.hadamard(rows, 64, pre, scale=0.3), x, **options)


def test_norms(x):
    weight, residual, pre = random(256)[::2], random(128).expand(x.shape), [random(32)]
    norm = {"eps": 0.5, "weight_offset": 1.0, "round_before_weight": True}
    rotation = {"width": 32, "pre": pre, "scale": 0.3}
    quantiser = {"dtype": torch.float8_e5m2, "group": 32, "amax_floor": 15.0, "pow2": True}
    plain = oracle.rms_norm(x, weight)
    assert_same(functional.rms_norm(x, weight), plain)
    assert_quantized(functional.rms_norm_quantize(x, weight), plain.flatten(0, -2), x)
    assert_same(functional.rms_norm_quantize(x, weight, return_norm=True)[2], plain)
    assert_same(functional.rms_norm_quantize(x, weight, residual=residual)[2], x + residual)

    expected = oracle.rms_norm(x + residual, weight, **norm)
    rotated = oracle.hadamard(expected.flatten(0, -2), **rotation)
    out, summed = functional.rms_norm(x, weight, residual=residual, **norm, **rotation)
    assert_same(out, rotated.bfloat16().view(x.shape))
    assert_same(summed, x + residual)
    options = norm | rotation | quantiser
    q, scales, out, summed = functional.rms_norm_quantize(x, weight, residual=residual, return_norm=True, **options)
    assert_quantized((q, scales), rotated, x, **quantiser)
    assert_same(out, expected)
    assert_same(summed, x + residual)
    assert residual._version == 0


def test_activations(x):
    up, activated = random(*x.shape), torch.empty(x.shape, dtype=x.dtype).flatten(0, -2)
    source = {"activation": "swiglu_oai", "clamp": 7.0}
    rotation = {"width": 32, "pre": [random(32)], "scale": 0.3}
    quantiser = {"dtype": torch.float8_e5m2, "group": 32, "amax_floor": 15.0, "pow2": True}
    rtkernels.act_and_mul(x.flatten(0, -2), up.flatten(0, -2), activated, **source)
    rotated = oracle.hadamard(activated, **rotation)
    assert_same(functional.act_and_mul(x, up, **source, **rotation), rotated.bfloat16().view(x.shape))
    assert_quantized(functional.act_and_mul_quantize(x, up, **source, **rotation, **quantiser), rotated, x, **quantiser)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[0, :, 2:4],
        lambda t: t[0].transpose(0, 1),
        lambda t: t[:, :, 2:4],
        lambda t: t[:, 1:],
        lambda t: t[:, None, 1:, None],
    ],
)
def test_leading_axes_that_merge_into_two_are_not_copied(device, monkeypatch, view):
    x, weight, addresses, call = view(random(2, 3, 6, 64)), random(64), [], _native.call

    def note_the_input(op, values, launch):
        addresses.append(values[0].data_ptr())
        call(op, values, launch)

    monkeypatch.setattr(_native, "call", note_the_input)
    functional.hadamard(x, width=64)
    functional.quantize(x, group=32)
    functional.rms_norm(x, weight, residual=random(*x.shape))
    functional.act_and_mul(x[..., 0::2], x[..., 1::2])
    assert addresses == [x.data_ptr()] * 4


def test_the_last_group_may_be_short(device):
    x = random(2, 3, 192)
    assert_quantized(functional.quantize(x, group=128), x.flatten(0, 1), x, group=128)


def test_a_vector_is_one_row_and_a_row_may_be_short(device):
    x = random(128)
    assert_same(functional.hadamard(x, width=128), oracle.hadamard(x[None], 128)[0].bfloat16())
    assert_quantized(functional.quantize(x, group=32), x[None], x, group=32)
    column = random(1, 6).T
    assert_quantized(functional.quantize(column), column, column)
    q, scales = functional.quantize(random(3, 0))
    assert (q.shape, scales.shape) == ((3, 0), (3, 1))
    assert functional.hadamard(random(3, 0), width=4).shape == (3, 0)


@pytest.mark.parametrize("shape", [(8, 512), (6, 512), (2, 3, 512)])
def test_scales_have_the_strides_that_scaled_mm_asks_for(device, shape):
    x = random(*shape)
    rows = x.numel() // 512
    assert functional.quantize(x)[1].view(rows, 1).stride() == (1, 1)
    assert functional.quantize(x, group=128)[1].view(rows, 4).stride() == (1, rows)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: functional.transpose(torch.ones(4)), r"transpose: x has shape \[4\]"),
        (lambda: functional.hadamard(torch.ones(()), width=1), "hadamard: x has no axes"),
        (lambda: functional.hadamard(torch.ones(2, 4), width=8), "width"),
        (lambda: functional.quantize(torch.ones(2, 64), group=-32), "group"),
        (lambda: functional.quantize(torch.ones(2, 64), dtype=torch.float64), "f64"),
        (lambda: functional.rms_norm(torch.ones(2, 4), torch.ones(3)), r"weight has shape \[3\]"),
        (lambda: functional.act_and_mul(torch.ones(1, 2, 3, 4), torch.ones(1, 3, 2, 4)), r"up has shape \[1, 3, 2"),
        (lambda: functional.act_and_mul(torch.ones(4), torch.ones(4), activation="relu"), "relu.*gelu_tanh"),
        (lambda: functional.rms_norm(random(2, 64), random(64), residual=torch.ones(())), r"residual has shape \[\]"),
        (lambda: functional.rms_norm(random(2, 64), random(64).to("meta")), "weight is on meta, but x is on"),
        (lambda: functional.act_and_mul(random(2, 64), random(2, 64).to("meta")), "up is on meta, but gate is on"),
        (lambda: functional.hadamard(random(2, 64), width=64, pre=[random(64).to("meta")]), "pre is on meta"),
    ],
)
def test_a_bad_argument_is_named(device, call, message):
    with pytest.raises(rtkernels.Error, match=message):
        call()


def test_the_gradients_of_transpose(device):
    x = torch.randn(2, 1, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(functional.transpose, x)
    assert torch.autograd.gradgradcheck(functional.transpose, x)


@pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
@pytest.mark.parametrize(("pre", "post"), [((), ()), ((8,), ()), ((), (4,)), ((8, 4), (4, 8))])
def test_the_gradients_of_hadamard(device, pre, post):
    """`pre` and `post` are the lengths of the vectors: that of a row, or the width."""

    def rotate(x, *vectors):
        return functional.hadamard(x, width=4, pre=vectors[: len(pre)], post=vectors[len(pre) :], scale=0.3)

    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 2, 8), *pre, *post]]
    # The op has no f64. It is linear in each element, so a large step is exact, and keeps f32's rounding small.
    limits = {"eps": 0.5, "atol": 1e-4, "rtol": 1e-4}
    assert torch.autograd.gradcheck(rotate, inputs, **limits)
    assert torch.autograd.gradgradcheck(rotate, inputs, **limits)


def test_backward_applies_the_transposed_matrix_at_every_width_that_is_accepted(device):
    accepted = []
    for width in range(1, 21):
        identity = torch.eye(width, requires_grad=True)
        try:
            matrix = functional.hadamard(identity, width=width)
        except rtkernels.Error:
            continue
        accepted.append(width)
        assert torch.equal(torch.autograd.grad(matrix, identity, torch.eye(width))[0], matrix.T)
    assert {1, 2, 4, 8, 16} <= set(accepted)


def test_a_vector_alone_gets_its_gradient_in_its_own_type(device):
    x, post = random(64, 8), torch.ones(8, requires_grad=True)
    functional.hadamard(x, width=8, post=[post]).sum().backward()
    torch.testing.assert_close(post.grad.cpu(), oracle.hadamard(x, 8).sum(0), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: functional.quantize(t),
        lambda t: functional.hadamard_quantize(t.detach(), width=4, pre=[t[0]]),
        lambda t: functional.transpose_quantize(t),
        lambda t: functional.transpose_quantize(t.detach(), inv_scale=t[0, :1]),
        lambda t: [functional.rms_norm(t.detach(), t[0])],
        lambda t: functional.rms_norm(t.detach(), torch.ones(4), residual=t),
        lambda t: functional.rms_norm_quantize(t, torch.ones(4), residual=t.detach(), return_norm=True),
        lambda t: [functional.act_and_mul(t.detach(), t)],
        lambda t: functional.act_and_mul_quantize(t, t.detach()),
    ],
)
def test_backward_through_an_op_without_a_gradient_is_an_error(device, call):
    t = torch.ones(2, 4, requires_grad=True)
    for result in call(t):
        with pytest.raises(
            rtkernels.Error, match=r"(quantize|rms_norm|act_and_mul): backward has reached .* no gradient"
        ):
            (result.float().sum() + t.sum()).backward()
    with torch.no_grad():
        assert not any(result.requires_grad for result in call(t))


def every_function(x, pre):
    return (
        functional.transpose(x),
        functional.hadamard(x, width=128, pre=[pre]),
        *functional.quantize(x, group=128),
        *functional.hadamard_quantize(x, width=128),
        *functional.transpose_quantize(x),
        *functional.rms_norm(x, pre, residual=x),
        *functional.rms_norm_quantize(x, pre, width=128, group=128, return_norm=True),
        functional.act_and_mul(*x.chunk(2, -1)),
        *functional.act_and_mul_quantize(x[..., 0::2], x[..., 1::2], activation="swiglu_oai", clamp=7.0),
    )


def without_the_dispatcher(x, pre):
    with torch._C.DisableTorchFunction():  # The tests' default device is a mode, which would have the calls dispatched.
        return every_function(x, pre)


@pytest.mark.parametrize("way", ["direct", "dispatched", "compiled"])
def test_a_cuda_graph_follows_its_input(cuda, way):
    """The first input is the largest, so that an amax which a replay did not clear would show."""
    x, pre, graph = random(2, 8, 256) * 4, random(256), torch.cuda.CUDAGraph()
    compiled = torch.compile(every_function, fullgraph=True)
    function = {"direct": without_the_dispatcher, "dispatched": every_function, "compiled": compiled}[way]
    function(x, pre)
    with torch.cuda.graph(graph):
        results = function(x, pre)
    for _ in range(2):
        graph.replay()
        for result, expected in zip(results, every_function(x, pre), strict=True):
            assert_same_bytes(result, expected)
        x.copy_(random(2, 8, 256))


def dequantized(q, scales):
    return q.float() * scales.repeat_interleave(q.shape[1] // scales.shape[1], 1)


@pytest.mark.parametrize(("rows", "group"), [(1, 0), (30, 0), (4, 128), (36, 128), (256, 128)])
def test_scaled_mm_takes_the_results_as_they_are(cuda, rows, group):
    if torch.version.cuda is None or torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("only on Hopper does torch._scaled_mm take scales of both kinds")
    if group and (torch.__version__ < "2.9" or tuple(map(int, torch.version.cuda.split("."))) < (12, 9)):
        pytest.skip("scales of groups need PyTorch 2.9, built for CUDA 12.9")
    # Every group has a magnitude of its own, so that a scale in the wrong place would show.
    x, weight = (random(m, 512) * torch.rand(m, 4).repeat_interleave(128, 1) for m in (rows, 256))
    a, b = functional.quantize(x, group=group), functional.quantize(weight, group=group)
    product = torch._scaled_mm(a[0], b[0].T, a[1], b[1].T, out_dtype=torch.bfloat16)
    exact = dequantized(*a) @ dequantized(*b).T
    assert (product - exact).norm() < 0.01 * exact.norm()  # Rounding to bf16 alone gives 0.002.

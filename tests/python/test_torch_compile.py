"""The operators and the functional forms under Inductor, torch.export and AOTInductor.

Compiling is slow, so there are few graphs and each has many calls. Each is compared with the same code run eagerly.
"""

import io

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import oracle
import rtkernels
import rtkernels.torch as rt
from compiling import assert_all_same, quick_compiler  # noqa: F401
from oracle import FP8, assert_same_bytes, random
from rtkernels.torch import functional

MATRIX = rtkernels.HadamardMatrix([[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]])


def test_writes_to_views_land_in_those_views(device):
    alone = rtkernels.Communicator(rank=0, world=1, capacity=4096, device=device)

    def step(x, merged, total, offset, raw, post):
        summed = torch.empty_like(x)
        rt.all_reduce(alone, x, summed)
        rt.hadamard(summed, merged[:, 64:], width=32, post=(post,))
        rt.transpose_add(merged, total, config=rtkernels.Config(block_m=64, block_n=128), max_sms=1)
        rt.quantize(x, raw.view(FP8), offset[:, 1:2])
        rt.rms_norm(x, post, summed, residual=merged[:, :64])
        rt.act_and_mul(x, summed, x)

    def run(function):
        torch.manual_seed(0)
        x, merged, total, whole, post = map(torch.randn, [(6, 64), (6, 128), (128, 6), (3, 6, 2), (64,)])
        raw = torch.zeros(6, 64, dtype=torch.uint8)
        function(x, merged, total, whole[1], raw, post)
        return x, merged, total, whole, raw

    assert_all_same(run(torch.compile(step, fullgraph=True)), run(step))


def test_writes_to_views_at_dynamic_offsets_land_in_those_views(device):
    def step(x, weight, residual, stack):
        rt.rms_norm(x, weight, stack[0], residual=residual)
        rt.copy(x, stack[1])
        rt.reduce_into(x, stack[2], "max")

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for shape in [(4, 8), (5, 6)]:
        with torch.inference_mode():
            x, stack = torch.randn(shape), torch.randn(3, *shape)
            weight, residual = torch.randn(shape[1]), torch.randn(shape)
            summed = x + residual
            expected = torch.stack([oracle.rms_norm(summed, weight).to(device), x, stack[2].maximum(x)])
            compiled(x, weight, residual, stack)
        assert_same_bytes(stack, expected)
        assert_same_bytes(residual, summed)


def test_a_write_to_the_real_view_of_a_complex_tensor(device):
    """It is AOTAutograd that notes where a view lies, and Inductor has no kernels for complex numbers."""
    x, z = torch.randn(4), torch.zeros(4, dtype=torch.complex64)
    torch.compile(lambda: rt.copy(x, z.imag), fullgraph=True, backend="aot_eager")()
    assert torch.equal(z, x * 1j)


class Functions(torch.nn.Module):
    def forward(self, x, pre):
        return (
            functional.transpose(x),
            functional.hadamard(x, width=32),
            functional.hadamard(x, width=32, matrix=MATRIX.T),
            functional.hadamard(x, width=32, pre=[pre], post=[pre, pre], scale=0.5),
            *functional.quantize(x, group=32),
            *functional.hadamard_quantize(x, width=32, pow2=True, matrix=MATRIX),
            functional.rms_norm(x[:, 1:], pre, weight_offset=1.0),
            *functional.rms_norm(x, pre, residual=x, round_before_weight=True),
            *functional.rms_norm_quantize(x, pre, residual=x, return_norm=True, width=32, pre=[pre[:32]], group=64),
            functional.act_and_mul(*x.chunk(2, -1), activation="gelu_tanh"),
            *functional.act_and_mul_quantize(x[..., 0::2], x[..., 1::2], activation="swiglu_oai", clamp=7.0),
        )


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_functional_forms_compile_once_and_to_no_copy(device, dynamic):
    compiled, inputs = torch.compile(Functions(), fullgraph=True, dynamic=dynamic), (random(2, 3, 128), random(128))
    results, (code,) = run_and_get_code(compiled, *inputs)
    assert_all_same(results, Functions()(*inputs))
    assert "torch.ops.rtkernels.quantize" in code and "_fused_" not in code
    assert [tensor._version for tensor in inputs] == [0, 0]
    inputs = (random(5, 7, 160), random(160)) if dynamic else (random(2, 3, 128), random(128))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_all_same(compiled(*inputs), Functions()(*inputs))


class Differentiable(torch.nn.Module):
    def forward(self, x, pre, post):
        return functional.transpose(functional.hadamard(x, width=4, pre=[pre], post=[post]))


@pytest.mark.parametrize("way", ["compile", "export"])
def test_a_traced_program_has_the_eager_gradients(device, way):
    inputs = [torch.randn(shape) for shape in [(2, 3, 8), (8,), (4,)]]
    if way == "compile":
        traced = torch.compile(Differentiable(), fullgraph=True, dynamic=True)
    else:
        traced = torch.export.export(Differentiable(), tuple(inputs)).module()
    inputs, gradient = [tensor.requires_grad_() for tensor in inputs], torch.randn(2, 8, 3)
    actual, expected = (torch.autograd.grad(f(*inputs), inputs, gradient) for f in (traced, Differentiable()))
    torch.testing.assert_close(actual, expected)


def overwrite_a_result(y):
    y = y * 1
    rt.hadamard(y, y, width=4)
    return y


def overwrite_an_input(y):
    rt.hadamard(y, y, width=4)
    return y


def quantize_a_norm(y):
    return functional.rms_norm_quantize(y, y[0], residual=y)[1]


@pytest.mark.parametrize("function", [overwrite_a_result, overwrite_an_input, quantize_a_norm])
def test_a_compiled_forward_runs_where_backward_is_an_error(device, function):
    """It is AOTAutograd that traces backward, whichever backend then compiles it."""
    w = torch.ones(2, 4, requires_grad=True)
    result = torch.compile(function, fullgraph=True, backend="aot_eager")(w * 1)
    assert torch.equal(result, function(w * 1))
    with pytest.raises(rtkernels.Error, match="has no gradient"):
        result.sum().backward()


class Exported(Functions):
    def forward(self, x, pre):
        out = x.new_zeros(2, *x.shape[1:])
        rt.hadamard(x[0], out[1], width=4)
        rt.rms_norm(x[1], pre, out[0], residual=(residual := x[0].clone()))
        return out, residual, *super().forward(x, pre), *functional.transpose_quantize(x)


def test_an_exported_program_is_saved_loaded_and_compiled_ahead_of_time(device, tmp_path):
    rows = {0: torch.export.Dim("batch", min=2), 1: torch.export.Dim("rows", min=3)}
    program = torch.export.export(Exported(), (random(2, 4, 64), random(64)), dynamic_shapes=(rows, None))
    torch.export.save(program, saved := io.BytesIO())
    saved.seek(0)
    inputs = (random(5, 7, 64), random(64))
    with torch.device("cpu"):  # PyTorch's own loading and compiling expect the usual default device.
        program = torch.export.load(saved)
        assert_all_same(program.module()(*inputs), Exported()(*inputs))
        package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "program.pt2"))
        compiled = torch._inductor.aoti_load_package(package)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert_all_same(compiled(*inputs), Exported()(*inputs))

"""Rotations at widths of K times a power of two, with the default matrices and with others.

Each width and each matrix is a kernel to compile, so tests of what does not depend on the device run on the CPU alone.
"""

import io
import json

import numpy
import pytest
import torch

import rtkernels
import rtkernels.torch as rt
from matrices import SMALL, python, rotate, shuffled, shuffled_signs, sylvester
from oracle import FP8, assert_same_bytes
from rtkernels import HadamardMatrix
from rtkernels.torch import functional

ORDERS = {12: 12, 576: 36, 2880: 180, 3584: 28, 5120: 20, 14336: 28, 18944: 148, 28672: 28}


def exact(x, width, signs):
    """Multiplies each run by the Kronecker product of `signs` and Sylvester's matrix, a factor at a time, in f64."""
    left, right = (torch.tensor(m, dtype=torch.float64, device="cpu") for m in (signs, sylvester(width // len(signs))))
    runs = x.cpu().double().unflatten(-1, (-1, len(left), len(right)))
    return (left @ runs @ right.T).flatten(-3) / width**0.5


def assert_close(actual, expected):
    """The values are about 1, and have been rounded to f32 at each of a few dozen adds."""
    torch.testing.assert_close(actual.cpu().double(), expected.cpu().double(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("width", "order"), ORDERS.items())
def test_a_rotation_is_the_kronecker_product_and_the_transpose_undoes_it(device, width, order):
    x, matrix = torch.randn(3, 2 * width), HadamardMatrix.for_width(width)
    signs, y = numpy.array(matrix.signs), rotate(x, width)
    assert matrix.order == order and (signs @ signs.T == order * numpy.eye(order)).all()
    assert_close(y, exact(x, width, signs))
    if width < 1000:
        whole = numpy.kron(signs, sylvester(width // order)) / width**0.5
        assert_close(y.view(-1, width), torch.from_numpy(x.view(-1, width).cpu().numpy() @ whole.T))
    assert_same_bytes(rotate(x, width, matrix), y)
    assert_close(rotate(y, width, matrix.T), x)


def test_a_matrix_with_shuffled_and_negated_rows(device):
    x, signs = torch.randn(3, 3584), shuffled_signs(3584, 0)
    y = rotate(x, 3584, HadamardMatrix(signs))
    assert_close(y, exact(x, 3584, signs))
    assert not torch.allclose(y, rotate(x, 3584), atol=0.1)
    assert_close(rotate(y, 3584, HadamardMatrix(signs).T), x)


@pytest.mark.parametrize("signs", [[[-1]], [[1, 1], [-1, 1]], SMALL], ids=len)
def test_a_matrix_may_stand_in_for_butterflies(cpu, signs):
    x = torch.randn(3, 64)
    assert_close(rotate(x, 32, HadamardMatrix(signs)), exact(x, 32, signs))


def test_two_matrices_of_one_size_never_share_a_kernel(device):
    x, first = torch.randn(3, 48), shuffled_signs(48, 1)
    second = first * numpy.array([1] * 11 + [-1])[:, None]  # Only the last row differs.
    for signs, compiles in [(first, 1), (second, 1), (first, 0), (second, 0)]:
        before = rtkernels.stats().compiles
        assert_close(rotate(x, 48, HadamardMatrix(signs)), exact(x, 48, signs))
        assert rtkernels.stats().compiles - before == compiles


@pytest.mark.parametrize("form", ["plain", "operator", "dispatched", "functional"])
@pytest.mark.parametrize("source", ["hadamard", "rms_norm", "act_and_mul"])
def test_every_form_of_every_op_rotates_with_the_matrix(cpu, source, form):
    x, signs = torch.randn(3, 96), shuffled_signs(48, 0)
    inputs = {"hadamard": [x], "rms_norm": [x, torch.randn(96)], "act_and_mul": [x, torch.randn(3, 96)]}[source]
    options = {"width": 48, "matrix": HadamardMatrix(signs)}
    if form == "functional":
        out = getattr(functional, source)(*inputs, **options)
        q, scales = getattr(functional, f"{source}_quantize")(*inputs, **options)
    else:
        module = rtkernels if form == "plain" else rt
        out, q, scales = torch.empty(3, 96), torch.empty(3, 96, dtype=FP8), torch.empty(3, 1)
        with torch.device(cpu) if form == "dispatched" else torch.no_grad():  # A default device is a mode.
            getattr(module, source)(*inputs, out, **options)
            getattr(module, f"{source}_quantize")(*inputs, q, scales, **options)
    assert_close(out, exact(getattr(functional, source)(*inputs, width=1), 48, signs))
    for actual, expected in zip((q, scales), functional.quantize(out), strict=True):
        assert_same_bytes(actual, expected)


@pytest.mark.parametrize(("width", "own"), [(12, False), (3584, False), (3584, True), (5120, False)])
def test_the_gradient_uses_the_transpose(device, width, own):
    matrix = shuffled(width) if own else None
    signs = (matrix or HadamardMatrix.for_width(width)).signs
    x, gradient = torch.randn(3, width, requires_grad=True), torch.randn(3, width)
    (actual,) = torch.autograd.grad(functional.hadamard(x, width=width, matrix=matrix), x, gradient)
    assert_close(actual, torch.autograd.grad(exact(x, width, signs), x, gradient.cpu().double())[0])


@pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
@pytest.mark.parametrize("own", [False, True])
def test_the_gradients_of_the_vectors_and_the_second_gradients(cpu, own):
    matrix = shuffled(12) if own else HadamardMatrix.for_width(12)
    assert matrix != matrix.T

    def function(x, pre, post):
        return functional.hadamard(x, width=12, pre=[pre], post=[post], matrix=matrix if own else None)

    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 24), 24, 12]]
    # The op has no f64. It is linear in each element, so a large step is exact, and keeps f32's rounding small.
    limits = {"eps": 0.5, "atol": 1e-4, "rtol": 1e-4}
    assert torch.autograd.gradcheck(function, inputs, **limits)
    assert torch.autograd.gradgradcheck(function, inputs, **limits)


def compiled(function, **options):
    """test_torch_compile.py has a matrix under Inductor, which is slow to start."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_function_follows_its_matrix_and_can_derive_others(cpu, dynamic):
    def function(x, matrix):
        others = [matrix.T, matrix.T.T, HadamardMatrix.for_width(x.shape[-1]).T, HadamardMatrix.parse(matrix.name)]
        return [functional.hadamard(x, width=4 * matrix.order, matrix=each) for each in (matrix, *others)]

    x, traced = torch.randn(3, 48), compiled(function, dynamic=dynamic)
    for matrix in (shuffled(48), HadamardMatrix.for_width(48)):
        for actual, expected in zip(traced(x, matrix), function(x, matrix), strict=True):
            assert_same_bytes(actual, expected)
    with torch.compiler.set_stance("fail_on_recompile"):
        traced(x, shuffled(48))


def test_a_compiled_function_that_uses_only_the_transpose_still_follows_its_matrix(cpu):
    x, traced = torch.randn(3, 48), compiled(lambda x, matrix: functional.hadamard(x, width=48, matrix=matrix.T))
    for matrix in (shuffled(48), HadamardMatrix.for_width(48)):
        assert_same_bytes(traced(x, matrix), rotate(x, 48, matrix.T))


def test_one_compiled_backward_serves_the_default_matrix_of_every_width(cpu):
    traced = compiled(lambda x: functional.hadamard(x, width=x.shape[-1]), dynamic=True)
    for width in (48, 12, 32):
        x, gradient = torch.randn(3, width, requires_grad=True), torch.randn(3, width)
        with torch.compiler.set_stance("default" if width == 48 else "fail_on_recompile"):
            (actual,) = torch.autograd.grad(traced(x), x, gradient)
        assert_close(actual, exact(gradient, width, HadamardMatrix.for_width(width).T.signs))


class Layer(torch.nn.Module):
    def __init__(self, matrix):
        super().__init__()
        self.matrix = matrix

    def forward(self, x):
        return functional.hadamard(x, width=48, matrix=self.matrix)


@pytest.mark.parametrize("way", ["compile", "export", "strict export"])
def test_a_traced_layer_keeps_its_matrix_and_its_gradient(cpu, way):
    signs = shuffled_signs(48, 0)
    layer = Layer(HadamardMatrix(signs))
    if way == "compile":
        traced = compiled(layer, dynamic=True)
    else:
        rows = [{0: torch.export.Dim("rows")}]
        program = torch.export.export(layer, (torch.randn(3, 48),), dynamic_shapes=rows, strict=way != "export")
        torch.export.save(program, saved := io.BytesIO())
        saved.seek(0)
        traced = torch.export.load(saved).module()
    x, gradient = torch.randn(5, 48, requires_grad=True), torch.randn(5, 48)
    y = traced(x)
    assert_close(y, exact(x, 48, signs))
    assert_close(torch.autograd.grad(y, x, gradient)[0], exact(gradient, 48, signs.T))


def problem(matrix, sizes="n=48"):
    return f"hadamard dtype=f32 {sizes} width=48 matrix={matrix.name}"


def test_a_frozen_process_runs_the_matrix_that_it_warmed_up_and_no_other(device):
    x, warmed, other = torch.randn(3, 48), shuffled(48, 2), shuffled(48, 3)
    assert rtkernels.warm_up([problem(warmed)], device).compiled > 0
    rtkernels.freeze()
    try:
        y = rotate(x, 48, warmed)
        with pytest.raises(rtkernels.Error, match=f"matrix={other.name}") as raised:
            rotate(x, 48, other)
    finally:
        rtkernels.unfreeze()
    assert raised.value.kind is rtkernels.ErrorKind.frozen
    assert_close(y, exact(x, 48, warmed.signs))


def test_a_tuning_record_is_for_its_own_matrix(cpu):
    tuned, other = (problem(shuffled(48, seed), "m=64 n=48") for seed in (4, 5))
    result = rtkernels.autotune(tuned, cpu, seconds=0.01)
    explained = rtkernels.report.explain(tuned, cpu)
    assert (explained["origin"], explained["config"]) == ("exact", result.config)
    assert rtkernels.report.explain(other, cpu)["origin"] != "exact"
    assert rtkernels.report.run(tuned, cpu)["ok"]


def test_the_longest_name_goes_through_a_manifest(tmp_path):
    largest = HadamardMatrix(sylvester(256)[::-1])
    rtkernels.write_manifest(tmp_path / "kernels.txt", [f"hadamard dtype=f32 n=512 width=512 matrix={largest.name}"])
    (line,) = rtkernels.read_manifest(tmp_path / "kernels.txt")
    assert HadamardMatrix.parse(line.split("matrix=")[1].split()[0]).signs == sylvester(256)[::-1].tolist()


# It meets another matrix first, so the library's own numbers for them differ from those in the process that compiled.
SERVER = """
import json, sys, numpy, rtkernels
rtkernels.HadamardMatrix.for_width(20)
bundle, signs, x = json.load(sys.stdin)
rtkernels.configure(bundle=bundle)
rtkernels.warm_up(rtkernels.read_manifest(bundle + "/manifest.txt"), "cpu")
rtkernels.freeze()
x = numpy.array(x, numpy.float32)
rtkernels.hadamard(x, x, width=48, matrix=rtkernels.HadamardMatrix(signs))
print(json.dumps([rtkernels.stats().compiles, x.tolist()]))
"""


@pytest.mark.parametrize("way", ["function", "command"])
def test_a_trial_runs_manifest_makes_a_bundle_that_serves_another_process(cpu, tmp_path, way):
    x, matrix, manifest, bundle = torch.randn(3, 48), shuffled(48, 6), tmp_path / "kernels.txt", tmp_path / "bundle"
    y = rotate(x, 48, matrix)
    rtkernels.write_manifest(manifest, [line for line in rtkernels.used_problems() if matrix.name in line])
    if way == "function":
        assert rtkernels.precompile(rtkernels.read_manifest(manifest), [cpu], bundle).problems == 1
    else:
        python("-m", "rtkernels", "precompile", manifest, "--target", cpu, "--out", bundle, cache=tmp_path / "first")
    given = json.dumps([str(bundle), matrix.signs, x.tolist()])
    assert json.loads(python("-c", SERVER, cache=tmp_path / "second", given=given)) == [0, y.tolist()]

"""Rotations at widths of K times a power of two, and `HadamardMatrix`.

Each width and each matrix is a kernel to compile, so tests of what does not depend on the device run on the CPU alone.
"""

import copy
import io
import json
import os
import pickle
import subprocess
import sys

import numpy
import pytest
import torch

import rtkernels
import rtkernels.torch as rt
from oracle import FP8, assert_same_bytes
from rtkernels import HadamardMatrix
from rtkernels.torch import functional

ORDERS = {12: 12, 576: 36, 2880: 180, 3584: 28, 5120: 20, 14336: 28, 18944: 148, 28672: 28}
SMALL = [[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]]


def shuffled_signs(width, seed):
    """The default's rows, in another order and with some negated. Tests that count compiles have their own seeds."""
    generator, signs = numpy.random.default_rng(seed), numpy.array(HadamardMatrix.for_width(width).signs)
    return generator.permutation(signs) * generator.choice([-1, 1], (len(signs), 1))


def shuffled(width, seed=0):
    return HadamardMatrix(shuffled_signs(width, seed))


def sylvester(size):
    return numpy.ones((1, 1)) if size == 1 else numpy.kron([[1, 1], [1, -1]], sylvester(size // 2))


def exact(x, width, signs):
    """Multiplies each run by the Kronecker product of `signs` and Sylvester's matrix, a factor at a time, in f64."""
    left, right = (torch.tensor(m, dtype=torch.float64, device="cpu") for m in (signs, sylvester(width // len(signs))))
    runs = x.cpu().double().unflatten(-1, (-1, len(left), len(right)))
    return (left @ runs @ right.T).flatten(-3) / width**0.5


def assert_close(actual, expected):
    """The values are about 1, and have been rounded to f32 at each of a few dozen adds."""
    torch.testing.assert_close(actual.cpu().double(), expected.cpu().double(), atol=1e-5, rtol=1e-5)


def rotate(x, width, matrix=None):
    out = torch.empty_like(x)
    rtkernels.hadamard(x, out, width=width, matrix=matrix)
    return out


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


def python(*arguments, cache, given=None):
    options = {"env": os.environ | {"RTK_CACHE_DIR": str(cache)}, "input": given, "stdout": subprocess.PIPE}
    return subprocess.run([sys.executable, *arguments], text=True, check=True, **options).stdout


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


def every_other(tensor):
    return tensor.repeat_interleave(2, 0).repeat_interleave(2, 1)[::2, ::2]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


SPELLINGS = {
    "lists": lambda: SMALL,
    "tuples of floats": lambda: tuple(tuple(map(float, row)) for row in SMALL),
    "a list of arrays": lambda: list(numpy.array(SMALL)),
    "a list of tensors": lambda: list(torch.tensor(SMALL)),
    **{f"NumPy {code}": lambda code=code: numpy.array(SMALL, code) for code in ("i1", "i8", "f2", "g", ">i4")},
    "NumPy by columns": lambda: numpy.asfortranarray(SMALL),
    "NumPy backwards": lambda: numpy.array(SMALL[::-1])[::-1],
    **{
        str(dtype): lambda dtype=dtype: torch.tensor(SMALL).to(dtype)
        for dtype in (torch.int8, torch.int16, torch.int64, FP8, torch.bfloat16, torch.float64)
    },
    "PyTorch by columns": lambda: torch.tensor(SMALL).T.contiguous().T,
    "PyTorch with gaps": lambda: every_other(torch.tensor(SMALL)),
    "a parameter": lambda: torch.nn.Parameter(torch.tensor(SMALL).float()),
    "DLPack": lambda: OnlyDLPack(numpy.array(SMALL, numpy.int32)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_signs_may_be_lists_or_any_host_tensor(spelling):
    assert HadamardMatrix(SPELLINGS[spelling]()).signs == SMALL


def test_a_matrix_is_a_value():
    source = torch.tensor(SMALL)
    matrix = HadamardMatrix(source)
    source[0] *= -1
    matrix.signs[0][0] = 7
    assert (matrix.signs, matrix.order, matrix.name) == (SMALL, 4, "4:0563")
    assert matrix.T.signs == numpy.array(SMALL).T.tolist()
    assert matrix != matrix.T and matrix != HadamardMatrix(source) and matrix != matrix.name
    same = [matrix.T.T, HadamardMatrix.parse(" 4:0563 "), copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix))]
    assert {matrix, *same} == {matrix}
    assert HadamardMatrix.for_width(numpy.int64(4096)).signs == [[1]]
    assert HadamardMatrix.for_width(3072) == HadamardMatrix.for_width(12)
    large = shuffled(2880)
    assert len(repr(large)) < 60 and "order 180" in repr(large) and repr(large) != repr(large.T)


def test_a_pickled_matrix_works_in_a_process_that_has_never_seen_it(tmp_path):
    (tmp_path / "matrix").write_bytes(pickle.dumps(shuffled(12)))
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).signs)"
    assert json.loads(python("-c", program, tmp_path / "matrix", cache=tmp_path)) == shuffled_signs(12, 0).tolist()


def with_entry(value):
    return [*SMALL[:2], [1, value, -1, 1], SMALL[3]]


BAD_SIGNS = [
    ("not square: row 1 has 1 entries, but row 0 has 2", [[1, 1], [1]]),
    (r"not square: it has shape \[2, 4\]", SMALL[:2]),
    (r"not square: it has shape \[2, 4\]", torch.tensor(SMALL[:2])),
    (r"not square: it has shape \[4\]", numpy.ones(4)),
    ("row 0 is a int; it must be a list", [1, -1]),
    ("has 0 rows", []),
    ("has 512 rows; it should have from 1 to 256", sylvester(512)),
    ("has 512 rows; it should have from 1 to 256", torch.tensor(sylvester(512))),
    ("has 0 in row 2, column 1", with_entry(0)),
    ("has 257 in row 2, column 1", torch.tensor(with_entry(257))),
    ("has 0.5 in row 0, column 0", numpy.array(SMALL) / 2),
    ("has nan in row 2, column 1", with_entry(float("nan"))),
    ("has '-1' in row 2, column 1", with_entry("-1")),
    (r"has \[-1\] in row 2, column 1", with_entry([-1])),
    ("has 10{39} in row 2, column 1", with_entry(10**400)),
    (r"has \(1\+0j\) in row 0, column 0", numpy.array(SMALL, complex)),
    ("not orthogonal: the product of rows 1 and 3 is -4", [*SMALL[:3], [-1, 1, -1, 1]]),
    ("signs is a str", "4:0563"),
    ("signs cannot be shared", torch.ones(1, 1, device="meta")),
]


@pytest.mark.parametrize(("message", "signs"), BAD_SIGNS, ids=[message for message, _ in BAD_SIGNS])
def test_bad_signs_are_refused_with_the_first_fault(message, signs):
    with pytest.raises(rtkernels.Error, match=message) as raised:
        HadamardMatrix(signs)
    assert raised.value.kind is rtkernels.ErrorKind.invalid_argument


def test_signs_on_a_gpu_are_refused(cuda):
    with pytest.raises(rtkernels.Error, match="it should be in host memory"):
        HadamardMatrix(torch.tensor(SMALL))


BAD_CALLS = [
    ("11008.* pass a matrix of 172 rows", lambda: HadamardMatrix.for_width(11008)),
    ("11008.* pass a matrix of 172 rows", lambda: rotate(torch.ones(1, 11008), 11008)),
    ("width is 13, which no matrix .* nearest .* is 12", lambda: rotate(torch.ones(1, 13), 13)),
    ("width is 65536.* nearest is 32768", lambda: HadamardMatrix.for_width(65536)),
    ("width is 40 and the matrix has 12 rows.* nearest is 48", lambda: rotate(torch.ones(1, 40), 40, shuffled(12))),
    (
        "width is 1 and the matrix has 12",
        lambda: functional.act_and_mul(*torch.ones(2, 1, 12), matrix=shuffled(12)),
    ),
    ("4 hexadecimal digits", lambda: HadamardMatrix.parse("4:056")),
    ("null character", lambda: HadamardMatrix.parse("4:0563\0")),
    ("not orthogonal", lambda: HadamardMatrix.parse("4:0566")),
    ("HadamardMatrix's name", lambda: torch.ops.rtkernels.hadamard(*torch.ones(2, 1, 4), 4, [], [], 0.0, [0], "paley")),
]


@pytest.mark.parametrize(("message", "call"), BAD_CALLS, ids=[message for message, _ in BAD_CALLS])
def test_a_bad_width_or_name_is_refused(message, call):
    with pytest.raises(rtkernels.Error, match=message) as raised:
        call()
    assert raised.value.kind is rtkernels.ErrorKind.invalid_argument


@pytest.mark.parametrize("value", [SMALL, "4:0563", torch.tensor(SMALL)], ids=lambda value: type(value).__name__)
def test_only_a_hadamard_matrix_is_taken_for_one(value):
    x = torch.ones(1, 4)
    for call in (
        lambda: rtkernels.hadamard(x, x, width=4, matrix=value),
        lambda: rt.hadamard(x, x, width=4, matrix=value),
        lambda: functional.hadamard(x, width=4, matrix=value),
        lambda: functional.hadamard_quantize(x, width=4, matrix=value),
    ):
        with pytest.raises(TypeError, match=r"hadamard\w*: matrix is a .*; it must be an rtkernels\.HadamardMatrix"):
            call()


def test_sylvesters_matrix_takes_the_kernel_of_no_matrix(cpu):
    matrix, problem = HadamardMatrix(sylvester(128)), "hadamard dtype=bf16 m=4 n=512 width=256"
    with_it, without = (rtkernels.report.explain(text, cpu) for text in (f"{problem} matrix={matrix.name}", problem))
    assert with_it["source"] == without["source"]


@pytest.mark.parametrize(("order", "run"), [(1, 128), (1, 1024), (12, 8), (20, 32), (28, 1)])
def test_a_checkpoints_dense_matrix_becomes_signs_and_the_smallest_matrix(cpu, order, run):
    width = order * run
    signs = numpy.kron(HadamardMatrix.for_width(order).signs, sylvester(run))
    dense = (torch.randint(2, (width, 1)) * 2 - 1) * torch.tensor(signs) / width**0.5
    pre, matrix = HadamardMatrix.factor(dense.bfloat16())
    x = torch.randn(3, width)
    rotated = rt.functional.hadamard(x, width=width, pre=[torch.as_tensor(pre)], matrix=matrix)
    assert len(matrix.signs) == order
    torch.testing.assert_close(rotated, x @ dense.float(), atol=1e-2, rtol=1e-2)


def test_a_dense_matrix_that_is_no_such_rotation_is_refused(cpu):
    flipped = sylvester(512)
    flipped[:, 3] *= -1
    for dense, words in [
        (torch.eye(4), "same magnitude"),
        (torch.ones(4, 4), "not orthogonal"),
        (flipped, r"W\.T"),
        (torch.ones(2, 4), "square"),
    ]:
        with pytest.raises(rtkernels.Error, match=words):
            rtkernels.HadamardMatrix.factor(dense)

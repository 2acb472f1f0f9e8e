"""`HadamardMatrix` as a value: what makes one, what is refused, and finding one in a checkpoint."""

import copy
import json
import pickle

import numpy
import pytest
import torch

import rtkernels
import rtkernels.torch as rt
from matrices import SMALL, python, rotate, shuffled, shuffled_signs, sylvester
from oracle import FP8
from rtkernels import HadamardMatrix
from rtkernels.torch import functional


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

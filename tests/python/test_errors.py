"""Bad input raises an error that names the argument. None of this needs a backend."""

import pickle

import numpy
import pytest
import torch

import rtkernels as rt

A, B, V = torch.zeros(4, 4), torch.zeros(4, 4), torch.ones(4)

BAD_CALLS = [
    ("transpose_copy: src is a list", lambda: rt.transpose_copy([1], B)),
    ("transpose_copy: dst is a NoneType", lambda: rt.transpose_copy(A, None)),
    ("transpose_copy: .*dst", lambda: rt.transpose_copy(A, torch.zeros(4, 5))),
    ("overlap", lambda: rt.transpose_copy(A, A)),
    ("src has an unsupported type", lambda: rt.copy(A.bool(), B)),
    ("src has 7 dimensions", lambda: rt.copy(torch.zeros([1] * 7), B)),
    ("src cannot be shared", lambda: rt.copy(A.to("meta"), B)),
    ("src cannot be shared", lambda: rt.copy(A.to_sparse(), B)),
    ("stride", lambda: rt.copy(numpy.zeros((4, 4), numpy.float32)[::-1], B)),
    ("width", lambda: rt.hadamard(A, B, width=3)),
    ("scale is too small for an f32", lambda: rt.hadamard(A, B, width=4, scale=1e-50)),
    ("scale is too large for an f32", lambda: rt.hadamard(A, B, width=4, scale=1e50)),
    ("amax_floor is too small for an f32", lambda: rt.quantize(A, B, V, amax_floor=1e-50)),
    ("pre has 3 vectors", lambda: rt.hadamard(A, B, width=4, pre=(V, V, V))),
    ("post is a .*tuple", lambda: rt.hadamard(A, B, width=4, post=V)),
    ("op is 'mean'.*add, min, max", lambda: rt.reduce_into(A, B, "mean")),
    ("dtype is 'bool'", lambda: rt.grouped_transpose(A, dtype=torch.bool)),
    ("config is a dict", lambda: rt.copy(A, B, config={"block_m": 64})),
    ("max_sms has 'all'", lambda: rt.copy(A, B, max_sms="all")),
    ("stream is 'main'", lambda: rt.copy(A, B, stream="main")),
    ("no_such_op", lambda: rt.warm_up(["no_such_op m=1"], "cpu")),
    ("tpu", lambda: rt.warm_up([], "tpu")),
    ("log_level is 'loud'", lambda: rt.configure(log_level="loud")),
]


@pytest.mark.parametrize(("message", "call"), BAD_CALLS, ids=[message for message, _ in BAD_CALLS])
def test_bad_input(message, call):
    with pytest.raises(rt.Error, match=message) as raised:
        call()
    assert raised.value.kind is rt.ErrorKind.invalid_argument


def test_options_are_keywords_and_spelt_right():
    with pytest.raises(TypeError, match="positional"):
        rt.hadamard(A, B, 4)
    with pytest.raises(TypeError, match="unexpected keyword argument 'steam'"):
        rt.copy(A, B, steam=0)
    with pytest.raises(TypeError, match=r"hadamard: width is 4\.0; it must be an int"):
        rt.hadamard(A, B, width=4.0)


def test_an_error_keeps_its_kind_between_processes(tmp_path):
    with pytest.raises(rt.Error, match="absent") as raised:
        rt.read_manifest(tmp_path / "absent")
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (copied.kind, str(copied)) == (rt.ErrorKind.io, str(raised.value))

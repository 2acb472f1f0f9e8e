"""The hand-written functions and their manual against the library's description of each op, and the one `call`."""

import inspect
import pathlib
import re
import typing

import numpy
import pytest
import torch

import rtkernels
from rtkernels import _native
from surface.package import choices

MANUAL = pathlib.Path(__file__).parents[2] / "docs/python.md"
TYPES = {"integer": int, "flag": bool, "real": float}

each_op = pytest.mark.parametrize("op", _native.ops(), ids=lambda op: op.name)


def is_collective(op):
    return op.parameters[0].kind == "communicator"


def written_parameters(op):
    """The function's own parameters, without the launch options."""
    *parameters, launch = inspect.signature(getattr(rtkernels, op.name)).parameters.values()
    assert (launch.kind, launch.annotation) == (launch.VAR_KEYWORD, typing.Unpack[rtkernels.Launch])
    return [parameter for parameter in parameters if parameter.name != "algorithm"]


@each_op
def test_a_function_has_its_ops_parameters(op):
    assert op.name in rtkernels.__all__
    for written, described in zip(written_parameters(op), op.parameters, strict=True):
        assert (written.name, written.kind is written.KEYWORD_ONLY) == (described.name, described.keyword)
        assert tuple(choices(written.annotation)) == described.choices
        if described.kind in TYPES:
            assert written.annotation is TYPES[described.kind], written.name
        if described.kind == "tensor":
            assert written.annotation == (rtkernels.Tensor | None if described.optional else rtkernels.Tensor)
        if described.keyword and described.optional:
            default = float(numpy.float32(written.default)) if described.kind == "real" else written.default
            if described.kind == "choice" and default is None:
                default = "none"
            assert (default, type(default)) == (described.default, type(described.default)), written.name
        else:
            assert written.default is written.empty, written.name


@each_op
def test_a_function_passes_each_argument_in_its_place(op, monkeypatch):
    class Named(str):
        def _open(self):
            return self

    function, calls = getattr(rtkernels, op.name), []
    monkeypatch.setattr(_native, "call", lambda *arguments: calls.append(arguments))
    monkeypatch.setitem(function.__globals__, "call", _native.call)
    names = tuple(parameter.name for parameter in op.parameters)
    algorithm = {"algorithm": "two_shot"} if is_collective(op) else {}
    function(**{name: Named(name) for name in names}, **algorithm, max_sms=3)
    ((called, *arguments),) = calls
    assert (called.name, *arguments) == (op.name, names, {"max_sms": 3}, *algorithm.values())


@each_op
def test_the_manual_lists_an_ops_parameters(op):
    quantiser = re.search(r"QUANTISER stands for ([^.]*)", MANUAL.read_text())[1].replace("\n", " ")
    manual = MANUAL.read_text().split("\n## Ops\n")[1].replace("QUANTISER", quantiser)
    row = re.search(rf"^\|.*`{op.name}\((.*?)\)`.*\|(.*)\|$", manual, re.MULTILINE)
    assert row[1].split(", ") == [parameter.name for parameter in op.parameters if not parameter.keyword]
    options = [parameter.name for parameter in op.parameters if parameter.keyword]
    assert re.findall(r"`(\w+)`", row[2]) == options + ["algorithm"] * is_collective(op)


@pytest.mark.parametrize(("name", "torch_name", "size"), [row[1:] for row in _native.dtypes()])
def test_a_type_is_the_one_that_pytorch_knows_by_that_name(name, torch_name, size):
    dtype = getattr(torch, torch_name)
    other = torch.empty(4, dtype=torch.float32 if name == "u8" else torch.uint8)
    assert dtype.itemsize == size
    with pytest.raises(rtkernels.Error, match=rf"\b{name}\b"):
        rtkernels.copy(torch.empty(4, dtype=dtype), other)


def test_optional_arguments_may_be_none_or_absent(cpu):
    x, hadamard = torch.tensor([[1.0, 0, 0, 0]]), _native.find("hadamard")
    for tail in ((), (None, None, None)):
        out = torch.zeros(1, 4)
        _native.call(hadamard, (x, out, 4, *tail), {})
        assert out.tolist() == [[0.5] * 4]
    with pytest.raises(rtkernels.Error, match="given 2 arguments"):
        _native.call(hadamard, (x, x), {})
    with pytest.raises(TypeError, match="but 40 were given"):
        _native.call(hadamard, (x,) * 40, {})
    with pytest.raises(rtkernels.Error, match="hadamart"):
        _native.find("hadamart")


@pytest.mark.parametrize(("position", "field"), list(enumerate(vars(rtkernels.Config()), 2)))
def test_a_packed_launch_means_what_the_keywords_do(position, field):
    src, dst, packed = torch.zeros(4, 4), torch.zeros(4, 4), [0] * 8
    packed[position] = -7
    with pytest.raises(rtkernels.Error, match=field) as by_keyword:
        rtkernels.transpose_copy(src, dst, config=rtkernels.Config(**{field: -7}))
    with pytest.raises(rtkernels.Error, match=re.escape(str(by_keyword.value))):
        _native.call(_native.find("transpose_copy"), (src, dst), packed)
    with pytest.raises(rtkernels.Error, match="8 ints"):
        _native.call(_native.find("transpose_copy"), (src, dst), packed[:position])

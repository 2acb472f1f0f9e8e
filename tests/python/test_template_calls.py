"""A template's optional tensors and arguments by name, and its tracing."""

import gc
import io
import unittest.mock

import numpy as np
import pytest
import torch

import rtkernels
import rtkernels.torch
import test_template
from compiling import quick_compiler  # noqa: F401  It is used by every test here.
from test_template import define

BODY = "p.y[i] += p.x[i] * p.factor + p.shift; if constexpr (Spec::has_bias) p.y[i] += widen(p.bias[i]);"
ARGUMENTS = ("x: in f32[n]", "y: inout f32[n]", "factor: f32", "shift: i32", "bias: in dtype[n] optional")


def traceable(name, body=BODY):
    with unittest.mock.patch.object(test_template, "Template", rtkernels.torch.Template):
        return define(name, body, ARGUMENTS)


def test_arguments_go_by_name_and_an_optional_tensor_may_be_left_out(device):
    add, x, y = define("add_named", BODY, ARGUMENTS), torch.ones(3), torch.zeros(3)
    add(x, y, 2.0, 1)
    add(x, shift=0, bias=torch.full((3,), 4, dtype=torch.float16), factor=0.5, y=y, pdl=True)
    add(x, y, 1.0, 0, None)
    assert y.tolist() == [8.5] * 3
    assert any("has_bias=true" in line and "dtype=f16" in line for line in rtkernels.used_problems())
    assert rtkernels.autotune("user.add_named n=64 dtype=bf16 has_bias=true", device, seconds=0.1).tried == 1
    for keywords, message in (
        ({"x": x}, "multiple values for 'x'"),
        ({"gain": 1}, "unexpected"),
        ({"shift": 1}, "missing"),
    ):
        with pytest.raises(TypeError, match=message):
            add(x, y, **keywords)


def test_a_template_may_have_24_tensors(device):
    names = [f"t{at}" for at in range(23)]
    total = define(
        "total",
        f"p.y[i] = {' + '.join(f'p.{name}[i]' for name in names)};",
        ["y: out f32[n]", *(f"{name}: in f32[n]" for name in names)],
    )
    total(y := torch.empty(2), **{name: torch.full((2,), float(at)) for at, name in enumerate(names)})
    assert y.tolist() == [253] * 2


class Adder(torch.nn.Module):
    def __init__(self, add):
        super().__init__()
        self.add = add

    def forward(self, x, pool):
        self.add(x, pool[1], factor=0.5, shift=x.shape[0], bias=x)
        self.add(x, y := pool[1] * 1, 2.0, 0)
        return y


def assert_adds(adder, n):
    x, pool = torch.full((n,), 2.0), torch.ones(2, n)
    assert adder(x, pool).tolist() == [8 + n] * n and pool.tolist() == [[1] * n, [4 + n] * n]


def test_one_compiled_graph_serves_any_size(device):
    compiled = torch.compile(Adder(traceable("add_compiled")), fullgraph=True, dynamic=True)
    assert_adds(compiled, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_adds(compiled, 9)


def test_an_exported_program_calls_the_source_that_it_was_made_with(device):
    program = torch.export.export(Adder(traceable("add_exported")), (torch.ones(5), torch.ones(2, 5)))
    torch.export.save(program, saved := io.BytesIO())
    traceable("add_exported", "p.y[i] = 0;")
    gc.collect()
    with torch.device("cpu"):
        loaded = torch.export.load(io.BytesIO(saved.getvalue()))
    assert_adds(loaded.module(), 5)
    with pytest.raises(rtkernels.Error, match=r"user\.other: this program calls a template that is not defined"):
        torch.ops.rtkernels.recipe("user.other 0", "y", [], [torch.ones(1)], [0], [])


def test_an_observed_call_reads_its_numbers_as_a_plain_one_does(cpu):
    add, x = traceable("add_numbers"), torch.ones(2)
    for factor in (np.float32(0.75), np.float16(0.75), torch.tensor(0.75)):
        with torch.device("cpu"):
            add(x, y := torch.zeros(2), factor, True)
        assert y.tolist() == [1.75] * 2
    with torch.device("cpu"), pytest.raises((TypeError, rtkernels.Error), match="shift"):
        add(x, y, 1.0, np.float32(1.5))
    with pytest.raises(Exception, match=r"declare it as 'factor: in f32\[1\]'"):
        torch.compile(lambda factor: add(x, y, factor, 0), fullgraph=True)(torch.tensor(0.75))


def test_a_traced_call_refuses_one_tensor_as_two_outputs(cpu):
    with unittest.mock.patch.object(test_template, "Template", rtkernels.torch.Template):
        both = define("write_both", "p.y[i] = 1, p.z[i] = 2;", ("y: out f32[n]", "z: out f32[n]"))
    with pytest.raises(Exception, match="one tensor is given for two outputs"):
        torch.compile(lambda x: both(y := x * 2, y), fullgraph=True)(torch.ones(2))

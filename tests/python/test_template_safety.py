"""Templates that are tuned, defined again or misdeclared, and what they cost in memory."""

import subprocess
import sys

import pytest
import torch

import rtkernels
from rtkernels import Config, Geometry

# A task fills block_n elements, and the smaller block is slow.
SOURCE = """
namespace rt::device {
template <typename Spec>
RT_FN void NAME(const typename Spec::Params& p, i64 task) {
  for (volatile int wait = 0; wait < (Spec::block_n == 128 ? 0 : 20000); wait = wait + 1) {}
  for (i64 i = task * Spec::block_n; i < min(p.n, (task + 1) * Spec::block_n); ++i) p.y[i] = 1;
}
}"""


def filler(name, sizes, geometry, source=SOURCE, declaration="y: out f32[n]"):
    space = [Config(block_n=size) for size in sizes]
    return rtkernels.Template(
        name=name, cpu_source=source.replace("NAME", name), arguments=[declaration], space=space, geometry=geometry
    )


def test_a_record_outside_the_present_space_is_ignored(cpu):
    filler("respaced", [512, 128], lambda c: Geometry(blocks=c.tiles("n", "block_n")))
    assert "block_n=128" in rtkernels.autotune("user.respaced n=512", cpu, seconds=20).config
    filler("respaced", [512], lambda c: Geometry(blocks=-(-c["n"] // 512)))(y := torch.zeros(512))
    assert y.sum() == 512


def test_a_size_for_which_the_geometry_refuses_the_tuned_config_gets_the_default(cpu):
    def one_block(c):
        if c["n"] > c["block_n"]:
            raise ValueError("the row does not fit")
        return Geometry(blocks=1)

    fill = filler("one_block", [4096, 128], one_block)
    assert "block_n=128" in rtkernels.autotune("user.one_block n=128", cpu, seconds=20).config
    fill(y := torch.zeros(4096))
    assert y.sum() == 4096
    with pytest.raises(ValueError, match="does not fit"):
        fill(torch.zeros(4097))


@pytest.mark.parametrize("value", [0, 7])
def test_a_thread_local_variable_is_a_compile_error(cpu, value):
    source = SOURCE.replace("p.y[i] = 1;", f"{{ static thread_local int count = {value}; p.y[i] = ++count; }}")
    with pytest.raises(rtkernels.Error, match="thread_local") as raised:
        filler("local", [128], lambda c: Geometry(blocks=1), source)(torch.zeros(4))
    assert raised.value.kind is rtkernels.ErrorKind.compile


@pytest.mark.parametrize("name", ["fp16", "fp32", "fp8", "bfloat", "u32", "e4m3fn", "uint16", "bool", "float8"])
def test_a_misspelt_type_is_no_type_variable(name):
    with pytest.raises(rtkernels.Error, match=f"unknown type '{name}'"):
        filler("misspelt", [128], lambda c: Geometry(blocks=1), declaration=f"y: inout {name}[n]")


@pytest.mark.parametrize("name", ["t", "dtype", "t2", "f1", "index"])
def test_any_other_name_is_a_type_variable(cpu, name):
    filler("variable", [128], lambda c: Geometry(blocks=1), declaration=f"y: out {name}[n]")(
        y := torch.zeros(4).double()
    )
    assert y.sum() == 4


PRELUDE = f"""
import numpy, resource, rtkernels
def define(name="grower"):
    source = {SOURCE!r}.replace("NAME", name)
    geometry = lambda c: rtkernels.Geometry(blocks=1)
    space = [rtkernels.Config(block_n=128)]
    return rtkernels.Template(name=name, cpu_source=source, arguments=["y: out f32[n]"], space=space, geometry=geometry)
def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
template, y = define(), numpy.zeros(200_000, "f")
template(y)
"""

# Each new record makes the runtime read the file again, as tuning does.
RECORDS = """
import json, sys
rtkernels.transpose_copy(y[:4].reshape(2, 2), y[4:8].reshape(2, 2))
cpu = rtkernels.report.info()["backends"][0]["devices"][0]["arch"]
records, before = [], megabytes()
for n in range(1, 400):
    problem = f"transpose_copy dtype=f32 m=2 n={n}"
    records.append({"problem": problem, "revision": 1, "device": cpu, "arch": cpu, "config": ""})
    with open(sys.argv[1], "w") as file:
        json.dump({"format": "rtkernels-tuning", "version": 1, "records": records}, file)
    rtkernels.configure(tuning_file=sys.argv[1])
"""


@pytest.mark.parametrize(
    ("work", "most_megabytes"),
    [("for n in range(1, len(y)): template(y[:n])", 8), ("for _ in range(5000): define()", 25), (RECORDS, 20)],
    ids=["shapes", "definitions", "records"],
)
def test_memory_stays_small(cpu, tmp_path, work, most_megabytes):
    program = f"{PRELUDE}\nbefore = megabytes()\n{work}\nprint(megabytes() - before)"
    grown = subprocess.run([sys.executable, "-c", program, tmp_path / "tuning.json"], capture_output=True, check=True)
    assert int(grown.stdout) <= most_megabytes

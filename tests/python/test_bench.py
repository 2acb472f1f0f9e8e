"""The benchmark's random draw, which is of use only if its problems are valid and cover the ops."""

import importlib
import pathlib

import pytest

import rtkernels


@pytest.fixture
def draw(monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "tools" / "bench")
    return importlib.import_module("draw")


def test_a_seed_draws_the_same_problems_over_every_op_but_the_collectives(draw):
    drawn = draw.problems(1, 100)
    assert drawn == draw.problems(1, 100) != draw.problems(2, 100)
    ops = {name for name, samples in rtkernels.report.info()["ops"].items() if samples}
    assert {problem.split()[0] for problem in drawn} == ops - {"all_reduce", "all_reduce_rmsnorm"}


def test_the_library_reads_every_drawn_problem(draw, tmp_path):
    drawn = draw.problems(3, 2000)
    (tmp_path / "manifest").write_text("\n".join(drawn))
    assert len(rtkernels.read_manifest(tmp_path / "manifest")) == len(set(drawn))

"""The benchmark's random draw, which is of use only if its problems are valid and cover the ops, and its charts."""

import importlib
import pathlib
from xml.etree import ElementTree

import pytest

import rtkernels
from rtkernels.torch import Recipe


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "tools" / "bench")
    return importlib.import_module


@pytest.fixture
def draw(bench):
    return bench("draw")


def test_a_seed_draws_the_same_problems_over_every_op_but_the_collectives(draw):
    drawn = draw.problems(1, 100)
    assert drawn == draw.problems(1, 100) != draw.problems(2, 100)
    ops = {name for name, samples in rtkernels.report.info()["ops"].items() if samples}
    assert {problem.split()[0] for problem in drawn} == ops - {"all_reduce", "all_reduce_rmsnorm"}


def test_the_library_reads_every_drawn_problem(draw, tmp_path):
    drawn = draw.problems(3, 2000)
    (tmp_path / "manifest").write_text("\n".join(drawn))
    assert len(rtkernels.read_manifest(tmp_path / "manifest")) == len(set(drawn))


def test_a_drawn_steps_line_is_that_of_the_call_that_its_tensors_make(bench, cpu):
    """Otherwise the tuner would be asked about another kernel than the one that was timed."""
    for step, _ in bench("model_draw").calls(1, 24):
        rtkernels.warm_up(step.line.format(m=2), cpu)
        rtkernels.freeze()
        try:
            Recipe(step.text)(**step.tensors(2))
        finally:
            rtkernels.unfreeze()


def results_with_tokens():
    rows = [
        {"case": "a < b", "n": 64, "rows": m, "copy_us": 1.0, "times": {"rtkernels": us, "rtkernels pdl": us / 2}}
        for m, us in ((1, 10.0), (16, 10.0), (256, 100.0))
    ]
    return {"about": {"model": "a GPU"}, "sections": {"tokens": rows}}


def test_the_token_chart_has_a_line_for_each_contender_on_logarithmic_axes(bench):
    charts = bench("charts")
    (plot,) = charts.times_by_tokens(results_with_tokens()).axes
    assert (plot.get_title(), plot.get_xscale(), plot.get_yscale()) == ("a < b, 64 columns", "log", "log")
    lines = {line.get_linestyle(): line.get_xydata().tolist() for line in plot.lines}
    assert lines == {"-": [[1, 10], [16, 10], [256, 100]], "--": [[1, 5], [16, 5], [256, 50]]}
    with pytest.raises(ValueError, match="measure the section tokens"):
        charts.times_by_tokens({"sections": {}})


def test_the_bar_chart_labels_each_bar_with_its_fraction_of_a_copy(bench, tmp_path):
    charts = bench("charts")
    charts.save(charts.fractions_of_copy(results_with_tokens()), tmp_path / "chart.svg")
    words = list(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert (words.count("0.10"), words.count("0.01"), words.count("a < b")) == (2, 1, 3)

"""The first Python of the README and of the page on recipes, as it stands."""

import re
from pathlib import Path

import torch


def run_first_example(page):
    text, names = (Path(__file__).parents[2] / page).read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


def test_the_example_runs_and_keeps_the_length_of_each_normalised_row():
    names = run_first_example("README.md")
    assert names["q"].dtype == torch.float8_e4m3fn
    mean_squares = (names["q"].float() * names["scales"]).square().mean(-1).cpu()
    torch.testing.assert_close(mean_squares, torch.ones(16), atol=0.02, rtol=0)


def test_the_first_recipe_runs_and_adds_the_residual_in_place():
    names = run_first_example("docs/rows.md")
    assert torch.equal(names["residual"], names["r"].residual_out) and names["r"].scales.shape == (16, 32)

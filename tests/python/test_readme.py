"""The README's Python, as it stands."""

import re
from pathlib import Path

import torch


def test_the_example_runs_and_keeps_the_length_of_each_normalised_row():
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["q"].dtype == torch.float8_e4m3fn
    mean_squares = (names["q"].float() * names["scales"]).square().mean(-1).cpu()
    torch.testing.assert_close(mean_squares, torch.ones(16), atol=0.02, rtol=0)

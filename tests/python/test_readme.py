"""The manual's examples, as they stand, and its links."""

import re
from pathlib import Path

import pytest
import torch

import rtkernels

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run(*blocks):
    names = {}
    exec("\n".join(blocks), names)
    return names


def test_the_example_runs_and_keeps_the_length_of_each_normalised_row():
    names = run(blocks_of("README.md")[0])
    assert names["q"].dtype == torch.float8_e4m3fn
    mean_squares = (names["q"].float() * names["scales"]).square().mean(-1).cpu()
    torch.testing.assert_close(mean_squares, torch.ones(16), atol=0.02, rtol=0)


def test_the_first_recipe_runs_and_adds_the_residual_in_place():
    names = run(blocks_of("docs/recipes.md")[0])
    assert torch.equal(names["residual"], names["r"].residual_out) and names["r"].scales.shape == (16, 32)


def test_the_recipes_for_real_layers_run_and_fill_their_slots():
    names = run(*blocks_of("docs/layers.md"))
    for cache in (names["keys"], names["values"], names["cache"]):
        assert cache.view(torch.uint8).reshape(64, -1).any(1).nonzero().flatten().tolist() == [20, 21, 22, 23, 24]
    assert sorted(names["routed"].rows.flatten().tolist()) == list(range(40))
    assert names["for_next_layer"].scales.shape == (5, 8) and names["for_mlp_down"].q.shape == (2, 64, 4096)


def test_the_template_that_moves_whole_vectors(cuda):
    (source,) = [block for block in blocks_of("docs/custom-kernels.md", "cpp") if "void square" in block]
    square = rtkernels.Template(
        name="square",
        gpu_source=source,
        arguments=["x: inout bf16[n]"],
        space=[rtkernels.Config(num_warps=4)],
        geometry=lambda c: rtkernels.Geometry(blocks=c["n"] // (8 * 4 * c["wave_size"]) + 1),
    )
    for x in (torch.randn(5003, dtype=torch.bfloat16), torch.randn(5003, dtype=torch.bfloat16)[1:]):
        wanted = x * x
        square(x)
        assert torch.equal(x, wanted)


def anchors_of(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchors_of(target).count(anchor) != 1):
            broken.append(f"{path}#{anchor}")
    assert broken == []

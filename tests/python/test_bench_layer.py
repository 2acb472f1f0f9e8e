"""The benchmark of a whole layer, at a tiny size."""

import importlib
import pathlib

import pytest

from conftest import require, require_fp8_product


@pytest.fixture
def layer(monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "tools" / "bench")
    monkeypatch.setattr("harness.MOST_SETS", 2)
    return importlib.import_module("layer")


@pytest.fixture(params=["cpu", "cuda"])
def measure(request, layer):
    device = require(request.param)
    require_fp8_product(device)
    # For a CPU, Inductor would spend most of a minute on C++.
    backend = "inductor" if device == "cuda" else "aot_eager"
    return lambda: layer.measure(layer.Sizes(hidden=128, keys=32, mlp=256), 16, device, backend)


def test_both_contenders_compute_one_layer_and_are_timed(measure):
    row = measure()
    assert "errors" not in row
    assert row["difference"] < 0.05
    for name in ("rtkernels", "torch.compile"):
        assert row[f"{name}_between_us"] == pytest.approx(row[f"{name}_layer_us"] - row["products_us"], abs=0.002)


def test_a_contender_that_computes_something_else_is_not_timed(layer, measure, monkeypatch):
    right = layer.Fused.gated
    monkeypatch.setattr(layer.Fused, "gated", lambda gate, up: right(up, gate))
    row = measure()
    assert "do not compute the same layer" in row["errors"]["layer"]
    assert "products_us" not in row

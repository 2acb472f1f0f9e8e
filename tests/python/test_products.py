"""The quantisers' results go to PyTorch's matrix products as they are, and give nearly the bf16 product."""

import pathlib
import re

import pytest
import torch

import rtkernels
from format_oracle import spread
from rtkernels.torch import functional

DOCS = pathlib.Path(__file__).parents[2] / "docs"
K, N = 512, 256


@pytest.fixture
def hopper(cuda):
    if torch.version.cuda is None or torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("only on Hopper does torch._scaled_mm take f32 scales of every kind")


@pytest.fixture
def takes_groups(hopper):
    if torch.__version__ < "2.9" or tuple(map(int, torch.version.cuda.split("."))) < (12, 9):
        pytest.skip("scales of groups need PyTorch 2.9, built for CUDA 12.9")


@pytest.fixture
def blackwell(cuda):
    if torch.version.cuda is None or torch.cuda.get_device_capability()[0] < 10:
        pytest.skip("only on Blackwell does torch._scaled_mm take swizzled scales")


def operands(rows):
    """The rows differ in magnitude too."""
    return [spread(m, K, octaves=1) * 2.0 ** (torch.arange(m)[:, None] % 3).bfloat16() for m in (rows, N)]


def assert_close(product, x, weight, error):
    exact = x.float() @ weight.float().T
    assert product.shape == exact.shape
    assert (product.float() - exact).norm() < error * exact.norm()


@pytest.mark.parametrize("rows", [1, 5, 130])
def test_scaled_mm_with_a_scale_for_each_row(hopper, rows):
    x, weight = operands(rows)
    (a, a_scales), (b, b_scales) = (functional.quantize(t, formula="divide") for t in (x, weight))
    assert_close(torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16), x, weight, 0.06)


@pytest.mark.parametrize("rows", [1, 130])
def test_scaled_mm_with_static_scales(hopper, rows):
    x, weight = operands(rows)
    a_scale, b_scale = (t.abs().max().float() / 448 for t in (x, weight))
    (a, _), (b, _) = functional.quantize(x, inv_scale=1 / a_scale), functional.quantize(weight, inv_scale=1 / b_scale)
    assert_close(torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=torch.bfloat16), x, weight, 0.06)


@pytest.mark.parametrize("rows", [1, 5, 130])
def test_scaled_mm_with_groups_at_any_count_of_rows(takes_groups, rows):
    x, weight = operands(rows)
    (a, a_scales), (b, b_scales) = (functional.quantize(t, group=128, pad_rows=4) for t in (x, weight))
    product = torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16)
    assert_close(product[:rows], x, weight, 0.06)
    assert not product[rows:].any()


@pytest.mark.parametrize("quantizer", ["rtkernels.quantize", "functional.quantize"])
def test_the_manuals_recipe_for_groups(takes_groups, quantizer):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    (recipe,) = [block for block in blocks if all(word in block for word in (quantizer, "group=128", "_scaled_mm"))]
    x, weight = operands(5)
    names = {"torch": torch, "rtkernels": rtkernels, "functional": functional, "x": x}
    names["weight"], names["weight_scales"] = functional.quantize(weight, group=128)
    exec(recipe, names)
    assert_close(names["y"], x, weight, 0.06)


@pytest.mark.parametrize(("rows", "pad_rows"), [(1, 32), (130, 32), (130, 0)])
def test_int_mm(device, rows, pad_rows):
    x, weight = operands(rows)
    a, a_scales = functional.quantize(x, dtype=torch.int8, pad_rows=pad_rows)
    b, b_scales = functional.quantize(weight, dtype=torch.int8)
    product = torch._int_mm(a, b.T) * a_scales * b_scales.T
    assert_close(product[:rows], x, weight, 0.03)
    assert not product[rows:].any()


@pytest.mark.parametrize(("format", "error"), [("mxfp8", 0.06), ("nvfp4", 0.2)])
def test_scaled_mm_with_swizzled_scales(blackwell, format, error):
    x, weight = operands(130)
    (a, a_scales), (b, b_scales) = (functional.quantize(t, format=format, scale_layout="swizzled") for t in (x, weight))
    assert_close(torch._scaled_mm(a, b.T, a_scales, b_scales, out_dtype=torch.bfloat16), x, weight, error)

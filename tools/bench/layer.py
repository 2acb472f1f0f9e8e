"""Times a Llama 3 8B layer with fp8 weights, and what is spent between its matrix products, beside torch.compile.

The weights are random, and there is no attention: the queries stand in for its result. The time between the products
is that of the whole layer, less that of the products alone.
"""

import argparse
import dataclasses
import functools
import json
import sys
from pathlib import Path

import torch
from torch import Tensor

import render
import rtkernels
from cases import COMPILED, FP8
from harness import Buffers, Row, recorded, rotation, time_us
from rtkernels.torch import functional

EPS = 1e-5
TARGETS = {16: 0.7, 512: 0.6, 8192: 0.55}  # For each count of tokens, of torch.compile's time between the products.

Quantized = tuple[Tensor, Tensor]


@dataclasses.dataclass(frozen=True)
class Sizes:
    hidden: int = 4096
    keys: int = 1024
    mlp: int = 14336

    def weights(self) -> list[tuple[int, int]]:
        """The shapes of the four: queries, keys and values; the output; gate and up; and down."""
        hidden = self.hidden
        return [(hidden + 2 * self.keys, hidden), (hidden, hidden), (2 * self.mlp, hidden), (hidden, self.mlp)]

    def manifest(self, tokens: int) -> list[str]:
        return [
            f"rms_norm_quantize dtype=bf16 m={tokens} n={self.hidden} eps={EPS} residual=true",
            f"quantize dtype=bf16 m={tokens} n={self.hidden}",
            f"act_and_mul_quantize dtype=bf16 m={tokens} n={self.mlp}",
        ]


class Fused:
    """The steps between the products, with a call of the library for each."""

    quantize = staticmethod(functional.quantize)
    gated = staticmethod(functional.act_and_mul_quantize)

    @staticmethod
    def norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return functional.rms_norm_quantize(x, weight, residual=residual, eps=EPS)


class Plain:
    """The same steps in PyTorch, for its compiler to fuse."""

    @staticmethod
    def quantize(x: Tensor) -> Quantized:
        top = x.float().abs().amax(1, keepdim=True).clamp(min=1e-30)
        return (x * (448 / top)).clamp(-448, 448).to(FP8), top / 448

    @staticmethod
    def gated(gate: Tensor, up: Tensor) -> Quantized:
        return Plain.quantize(torch.nn.functional.silu(gate) * up)

    @staticmethod
    def norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        residual = x + residual
        h = residual.float()
        normed = (h * torch.rsqrt(h.square().mean(1, keepdim=True) + EPS) * weight).to(x.dtype)
        return *Plain.quantize(normed), residual


def product(q: Tensor, scales: Tensor, weight: Tensor, weight_scales: Tensor) -> Tensor:
    return torch._scaled_mm(q, weight.T, scales, weight_scales.T, out_dtype=torch.bfloat16)


def layer(steps: type[Fused | Plain], x: Tensor, residual: Tensor, norms: Tensor, *weights: Tensor) -> Buffers:
    """Returns the next layer's x and residual. `weights` has the codes and then the scales of each of the four."""
    q, scales, residual = steps.norm(x, residual, norms[0])
    queries = product(q, scales, *weights[0:2])[:, : x.shape[1]]
    x = product(*steps.quantize(queries), *weights[2:4])
    q, scales, residual = steps.norm(x, residual, norms[1])
    gate, up = product(q, scales, *weights[4:6]).chunk(2, 1)
    return product(*steps.gated(gate, up), *weights[6:8]), residual


def products_alone(*operands: Tensor) -> None:
    for at in range(0, len(operands), 4):
        product(*operands[at : at + 4])


def layer_inputs(sizes: Sizes, tokens: int) -> Buffers:
    """The weights keep the activations near 1, as a trained model's do."""
    x, residual = torch.randn(2, tokens, sizes.hidden).bfloat16()
    norms = (1 + 0.1 * torch.randn(2, sizes.hidden)).bfloat16()
    weights = [tensor for n, k in sizes.weights() for tensor in Plain.quantize(torch.randn(n, k) * k**-0.5)]
    return x, residual, norms, *weights


def product_operands(inputs: Buffers) -> Buffers:
    """Each weight with codes of its own, distributed like a layer's, since a product's speed depends on its data."""
    x, _, _, *weights = inputs
    operands: list[Tensor] = []
    for weight, scales in zip(weights[::2], weights[1::2], strict=True):
        operands += [*Plain.quantize(torch.randn(len(x), weight.shape[1], device=x.device)), weight, scales]
    return tuple(operands)


def measure(sizes: Sizes, tokens: int, device: str, backend: str = "inductor") -> Row:
    row: Row = {"case": f"{tokens} tokens"}
    with recorded(row, "layer"):
        torch.manual_seed(0)
        torch.compiler.reset()
        torch.cuda.empty_cache()  # The pools of earlier graphs.
        rtkernels.warm_up(sizes.manifest(tokens), device)
        with torch.device(device):
            inputs = layer_inputs(sizes, tokens)
        ours = functools.partial(layer, Fused)
        theirs = torch.compile(functools.partial(layer, Plain), dynamic=False, fullgraph=True, backend=backend)

        # One last bit that differs before a quantiser can change an fp8 code by an eighth, so they agree only loosely.
        got, wanted = (torch.stack(contender(*inputs)).float() for contender in (ours, theirs))
        row["difference"] = round(((got - wanted).norm() / wanted.norm()).item(), 4)
        if not row["difference"] < 0.1:
            raise ArithmeticError("the two contenders do not compute the same layer")

        products = row["products_us"] = time_us(products_alone, rotation(product_operands(inputs)))
        sets = rotation(inputs)
        for name, contender in (("rtkernels", ours), (COMPILED, theirs)):
            row[f"{name}_layer_us"] = time_us(contender, sets)
            row[f"{name}_between_us"] = round(row[f"{name}_layer_us"] - products, 3)
        if row[f"{COMPILED}_between_us"] > 0:  # A difference of two times can be lost in their noise.
            row["ratio"] = round(row["rtkernels_between_us"] / row[f"{COMPILED}_between_us"], 3)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU with fp8 products, and PyTorch finds no GPU")
    about = {"model": torch.cuda.get_device_name(), "rtkernels": rtkernels.__version__, "torch": torch.__version__}
    rows = [measure(Sizes(), tokens, "cuda") | {"target": target} for tokens, target in TARGETS.items()]
    print(f"{about}\n{render.table(rows)}")
    if options.json:
        options.json.write_text(json.dumps({"about": about, "sections": {"layer": rows}}, indent=1) + "\n")
    return int(any("errors" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())

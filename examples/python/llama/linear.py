"""A linear layer whose weight and input are both rotated and quantised.

A Hadamard rotation H is orthogonal, so (x H) (W H)^T is x W^T, and nothing has to be rotated back.
"""

from typing import NamedTuple

import torch
from recipe import Recipe
from torch import Tensor

from rtkernels.torch import functional


class Quantized(NamedTuple):
    """A quantiser's results, and the shape of its input, which is all that Transformers' attention asks of them."""

    q: Tensor
    scales: Tensor
    shape: torch.Size


@torch.no_grad()
def calibrate(model: torch.nn.Module, recipe: Recipe, tokens: Tensor) -> None:
    """Runs the model on a sample, to find NVFP4's global scale for the input of each linear layer."""

    def measure(linear: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        linear.input_inv_scale = recipe.inv_scale(inputs[0])

    linears = [module for module in model.model.layers.modules() if isinstance(module, torch.nn.Linear)]
    hooks = [linear.register_forward_pre_hook(measure) for linear in linears]
    model.model(tokens[None])
    for hook in hooks:
        hook.remove()


def input_inv_scale(linear: torch.nn.Module) -> Tensor | None:
    """What `calibrate` found, if it ran. Layers that share an input have the same."""
    return getattr(linear, "input_inv_scale", None)


class QuantizedLinear(torch.nn.Module):
    """Takes the place of an `nn.Linear`. Its input is `Quantized`, and its result is bf16."""

    def __init__(self, linear: torch.nn.Linear, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.bias = recipe, linear.bias
        rotated = functional.hadamard(linear.weight.detach().float(), width=recipe.width_of(linear.in_features))
        inv_scale = recipe.inv_scale(linear.weight.detach())
        q, scales = functional.quantize(rotated, inv_scale=inv_scale, **recipe.weight_options)
        self.register_buffer("q", q)
        self.register_buffer("scales", scales)
        self.register_buffer("inv_scale", inv_scale)
        self.register_buffer("input_inv_scale", input_inv_scale(linear))

    def forward(self, x: Quantized) -> Tensor:
        leading = x.shape[:-1]
        y = self._product(x.q, x.scales)[: leading.numel()].view(*leading, -1)  # Without the rows of padding.
        return y if self.bias is None else y + self.bias

    def _product(self, q: Tensor, scales: Tensor) -> Tensor:
        if not self.recipe.native:
            options = self.recipe.shared_options
            weight = functional.dequantize(self.q, self.scales, inv_scale=self.inv_scale, **options)
            return functional.dequantize(q, scales, inv_scale=self.input_inv_scale, **options) @ weight.T
        if self.recipe.format == "int8":
            return (torch._int_mm(q, self.q.T) * scales * self.scales.T).bfloat16()
        return torch._scaled_mm(q, self.q.T, scales, self.scales.T, out_dtype=torch.bfloat16)

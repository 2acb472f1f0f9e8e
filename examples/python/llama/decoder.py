"""Rewires a model of Transformers, so that one fused call comes before each of a decoder layer's matrix products.

As in a server, a layer does not add its last product to the residual: it hands both on, and the next norm adds them in
its own kernel.
"""

from typing import Any

import torch
from attention import CacheFormat, PagedAttention, rope_table
from linear import Quantized, QuantizedLinear, calibrate, input_inv_scale
from recipe import Recipe
from torch import Tensor, nn

from rtkernels.torch import functional


class Norm(nn.Module):
    """The model's last norm, whose result stays bf16."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.weight, self.eps = norm.weight, norm.variance_epsilon

    def forward(self, hidden: tuple[Tensor, Tensor]) -> Tensor:
        return functional.rms_norm(hidden[0], self.weight, residual=hidden[1], eps=self.eps, round_before_weight=True)[
            0
        ]


class QuantizingNorm(nn.Module):
    """Adds the residual, normalises, rotates and quantises. It returns that, and the new residual."""

    def __init__(self, norm: nn.Module, reader: nn.Linear, recipe: Recipe) -> None:
        super().__init__()
        self.weight = norm.weight
        self.options = {"eps": norm.variance_epsilon, "round_before_weight": True, "inv_scale": input_inv_scale(reader)}
        self.options |= recipe.activation_options(len(norm.weight))

    def forward(self, x: Tensor, residual: Tensor | None) -> tuple[Quantized, Tensor]:
        if residual is None:
            return Quantized(*functional.rms_norm_quantize(x, self.weight, **self.options), x.shape), x
        q, scales, residual = functional.rms_norm_quantize(x, self.weight, residual=residual, **self.options)
        return Quantized(q, scales, x.shape), residual


class OutputProjection(nn.Module):
    """Rotates and quantises attention's result, and multiplies it by `o_proj`."""

    def __init__(self, linear: nn.Linear, recipe: Recipe) -> None:
        super().__init__()
        self.linear, self.options = QuantizedLinear(linear, recipe), recipe.activation_options(linear.in_features)
        self.options["inv_scale"] = input_inv_scale(linear)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(Quantized(*functional.hadamard_quantize(x, **self.options), x.shape))


class Mlp(nn.Module):
    def __init__(self, mlp: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.gate, self.up, self.down = (
            QuantizedLinear(p, recipe) for p in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self.options = recipe.activation_options(mlp.down_proj.in_features)
        self.options["inv_scale"] = input_inv_scale(mlp.down_proj)

    def forward(self, x: Quantized) -> Tensor:
        gate, up = self.gate(x), self.up(x)
        return self.down(Quantized(*functional.act_and_mul_quantize(gate, up, **self.options), gate.shape))


class Layer(nn.Module):
    def __init__(self, layer: nn.Module, recipe: Recipe, cache: CacheFormat, table: Tensor) -> None:
        super().__init__()
        self.attention_type = getattr(layer, "attention_type", None)  # Transformers 5.0 picks Qwen's mask by it.
        self.attention_norm = QuantizingNorm(layer.input_layernorm, layer.self_attn.q_proj, recipe)
        attention = layer.self_attn
        for name in ("q_proj", "k_proj", "v_proj"):
            setattr(attention, name, QuantizedLinear(getattr(attention, name), recipe))
        attention.o_proj = OutputProjection(attention.o_proj, recipe)
        self.attention = PagedAttention(attention, cache, table)
        self.mlp_norm = QuantizingNorm(layer.post_attention_layernorm, layer.mlp.gate_proj, recipe)
        self.mlp = Mlp(layer.mlp, recipe)

    def forward(
        self, hidden: Tensor | tuple[Tensor, Tensor], position_ids: Tensor, **unused: Any
    ) -> tuple[Tensor, Tensor]:
        """The first layer gets the embeddings, and any other the pair that the one before it returned."""
        x, residual = (hidden, None) if isinstance(hidden, Tensor) else hidden
        x, residual = self.attention_norm(x, residual)
        x = self.attention(x, position_ids[0])
        x, residual = self.mlp_norm(x, residual)
        return self.mlp(x), residual


@torch.no_grad()
def convert(model: nn.Module, recipe: Recipe, cache: CacheFormat, sample: Tensor, positions: int) -> None:
    """In place and a layer at a time, so that two copies of the weights are never in memory. `sample` is tokens."""
    if recipe.format == "nvfp4":
        calibrate(model, recipe, sample)
    layers, table = model.model.layers, rope_table(model.model.rotary_emb, positions)
    for index in range(len(layers)):
        layers[index] = Layer(layers[index], recipe, cache, table)
    model.model.norm = Norm(model.model.norm)

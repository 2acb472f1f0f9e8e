"""Attention with a paged cache. One call normalises and turns q and k, and writes k and v to their slots."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig

import rtkernels.torch

PAGE = 16
CACHES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn, "int8": torch.int8}


@dataclasses.dataclass(frozen=True)
class CacheFormat:
    """A quantised cache has a scale for each token and head."""

    name: str
    is_rotated: bool

    def branches(self, config: PretrainedConfig, n: int) -> dict[str, str]:
        """q and k get the same rotation, which leaves their products as they were."""
        norm = f"rms_norm eps={config.rms_norm_eps} round_before_weight=true | " * (config.model_type == "qwen3")
        rotate = f"rotate width={n} | " * self.is_rotated
        sink = {"bf16": "store", "fp8": "quantize", "int8": "quantize to=i8"}[self.name] + " scatter=true"
        turn = f"{norm}rope style=neox | {rotate}"
        return {"query": f"{turn}store", "key": f"{turn}{sink}", "value": f"{rotate}{sink}"}

    def manifest(self, config: PretrainedConfig, n: int) -> list[str]:
        turns = f"rotary={n} cos_sin=f32"
        heads = config.num_attention_heads, config.num_key_value_heads
        sizes = {"query": f"{turns} heads={heads[0]}", "key": f"{turns} heads={heads[1]}", "value": f"heads={heads[1]}"}
        lines = [
            " ; ".join(
                f"{name}: {text} dtype=bf16 n={n} {sizes[name]}" for name, text in self.branches(config, n).items()
            )
        ]
        if self.name != "bf16":
            lines.append(f"dequantize dtype=bf16 n={n}" + " q=i8" * (self.name == "int8"))
        return lines + [f"hadamard dtype=bf16 n={n} width={n}"] * self.is_rotated


def rope_table(rotary: nn.Module, positions: int) -> Tensor:
    """Transformers has each cosine and sine twice, and the library takes each once."""
    device = rotary.inv_freq.device
    cos, sin = rotary(torch.empty(0, device=device), torch.arange(positions, device=device)[None])
    return torch.cat([cos[0].chunk(2, -1)[0], sin[0].chunk(2, -1)[0]], -1)


class PagedAttention(nn.Module):
    """For one sequence at a time. Its pages are shuffled, as those of a server soon are."""

    def __init__(self, attention: nn.Module, format: CacheFormat, table: Tensor) -> None:
        super().__init__()
        self.parts, self.format, self.table = attention, format, table
        config, n = attention.config, attention.head_dim
        self.prepare = rtkernels.torch.Recipe(**format.branches(config, n))
        self.pages = torch.randperm(-(-len(table) // PAGE), device=table.device)
        shape = (2, len(self.pages), PAGE, config.num_key_value_heads)
        self.rows = table.new_zeros((*shape, n), dtype=CACHES[format.name])
        self.scales = table.new_zeros((*shape, 1))

    def slots_of(self, positions: Tensor) -> Tensor:
        return self.pages[positions // PAGE] * PAGE + positions % PAGE

    def write(self, x: Any, positions: Tensor) -> Tensor:
        """Returns the queries."""
        own, tensors = self.parts, {}
        for branch, projection in (("query", own.q_proj), ("key", own.k_proj), ("value", own.v_proj)):
            tensors[branch] = {"x": projection(x).view(len(positions), -1, own.head_dim)}
        for branch, rows, scales in zip(("key", "value"), self.rows, self.scales, strict=True):
            tensors[branch] |= {"out": rows} if self.format.name == "bf16" else {"q": rows, "scales": scales}
        if hasattr(own, "q_norm"):
            tensors["query"]["weight"], tensors["key"]["weight"] = own.q_norm.weight, own.k_norm.weight
        return self.prepare(
            positions=positions, cos_sin=self.table, slots=self.slots_of(positions), **tensors
        ).query.out

    def read(self, positions: Tensor) -> Tensor:
        """[2, tokens, heads, n] in bf16. A server's attention would read the pages as they are."""
        slots = self.slots_of(positions)
        rows = self.rows.view(torch.int8).flatten(1, 2)[:, slots].view(self.rows.dtype)
        if self.format.name == "bf16":
            return rows
        return rtkernels.torch.functional.dequantize(
            rows.contiguous(), self.scales.flatten(1, 2)[:, slots].contiguous()
        )

    def forward(self, x: Any, positions: Tensor) -> Tensor:
        queries = self.write(x, positions)
        earlier = torch.arange(int(positions[-1]) + 1, device=positions.device)
        keys, values = self.read(earlier).transpose(1, 2)
        visible = earlier <= positions[:, None]
        if window := getattr(self.parts, "sliding_window", getattr(self.parts.config, "sliding_window", None)):
            visible &= earlier > positions[:, None] - window
        mixed = nn.functional.scaled_dot_product_attention(
            queries.transpose(0, 1), keys, values, visible, enable_gqa=True
        )
        mixed = mixed.transpose(0, 1).contiguous()
        if self.format.is_rotated:  # A rotation whose width is a power of two undoes itself.
            mixed = rtkernels.torch.functional.hadamard(mixed, width=self.parts.head_dim)
        return self.parts.o_proj(mixed.view(1, len(positions), -1))

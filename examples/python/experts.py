"""A whole mixture-of-experts block in fp8: three calls around PyTorch's two grouped products. See docs/recipes.md."""

import torch
from torch import Tensor, nn
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

from rtkernels.torch import Recipe, functional

ACTIVATE = Recipe("act_and_mul | quantize")
COMBINE = Recipe("combine")


class GroupedLinear(nn.Module):
    """Multiplies each expert's rows, which end at `ends`, by its weight."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.q, self.scales = functional.quantize(weight)

    def forward(self, q: Tensor, scales: Tensor, ends: Tensor) -> Tensor:
        if q.is_cuda and torch.cuda.get_device_capability(q.device) == (9, 0):
            return torch._scaled_grouped_mm(
                q, self.q.mT, scales[:, 0], self.scales[..., 0], ends, out_dtype=torch.bfloat16
            )
        weight = functional.dequantize(self.q, self.scales)  # PyTorch has that product only on Hopper.
        return torch._grouped_mm(functional.dequantize(q, scales), weight.mT, ends)


class Experts(nn.Module):
    def __init__(self, block: Qwen3MoeSparseMoeBlock) -> None:
        super().__init__()
        self.router, self.k, self.renormalize = block.gate.weight, block.gate.top_k, block.gate.norm_topk_prob
        self.gate_up, self.down = GroupedLinear(block.experts.gate_up_proj), GroupedLinear(block.experts.down_proj)

    def forward(self, x: Tensor) -> Tensor:
        routed = functional.route(
            x @ self.router.T,
            self.k,
            renormalize=self.renormalize,
            layout="packed",
            x=x,
            recipe="quantize scatter=true",
        )
        gate, up = self.gate_up(routed.q, routed.scales, routed.ends).chunk(2, -1)
        parts = self.down(*ACTIVATE(gate, up=up), routed.ends)
        return COMBINE(parts, rows=routed.rows, expert_weights=routed.weights).out


@torch.no_grad()
def relative_error(device: str, tokens: int = 48) -> float:
    """Against Transformers' block. On a GPU ours is a CUDA graph, which was captured with other tokens."""
    config = Qwen3MoeConfig(
        hidden_size=512, moe_intermediate_size=256, num_experts=32, norm_topk_prob=True, experts_implementation="eager"
    )
    block = Qwen3MoeSparseMoeBlock(config).to(device, torch.bfloat16)
    for weight in block.parameters():
        weight.normal_(std=0.05)
    ours, x = Experts(block), torch.randn(tokens, config.hidden_size, dtype=torch.bfloat16, device=device)
    result = ours(x)
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = ours(x)
        x.normal_()
        graph.replay()
    expected = block(x[None])[0].float()
    return ((result - expected).norm(dim=1) / expected.norm(dim=1)).median().item()


if __name__ == "__main__":
    print(f"The relative error of a token is {relative_error('cuda' if torch.cuda.is_available() else 'cpu'):.3f}")

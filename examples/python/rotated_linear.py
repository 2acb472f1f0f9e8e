"""A linear layer with fp8 weights that are stored rotated, as EXL3-style quantisers leave them.

A rotation spreads each outlier over 128 columns, so one fp8 scale serves a whole row of activations.
"""

import torch

from rtkernels.torch import functional

WIDTH = 128


def fp8_product(
    q: torch.Tensor, scales: torch.Tensor, weight: torch.Tensor, weight_scales: torch.Tensor
) -> torch.Tensor:
    if q.is_cuda:
        return torch._scaled_mm(q, weight.T, scales, weight_scales, out_dtype=torch.bfloat16)
    return (q.float() @ weight.float().T * scales * weight_scales).bfloat16()


class RotatedLinear(torch.nn.Module):
    """Approximates x @ weight.T for bf16 x. Both sides of the weight are multiples of 128."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        for side, size in (("in", inputs), ("out", outputs)):
            # A calibrated model has its own smoothing factors in s. The signs in r randomise the rotation.
            self.register_buffer(f"s_{side}", torch.ones(size, device=weight.device))
            self.register_buffer(f"r_{side}", torch.randint(2, (size,), device=weight.device).half() * 2 - 1)
        turned = functional.hadamard(weight.float(), width=WIDTH, pre=[self.r_in])
        turned = functional.hadamard(turned.T, width=WIDTH, pre=[self.r_out]).T
        q, scales = functional.quantize(turned)
        self.register_buffer("weight", q)
        self.register_buffer("weight_scales", scales.view(1, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, scales = functional.hadamard_quantize(x, width=WIDTH, pre=(self.s_in, self.r_in))
        y = fp8_product(q, scales, self.weight, self.weight_scales)
        return functional.hadamard(y, width=WIDTH, post=(self.r_out, self.s_out))


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weight = torch.randn(256, 512, device=device)
    x = torch.randn(16, 512, device=device).bfloat16()
    exact = x.float() @ weight.T
    error = (RotatedLinear(weight)(x) - exact).norm() / exact.norm()
    print(f"relative error on {device}: {error:.3f}")


if __name__ == "__main__":
    main()

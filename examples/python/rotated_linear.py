"""A linear layer with fp8 weights that are stored rotated, as EXL3-style quantisers leave them.

A rotation spreads each outlier over 128 columns, so one fp8 scale serves a whole row of activations.
"""

import torch

import rtkernels.torch as rt

WIDTH = 128
FP8 = torch.float8_e4m3fn


def rotated(matrix: torch.Tensor, *pre: torch.Tensor) -> torch.Tensor:
    out = matrix.new_empty(matrix.shape)
    rt.hadamard(matrix.contiguous(), out, width=WIDTH, pre=pre)
    return out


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
        turned = rotated(rotated(weight.float(), self.r_in).T, self.r_out).T.contiguous()
        self.register_buffer("weight", torch.empty_like(turned, dtype=FP8))
        self.register_buffer("weight_scales", turned.new_empty(1, outputs))
        rt.quantize(turned, self.weight, self.weight_scales[0])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q = torch.empty_like(x, dtype=FP8)
        scales = x.new_empty(x.shape[0], 1, dtype=torch.float32)
        rt.hadamard_quantize(x, q, scales, width=WIDTH, pre=(self.s_in, self.r_in))
        y = fp8_product(q, scales, self.weight, self.weight_scales)
        out = torch.empty_like(y)
        rt.hadamard(y, out, width=WIDTH, post=(self.r_out, self.s_out))
        return out


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weight = torch.randn(256, 512, device=device)
    x = torch.randn(16, 512, device=device).bfloat16()
    exact = x.float() @ weight.T
    error = (RotatedLinear(weight)(x) - exact).norm() / exact.norm()
    print(f"relative error on {device}: {error:.3f}")


if __name__ == "__main__":
    main()

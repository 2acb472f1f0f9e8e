"""What `--format` and `--width` mean: the options of the library's calls, and the manifest that warms them up."""

import dataclasses
from typing import Any, Literal

import torch

from rtkernels.torch import functional

NVFP4_RANGE = 448 * 6  # The largest scale times the largest code.

# For each format, the options that a quantiser and `dequantize` share.
FORMATS: dict[str, dict[str, Any]] = {
    "fp8": {},
    "int8": {},
    "mxfp8": {"format": "mxfp8", "scale_layout": "strided"},
    "int4": {"format": "int4", "group": 32},
    "mxfp4": {"format": "mxfp4", "scale_layout": "strided"},
    "nvfp4": {"format": "nvfp4", "scale_layout": "strided"},
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How both operands of every matrix product are rotated and quantised."""

    format: str
    width: int | Literal["row"]
    native: bool
    """Whether PyTorch multiplies the codes as they are. Otherwise both operands are dequantised first."""

    def width_of(self, n: int) -> int:
        return n if self.width == "row" else self.width

    @property
    def shared_options(self) -> dict[str, Any]:
        return FORMATS[self.format]

    @property
    def weight_options(self) -> dict[str, Any]:
        return self.shared_options | ({"dtype": torch.int8} if self.format == "int8" else {})

    def inv_scale(self, values: torch.Tensor) -> torch.Tensor | None:
        """NVFP4's global scale for rows like these, which takes their largest magnitude, once rotated, to its limit."""
        if self.format != "nvfp4":
            return None
        rotated = functional.hadamard(values.float(), width=self.width_of(values.shape[-1]))
        return NVFP4_RANGE / rotated.abs().max()

    def activation_options(self, n: int) -> dict[str, Any]:
        """For rows of n columns. With any `pad_rows`, the codes and scales are matrices, as a product takes them."""
        pad_rows = 32 if self.native and self.format == "int8" else 1  # torch._int_mm needs more than 16 rows.
        return self.weight_options | {"width": self.width_of(n), "pad_rows": pad_rows}

    def manifest(self, hidden: int, attention: int, mlp: int, eps: float) -> list[str]:
        """A decoder layer's calls, for those lengths of rows. No line has an `m`, so any count of tokens is warm."""
        shared = "".join(f" {name}={value}" for name, value in self.shared_options.items())
        out, q = (" out=i8", " q=i8") if self.format == "int8" else ("", "")

        def quantiser(op: str, n: int) -> str:
            return f"{op} dtype=bf16 n={n} width={self.width_of(n)}{shared}{out}"

        norm = f"{quantiser('rms_norm_quantize', hidden)} eps={eps} round_before_weight=true"
        lines = [
            norm,  # The first layer has no residual to add.
            f"{norm} residual=true",
            quantiser("hadamard_quantize", attention),
            quantiser("act_and_mul_quantize", mlp),
        ]
        if not self.native:
            lines += [f"dequantize dtype=bf16 n={n}{shared}{q}" for n in (hidden, attention, mlp)]
        return lines


def has_product(format: str, device: torch.device) -> bool:
    """Whether the device is an NVIDIA GPU on which PyTorch multiplies that format. fp8 came with Ada."""
    if device.type != "cuda" or torch.version.cuda is None:
        return False
    return format == "int8" or (format == "fp8" and torch.cuda.get_device_capability(device) >= (8, 9))

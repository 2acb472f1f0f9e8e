"""A PyTorch program that a release exports, saved with its inputs and with digests of what the release made of them."""

import hashlib
from pathlib import Path

import torch

import rtkernels
import rtkernels.torch as rt

DIGESTS = "output_digests.txt"
MATRIX = rtkernels.HadamardMatrix([[1, 1, 1, 1], [1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]])

NORM = rt.Recipe("add_residual | layer_norm | quantize group=32")
HEADS = rt.Recipe(query="rms_norm | rope style=neox", key="rope style=interleaved | store scatter=true")


class Program(torch.nn.Module):
    """Every operator but the collectives, whose communicator means nothing in another process."""

    def forward(self, x, factors):
        m, n = x.shape
        rotated, copied, turned = torch.empty_like(x), torch.empty_like(x), x.new_empty(n, m)
        config = rtkernels.Config(block_m=32, block_n=64, num_warps=4, num_stages=2, tma=-1)
        rt.hadamard(x, rotated, width=16, pre=[factors], post=[factors, factors], scale=0.3)
        rt.transpose_copy(rotated, turned, config=config, max_sms=1, pdl=True)
        rt.transpose_add(x, turned)
        rt.copy(x, copied)
        rt.reduce_into(rotated, copied, "max")

        q = [x.new_empty(shape, dtype=torch.float8_e4m3fn) for shape in [(m, n), (m, n), (n, m)]]
        scales, row_scales, amax = x.new_empty(m, n // 32), x.new_empty(m), x.new_zeros(1)
        rt.hadamard_quantize(x, q[0], scales, width=32, pre=[factors], group=32, pow2=True)
        rt.quantize(x, q[1], row_scales, amax_floor=2.5)
        rt.transpose_quantize(x, None, q[2], inv_scale=factors[:1], amax=amax)

        normed, gated, residual = torch.empty_like(x), torch.empty_like(x), x.clone()
        rt.rms_norm(x, factors, normed, eps=1e-5, residual=residual, weight_offset=1)
        rt.act_and_mul(x, normed, gated, activation="gelu_tanh", width=64, matrix=MATRIX)
        codes, code_scales = rt.functional.act_and_mul_quantize(x, normed, format="int4")
        restored = rt.functional.dequantize(codes, code_scales, dtype=x.dtype, format="int4")
        int8, _ = rt.functional.rms_norm_quantize(gated, factors, dtype=torch.int8, width=16)
        fused = normed, gated, residual, restored, int8, rt.functional.transpose(rt.functional.hadamard(x, width=16))
        return rotated, copied, turned, *q, scales, row_scales, amax, *fused, *self.recipes(x, factors)

    def recipes(self, x, factors):
        normed = NORM(x, residual=x * x, weight=factors)
        routed = rt.functional.route(x, 2, renormalize=True, layout="packed", x=x, recipe="store scatter=true")
        heads, cache, order = x.view(-1, 2, 32), torch.zeros_like(x).view(-1, 2, 32), routed.rows[:, 0] % 4
        slots = torch.arange(len(x), device=x.device).flip(0)
        turned = HEADS(
            cos_sin=x[:, :32], positions=order, slots=slots, query={"x": heads}, key={"x": heads, "out": cache}
        )
        return normed.q, routed.weights, routed.out, turned.query.out, cache, rt.functional.tensor_scale(x)


def digests(outputs: tuple[torch.Tensor, ...]) -> list[str]:
    return [hashlib.sha256(output.cpu().view(torch.uint8).numpy()).hexdigest() for output in outputs]


def save(path: Path) -> None:
    torch.manual_seed(0)
    inputs = (torch.randn(4, 64), torch.randn(64))
    program = torch.export.export(Program(), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names the files of the machine that exports.
    torch.export.save(program, path, extra_files={DIGESTS: "\n".join(digests(Program()(*inputs)))})


def load(path: Path) -> tuple[torch.export.ExportedProgram, list[str]]:
    extra_files = {DIGESTS: ""}
    return torch.export.load(path, extra_files=extra_files), extra_files[DIGESTS].split()

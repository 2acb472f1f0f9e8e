"""The sections for the fused row kernels, on the sizes of real models, beside torch.compile and Humming."""

import concurrent.futures
import dataclasses
import functools
import importlib.util
import multiprocessing
import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import rtkernels
from cases import COMPILED, FP8, quantize_in_torch, random, sylvester_128
from harness import Buffers, Kernel, Row, recorded, rotation, time_us

TOKENS = (8192, 512, 16)
SWEPT_TOKENS = (1, 4, 16, 32, 33, 128, 256, 257, 1024, 1025, 2048, 8192)  # Both sides of each change of kernel.
HIDDEN_SIZES = (2880, 4096, 5120, 7168, 8192)  # gpt-oss, Llama 3 8B, Qwen3 32B, DeepSeek V3, Llama 3 70B
MLP_SIZES = (2048, 11008, 14336, 18944, 28672)  # DeepSeek V3's experts, Llama 2 7B, Llama 3 8B, Qwen2 7B, Llama 3 70B
MOST_CONTEXTS = 6  # Each process that compiles a rival takes some of the GPU's memory.
SILU_IN_CUDA = "__fdividef(a, 1.0f + __expf(-a)) * b"


@dataclasses.dataclass(frozen=True)
class Job:
    """A residual and a norm, or silu(gate) * up; a rotation; and fp8 in groups, per row (0) or not at all (None)."""

    source: str
    n: int
    width: int = 1
    group: int | None = 0

    @property
    def name(self) -> str:
        sink = [] if self.group is None else [f"fp8 per {self.group or 'row'}"]
        rotation = [f"H{self.width}"] if self.width > 1 else []
        return ", ".join(["add, norm" if self.source == "norm" else "silu", *rotation, *sink])

    def problem(self, m: int) -> str:
        op = "rms_norm" if self.source == "norm" else "act_and_mul"
        sink = "" if self.group is None else f"_quantize group={self.group}"
        return f"{op}{sink} dtype=bf16 m={m} n={self.n} width={self.width}" + " residual=true" * (self.source == "norm")

    def tensors(self, m: int) -> Buffers:
        n = self.n
        if self.source == "norm":
            inputs = (random("bf16", m, n), random("bf16", m, n), random("bf16", n))
        else:
            inputs = (random("bf16", m, 2 * n),)
        if self.group is None:
            return (*inputs, random("bf16", m, n))
        return (*inputs, random("e4m3", m, n), random("f32", m, -(-n // (self.group or n))))

    def ours(self, *tensors: Tensor, **launch: Any) -> None:
        options = {"width": self.width, **launch} | ({} if self.group is None else {"group": self.group})
        if self.source == "norm":
            x, residual, weight, *outputs = tensors
            norm = rtkernels.rms_norm if self.group is None else rtkernels.rms_norm_quantize
            norm(x, weight, *outputs, residual=residual, **options)
        else:
            gated = rtkernels.act_and_mul if self.group is None else rtkernels.act_and_mul_quantize
            gated(*tensors[0].chunk(2, 1), *tensors[1:], **options)

    def _in_torch(self, matrix: Tensor, *tensors: Tensor) -> None:
        if self.source == "norm":
            x, residual, weight, *outputs = tensors
            h = residual.add_(x).float()
            v = (h * torch.rsqrt(h.square().mean(1, keepdim=True) + 1e-6) * weight).to(x.dtype)
        else:
            both, *outputs = tensors
            v = torch.nn.functional.silu(both[:, : self.n]) * both[:, self.n :]
        if self.width > 1:
            v = (v.to(matrix.dtype).view(-1, self.width) @ matrix).view(v.shape)
        if self.group is None:
            outputs[0].copy_(v)
        else:
            quantize_in_torch(v, *outputs)

    def in_torch(self, device: str) -> Kernel:
        """The matrix is made here, so that a compiled graph does not make it again in every call."""
        return functools.partial(self._in_torch, sylvester_128(torch.device(device)))

    def by_humming(self, both: Tensor, out: Tensor, scales: Tensor | None = None, pdl: bool = False) -> None:
        from humming.ops import process_input

        options: dict[str, Any] = {"hadamard_block_size": self.width} if self.width > 1 else {}
        if self.group:
            options |= {"quant_mode": "dynamic_group", "quant_group_size": self.group, "group_scales": scales}
        elif self.group == 0:
            options |= {"quant_mode": "dynamic_token", "token_scales": scales}
        options["quant_dtype"] = "float8e4m3" if out.dtype == FP8 else None
        process_input(
            both, outputs=out, activation_type="binary_split", activation_impl=SILU_IN_CUDA, use_pdl=pdl, **options
        )

    def rivals(self, device: str) -> dict[str, Kernel]:
        """Humming has no norm."""
        torch.compiler.reset()
        options = {"autotune_local_cache": False}  # Or what was chosen while workers shared the GPU would be kept.
        found = {COMPILED: torch.compile(self.in_torch(device), dynamic=False, fullgraph=True, options=options)}
        if self.source == "silu" and importlib.util.find_spec("humming"):
            found |= {"humming": self.by_humming, "humming pdl": functools.partial(self.by_humming, pdl=True)}
        return found


def jobs() -> list[Job]:
    sinks = ((1, None), (1, 0), (1, 128), (128, 0), (128, 128))
    listed = [Job("norm", n, *sink) for sink in sinks[:4] for n in HIDDEN_SIZES]
    listed += [Job("silu", n, *sink) for sink in sinks for n in MLP_SIZES]
    return [job for job in listed if job.n % max(job.width, job.group or 1) == 0]


def _compile_rivals(job: Job, counts: tuple[int, ...], device: str) -> None:
    torch.cuda.set_device(device)
    for m in counts:
        with torch.device(device), recorded({"case": job.name}, "rivals, ahead of time"):
            for rival in job.rivals(device).values():
                rival(*job.tensors(m))


def measure(job: Job, m: int, device: str) -> Row:
    row: Row = {"case": job.name, "n": job.n, "rows": m, "problem": job.problem(m), "times": {}}
    torch.cuda.empty_cache()  # The pools of earlier graphs.
    with recorded(row, "rtkernels"):
        with torch.device(device):
            sets = rotation(job.tensors(m))
        row["copy_us"] = rtkernels.report.bench(row["problem"], device)["copy_us"]
        contenders = {"rtkernels": job.ours, "rtkernels pdl": functools.partial(job.ours, pdl=True)}
        for name, kernel in (contenders | job.rivals(device)).items():
            with recorded(row, name):
                row["times"][name] = time_us(kernel, sets)
        row["fraction_of_copy"] = round(row["copy_us"] / row["times"]["rtkernels"], 3)
    return row


def measure_all(chosen: list[Job], counts: tuple[int, ...], device: str) -> Iterator[Row]:
    workers = min(len(os.sched_getaffinity(0)) - 1, len(chosen), MOST_CONTEXTS) or 1
    with concurrent.futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        pending = pool.map(functools.partial(_compile_rivals, counts=counts, device=device), chosen)
        rtkernels.warm_up([job.problem(m) for job in chosen for m in counts], device)
        list(pending)
    return (measure(job, m, device) for job in chosen for m in counts)


def rows(options: Namespace) -> Iterator[Row]:
    return measure_all(jobs(), TOKENS, options.device)


def tokens(options: Namespace) -> Iterator[Row]:
    """From one token to a long prompt, for what Llama 3 8B and DeepSeek V3 do before each fp8 product."""
    chosen = [Job("norm", 4096), Job("silu", 14336), Job("norm", 7168, group=128), Job("silu", 2048, group=128)]
    return measure_all(chosen, SWEPT_TOKENS, options.device)

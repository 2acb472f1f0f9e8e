"""The sections for attention's input, the experts and the stages of other kinds of model, beside torch.compile."""

import concurrent.futures
import dataclasses
import multiprocessing
import os
from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

import rtkernels
import steps
from cases import COMPILED, quantize_in_torch
from harness import Row, recorded
from step_timer import StepTimer, copy_us

TOKENS = (1, 16, 128, 512, 8192)


@dataclasses.dataclass(frozen=True)
class Job:
    step: steps.Step
    in_torch: Callable[..., object] | None = None  # It takes the step's tensors by name, and writes its outputs.
    tokens: tuple[int, ...] = TOKENS


def _attention_in_torch(**t: Tensor) -> None:
    cos, sin = t["cos_sin"][t["positions"]][:, None].chunk(2, -1)

    def turned(branch: str) -> Tensor:
        a, b = F.rms_norm(t[f"{branch}.x"], (128,), t[f"{branch}.weight"], 1e-6).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    t["query.out"].copy_(turned("query"))
    for branch, rows in (("key", turned("key")), ("value", t["value.x"])):
        cache = t[f"{branch}.q"]
        cache.flatten(0, 1)[t["slots"]] = (rows / t[f"{branch}.static_scale"]).clamp(-448, 448).to(cache.dtype)


def _layer_norm_in_torch(x: Tensor, weight: Tensor, bias: Tensor, out: Tensor) -> None:
    out.copy_(F.layer_norm(x, weight.shape, weight, bias))


def _modulated_in_torch(x: Tensor, weight: Tensor, **t: Tensor) -> None:
    sums = t["residual_out"].copy_(x * t["residual_gate"] + t["residual"])
    quantize_in_torch(
        F.layer_norm(sums, weight.shape, weight) * (1 + t["mod_scale"]) + t["mod_shift"], t["q"], t["scales"]
    )


def _gelu_in_torch(x: Tensor, act_bias: Tensor, out: Tensor) -> None:
    out.copy_(F.gelu(x + act_bias))


def _map_in_torch(x: Tensor, weight: Tensor, **t: Tensor) -> None:
    v = F.rms_norm(t["residual_out"].copy_(x + t["residual"]), weight.shape, weight, 1e-6)
    quantize_in_torch((v * 0.5 + 1).clamp(-6, 6), t["q"], t["scales"])


def _one_scale_in_torch(x: Tensor, static_scale: Tensor, q: Tensor) -> None:
    q.copy_((x / static_scale.copy_(x.abs().amax() / 448)).clamp(-448, 448))


ONE_SCALE = steps.rows("quantize like=vllm_static", 4096, name="one scale for the tensor, 4096")
_MODULATED = "add_residual | {} | modulate | quantize"

JOBS = {
    "attention": [
        Job(steps.attention(), _attention_in_torch),
        Job(steps.attention(fp8_q=True)),
        Job(steps.attention(norm=False)),
        Job(steps.attention(cache="bf16", dtype="f16")),
        Job(steps.attention(64, 16, 64)),
        Job(steps.attention(16, 4, 256)),
        Job(steps.attention(cache="rotated")),
        Job(steps.latent_attention()),
    ],
    "experts": [
        *(Job(steps.route(*size, skew=skew)) for size in ((128, 2048), (256, 7168)) for skew in (0, 3)),
        *(Job(steps.route(*size, row_major=True)) for size in ((128, 2048), (256, 7168))),
        Job(steps.route(256, 7168, grouped=True)),
        Job(steps.route(128, 2048, layout="sorted")),
        Job(steps.counted(128, 512, 768), tokens=(128,)),
        Job(steps.counted(32, 512, 2048), tokens=(1024, 12800)),
        *(Job(steps.combine(n)) for n in (2048, 7168)),
    ],
    "stages": [
        Job(steps.rows("rms_norm", 4096)),
        Job(steps.rows("layer_norm", 4096, vectors="bias"), _layer_norm_in_torch),
        Job(steps.rows(_MODULATED.format("rms_norm"), 3072, vectors="residual_gate")),
        Job(steps.rows(_MODULATED.format("layer_norm"), 3072, vectors="residual_gate"), _modulated_in_torch),
        Job(steps.rows("act activation=gelu", 5120, vectors="act_bias"), _gelu_in_torch),
        *(Job(steps.rows(f"act activation={name}", 5120)) for name in ("gelu_tanh", "quick_gelu", "relu2")),
        Job(steps.rows("add_residual | rms_norm | quantize", 4096)),
        Job(
            steps.rows('add_residual | rms_norm | map f="min(max(v * 0.5 + 1, -6), 6)" | quantize', 4096), _map_in_torch
        ),
        Job(ONE_SCALE, _one_scale_in_torch),
    ],
}


def _compiled(in_torch: Callable[..., object]) -> Callable[..., object]:
    torch.compiler.reset()
    return torch.compile(in_torch, dynamic=False, fullgraph=True, options={"autotune_local_cache": False})


def _compile_rival(section: str, at: int, m: int, device: str) -> None:
    job = JOBS[section][at]
    torch.cuda.set_device(device)
    with recorded({"case": job.step.name}, "the rival, ahead of time"):
        _compiled(job.in_torch)(**StepTimer(job.step, m, device).sets[0])


def measure(job: Job, m: int, device: str, rivals: bool = True) -> Row:
    row: Row = {"case": job.step.name, "rows": m, "times": {}}
    torch.cuda.empty_cache()
    with recorded(row, "rtkernels"):
        timer, times = StepTimer(job.step, m, device), row["times"]
        if job.step is ONE_SCALE:
            quantize = rtkernels.Recipe(job.step.text)

            def both(x: Tensor, static_scale: Tensor, q: Tensor, pdl: bool = False) -> None:
                rtkernels.tensor_scale(x, static_scale, pdl=pdl)
                quantize(x, static_scale=static_scale, q=q, pdl=pdl)

            row["copy_us"] = copy_us(timer.bytes * 5 // 3, device)  # x is read twice.
            times |= {"rtkernels": timer.time(both), "rtkernels pdl": timer.time(lambda **t: both(**t, pdl=True))}
        else:
            row["copy_us"] = timer.copy()
            times |= {"rtkernels": timer.plain(), "rtkernels pdl": timer.plain(pdl=True)}
        row["fraction_of_copy"] = round(row["copy_us"] / times["rtkernels"], 3)
        if rivals and job.in_torch is not None:
            with recorded(row, COMPILED):
                times[COMPILED] = timer.time(_compiled(job.in_torch))
    return row


def _section(name: str) -> Callable[[Namespace], Iterator[Row]]:
    def rows(options: Namespace) -> Iterator[Row]:
        jobs, workers = JOBS[name], min(len(os.sched_getaffinity(0)), 12)
        rtkernels.warm_up([job.step.line.format(m=m) for job in jobs for m in job.tokens], options.device)
        with concurrent.futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            for at, job in enumerate(jobs):
                for m in job.tokens if job.in_torch else ():
                    pool.submit(_compile_rival, name, at, m, options.device)
        return (measure(job, m, options.device) for job in jobs for m in job.tokens)

    return rows


attention, experts, stages = map(_section, JOBS)

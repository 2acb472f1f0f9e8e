"""The section on a process that has no manifest and a cold cache, and on tuning the manifest that it records.

`stalls.py MEASUREMENT DEVICE` takes one measurement in this process.
"""

import json
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch

import rtkernels
from overheads import Row, json_from
from rtkernels.torch import Recipe

TOKENS = (1, 7, 50, 200, 900, 3000, 9000)
STALL_MS = 20
STEP = "add_residual | rms_norm | quantize"

# What a layer of Qwen3-8B with fp8 records.
MODEL = [
    "rms_norm_quantize dtype=bf16 heads=1 n=4096",
    "rms_norm_quantize dtype=bf16 heads=1 n=4096 residual=true",
    "rms_norm dtype=bf16 heads=32 n=128",
    "rms_norm dtype=bf16 heads=8 n=128",
    "quantize dtype=bf16 heads=1 n=4096",
    "act_and_mul_quantize dtype=bf16 heads=1 n=12288",
]


def _call(recipe: str, tokens: int, n: int) -> Callable[[], object]:
    x, residual = torch.ones(2, tokens, n, dtype=torch.bfloat16, device="cuda").unbind()
    tensors = {"residual": residual, "weight": x[0].clone()}
    step = Recipe(recipe)
    outputs = {"q": torch.empty_like(x, dtype=torch.float8_e4m3fn), "scales": torch.empty(tokens, 1, device="cuda")}
    return partial(step, x, **tensors, **outputs, residual_out=residual)


def _host_us(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def _kernels_of(calls: list[Callable[[], object]]) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for call in calls:
            call()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if event.name.startswith("rms_norm")]


def growing_batches() -> Row:
    """The calls go on until the last kernel is loaded. Those kernels must be the ones that a warm-up gives."""
    calls = [_call(STEP, tokens, 4096) for tokens in TOKENS]
    start = time.perf_counter()
    first_ms = [_host_us(call) / 1e3 for call in calls]
    loads, settled, slowest_ms = 0, 0.0, 0.0
    while time.perf_counter() - start < 6:
        slowest_ms = max(slowest_ms, *(_host_us(call) / 1e3 for call in calls))
        torch.cuda.synchronize()
        if rtkernels.stats().loads > loads:
            loads, settled = rtkernels.stats().loads, time.perf_counter() - start
    reached = _kernels_of(calls)
    rtkernels.warm_up(rtkernels.used_problems())
    stalls = sum(ms > STALL_MS for ms in [*first_ms, slowest_ms])
    is_best = len(reached) == len(calls) and reached == _kernels_of(calls)
    return {
        "stalls": stalls,
        "first_ms": first_ms[0],
        "slowest_later_ms": max(*first_ms[1:], slowest_ms),
        "seconds_to_best": settled,
        "met": stalls == 1 and is_best and settled < 5,
    }


def warm_calls_meanwhile() -> Row:
    warm = _call(STEP, 16, 4096)
    cold = [_call(STEP, 16, n) for n in range(2048, 16384, 1280)]
    warm()
    rtkernels.warm_up(rtkernels.used_problems())

    def times() -> list[float]:
        found = []
        for _ in range(500):
            found += [_host_us(warm) for _ in range(200)]
            torch.cuda.synchronize()
        return sorted(found)

    quiet = times()
    for call in cold:
        call()
    compiles = rtkernels.stats().compiles
    busy = times()
    return {
        "quiet_median_us": statistics.median(quiet),
        "median_us": statistics.median(busy),
        "99.9th_us": busy[len(busy) * 999 // 1000],
        "compiled_meanwhile": rtkernels.stats().compiles - compiles,
        "met": busy[len(busy) * 999 // 1000] < 1000 and statistics.median(busy) < 1.1 * statistics.median(quiet),
    }


def tuning_a_model() -> Row:
    start = time.perf_counter()
    results = rtkernels.autotune(MODEL)
    seconds = time.perf_counter() - start
    gains = [result.default_us / result.best_us for result in results]
    return {
        "problems": len(results),
        "configs_tried": sum(result.tried for result in results),
        "seconds": seconds,
        "best_gain": max(gains),
        "met": seconds < 60,
    }


MEASUREMENTS = {measure.__name__: measure for measure in (growing_batches, warm_calls_meanwhile, tuning_a_model)}


def stalls(options: Namespace) -> Iterator[Row]:
    for name in MEASUREMENTS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, name, options.device]
            fresh = {"RTK_CACHE_DIR": folder, "RTK_TUNING_FILE": f"{folder}/tuning.json"}
            yield {"case": name.replace("_", " ")} | json_from(command, **fresh)


if __name__ == "__main__":
    torch.cuda.set_device(sys.argv[2])
    print(json.dumps(MEASUREMENTS[sys.argv[1]]()))

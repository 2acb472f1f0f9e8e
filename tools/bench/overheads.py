"""The sections that time the host.

`overheads.py forms [DEVICE]` prints the host time of the plain functions, the operators, the functional forms and
recipes. `cold` and `disk` are the measurements that need a fresh process.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import render
import rtkernels

Row = dict[str, Any]

CALLS = 200  # Few enough that the driver's queue never fills.
ROUNDS = 15
OPERATOR_TARGET_US = 8
COLD_TARGET = 0.7
DISK_TARGET_MS = 2
FIRST_PROBLEM = "copy dtype=u8 n=4096"
DISK_PROBLEMS = [f"transpose_copy dtype={dtype} m=8192 n=8192" for dtype in ("e4m3", "bf16", "f32")] + [
    "hadamard_quantize dtype=bf16 m=8192 n=5120 width=128 pre=f32,f16"
]


def _elapsed_ms(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - start) * 1e3


def json_from(command: list[str], **environment: str) -> Row:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr[-300:]}")
    return json.loads(done.stdout)


def _host_times(row: Row, calls: dict[str, Callable[[], object]], device: str) -> Row:
    """Adds the median microseconds of each call. They take turns, so that a busy spell slows all alike."""
    import torch

    from harness import recorded

    # On a CPU there is no queue to start, and a short round is less often interrupted.
    count, repeats = (CALLS // 10, ROUNDS * 10) if device == "cpu" else (CALLS, ROUNDS)

    def one_round(call: Callable[[], object]) -> float:
        if device != "cpu":
            torch.cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) * 1e6 / count

    rounds: dict[str, list[float]] = {}
    for name, call in calls.items():
        with recorded(row, name):
            call()
            rounds[name] = []
    for _ in range(repeats):
        for name, times in rounds.items():
            times.append(one_round(calls[name]))
    return row | {"times": {name: statistics.median(times) for name, times in rounds.items()}}


def _forms(device: str) -> Iterator[Row]:
    """Each op as the plain function, the operator and the functional form, on tensors too small to take any time.

    `torch.ops` is the operator as a compiled graph calls it, through the dispatcher.
    """
    import torch

    import rtkernels.torch as rt
    from rtkernels.torch import functional

    with torch.device(device):
        x, out, turned = (torch.ones(shape, dtype=torch.bfloat16) for shape in [(4, 128), (4, 128), (128, 4)])
        q, scales, pre = torch.empty(4, 128, dtype=torch.float8_e4m3fn), torch.empty(4, 1), [torch.ones(128)]
    cases = [
        ("transpose_copy", functional.transpose, (turned,), {}, ()),
        ("hadamard", functional.hadamard, (out,), {"width": 128}, (128, [], [], 0.0)),
        ("quantize", functional.quantize, (q, scales), {}, (0, 0.0, False)),
        (
            "hadamard_quantize",
            functional.hadamard_quantize,
            (q, scales),
            {"width": 128, "pre": pre},
            (128, pre, 0.0, 0, 0.0, False),
        ),
    ]
    for name, returning, outputs, options, in_schema in cases:
        calls = {
            "rtkernels": partial(getattr(rtkernels, name), x, *outputs, **options),
            "operator": partial(getattr(rt, name), x, *outputs, **options),
            "torch.ops": partial(getattr(torch.ops.rtkernels, name).default, x, *outputs, *in_schema, [0]),
            "functional": partial(returning, x, **options),
        }
        row = _host_times({"case": f"host time of {name}"}, calls, device)
        met = row["times"]["operator"] - row["times"]["rtkernels"] <= OPERATOR_TARGET_US
        yield row | {"target": f"operator {OPERATOR_TARGET_US} us more", "met": met}


def _recipes(device: str) -> Iterator[Row]:
    """A recipe that writes into given tensors beside `copy_`, and two that allocate beside PyTorch's own norm."""
    import torch

    import rtkernels.torch as rt

    x, residual, out = torch.ones(3, 4, 128, dtype=torch.bfloat16, device=device).unbind()
    weight = x[0].clone()
    calls = {
        "copy_": partial(out.copy_, x),
        "rtkernels": partial(rtkernels.Recipe("rms_norm"), x, weight=weight, out=out),
        "rtkernels.torch": partial(rt.Recipe("rms_norm"), x, weight=weight, out=out),
    }
    yield _host_times({"case": "host time of a recipe"}, calls, device)
    calls = {
        "eager": partial(torch.nn.functional.rms_norm, x, weight.shape, weight, 1e-6),
        "rtkernels.torch": partial(rt.Recipe("rms_norm"), x, weight=weight),
        "three stages": partial(rt.Recipe("add_residual | rms_norm | quantize"), x, residual=residual, weight=weight),
    }
    yield _host_times({"case": "host time of a recipe that allocates"}, calls, device)


def python(options: Namespace) -> Iterator[Row]:
    import torch

    from cases import transpose

    case = transpose("copy", "bf16", 64, 128)
    with torch.device(options.device):
        src, dst = case.tensors()
    kernels = {"rtkernels": case.ours, "eager": case.peers["eager"]}
    if src.is_cuda:
        kernels["triton"] = case.peers["triton"]
    calls = {name: partial(kernel, src, dst) for name, kernel in kernels.items()}
    row = _host_times({"case": "host time of a call"}, calls, options.device)
    yield row | {"target": "1x eager", "met": row["times"]["rtkernels"] <= row["times"]["eager"]}
    yield from _forms(options.device)
    yield from _recipes(options.device)


def _cold(device: str) -> Row:
    import torch

    kernels = {"rtkernels": rtkernels.transpose_copy}
    if device != "cpu":
        import triton_peer

        torch.cuda.set_device(device)
        kernels["triton"] = triton_peer.transpose
    dtypes = (torch.float64, torch.float32, torch.bfloat16, torch.uint8)
    pairs = [torch.empty(2, 4096, 4096, dtype=dtype, device=device).unbind() for dtype in dtypes]
    row = {}
    for name, kernel in kernels.items():
        first, *rest = (_elapsed_ms(kernel, *pair) for pair in pairs)
        row |= {f"{name}_ms": statistics.median(rest), f"{name}_first_ms": first}
    if "triton" in kernels:
        ratio = row["rtkernels_ms"] / row["triton_ms"]
        row |= {"of_triton": ratio, "target": COLD_TARGET, "met": ratio <= COLD_TARGET}
    return row


def _disk(device: str) -> Row:
    rtkernels.warm_up([FIRST_PROBLEM], device)  # Starts the driver, which is no cost of a kernel.
    before = rtkernels.stats()
    total_ms = _elapsed_ms(rtkernels.warm_up, DISK_PROBLEMS, device)
    after = rtkernels.stats()
    kernels = after.loads - before.loads
    each = total_ms / kernels
    met = each <= DISK_TARGET_MS and after.compiles == 0
    return {"kernels": kernels, "ms_a_kernel": each, "compiles": after.compiles, "target": DISK_TARGET_MS, "met": met}


def cold(options: Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        fresh = {"RTK_CACHE_DIR": f"{folder}/rtk", "TRITON_CACHE_DIR": f"{folder}/triton", "CUDA_CACHE_DISABLE": "1"}
        yield {"case": "compile one transpose"} | json_from([sys.executable, __file__, "cold", options.device], **fresh)


def disk(options: Namespace) -> Iterator[Row]:
    command = [sys.executable, __file__, "disk", options.device]
    json_from(command)  # Fills the cache.
    yield {"case": "warm up from disk"} | json_from(command)


def host(options: Namespace) -> Iterator[Row]:
    done = subprocess.run([options.host_bench, options.device], capture_output=True, text=True, timeout=120)
    for name, value in json.loads(done.stdout or "{}").items():  # Even a run that fails prints what it has.
        yield {"case": name, "value": value}
    if done.returncode != 0:
        raise RuntimeError(f"{options.host_bench} exited with {done.returncode}: {done.stderr[-300:]}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("measurement", nargs="?", default="forms", choices=["forms", "cold", "disk"])
    parser.add_argument("device", nargs="?", default="cpu")
    chosen = parser.parse_args()
    if chosen.measurement == "forms":
        print(render.table([*_forms(chosen.device), *_recipes(chosen.device)]))
    else:
        print(json.dumps({"cold": _cold, "disk": _disk}[chosen.measurement](chosen.device)))

"""The sections that time the host. As a program, it takes one of the measurements that need a fresh process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import rtkernels

Row = dict[str, Any]

CALLS = 200  # Few enough that the driver's queue never fills.
ROUNDS = 15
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


def _json_from(command: list[str], **environment: str) -> Row:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr[-300:]}")
    return json.loads(done.stdout)


def python(options: Namespace) -> Iterator[Row]:
    import torch

    from cases import transpose
    from harness import recorded

    case = transpose("copy", "bf16", 64, 128)
    with torch.device(options.device):
        src, dst = case.tensors()
    kernels = {"rtkernels": case.ours, "eager": case.peers["eager"]}
    if src.is_cuda:
        kernels["triton"] = case.peers["triton"]

    def one_round(kernel: Callable[..., object]) -> float:
        if src.is_cuda:
            torch.cuda.synchronize()
        return _elapsed_ms(lambda: [kernel(src, dst) for _ in range(CALLS)]) * 1e3 / CALLS

    row: Row = {"case": "host time of a call", "times": {}}
    for name, kernel in kernels.items():
        with recorded(row, name):
            row["times"][name] = statistics.median(one_round(kernel) for _ in range(ROUNDS))
    yield row | {"target": "1x eager", "met": row["times"]["rtkernels"] <= row["times"]["eager"]}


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
        yield {"case": "compile one transpose"} | _json_from(
            [sys.executable, __file__, "cold", options.device], **fresh
        )


def disk(options: Namespace) -> Iterator[Row]:
    command = [sys.executable, __file__, "disk", options.device]
    _json_from(command)  # Fills the cache.
    yield {"case": "warm up from disk"} | _json_from(command)


def host(options: Namespace) -> Iterator[Row]:
    done = subprocess.run([options.host_bench, options.device], capture_output=True, text=True, timeout=120)
    for name, value in json.loads(done.stdout or "{}").items():  # Even a run that fails prints what it has.
        yield {"case": name, "value": value}
    if done.returncode != 0:
        raise RuntimeError(f"{options.host_bench} exited with {done.returncode}: {done.stderr[-300:]}")


if __name__ == "__main__":
    print(json.dumps({"cold": _cold, "disk": _disk}[sys.argv[1]](sys.argv[2])))

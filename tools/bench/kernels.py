"""The sections that time kernels. Each yields rows."""

import concurrent.futures
import functools
import multiprocessing
import os
from argparse import Namespace
from collections.abc import Iterator

import torch

import cases
import rtkernels
from cases import COMPILED, Case
from harness import Kernel, Row, recorded, rotation, time_us
from rows import Job

CASES = {"transposes": cases.transposes, "hadamard": cases.rotations}
PEER_MARGIN = 0.98
COPY_TARGET = 0.93


def _peer(case: Case, name: str) -> Kernel:
    if name != COMPILED:
        return case.peers[name]
    torch.compiler.reset()
    # Or the block sizes that were chosen while the workers fought over the GPU would be kept.
    return torch.compile(case.peers[name], dynamic=False, fullgraph=True, options={"autotune_local_cache": False})


def listed(section: str, device: str) -> list[Case]:
    with torch.device(device):
        return CASES[section]()


def _compile_peers(section: str, index: int, device: str) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)
    case = listed(section, device)[index]
    with torch.device(device):
        tensors = case.tensors()
    for name in case.peers.keys() - {"eager"}:
        with recorded({"case": case.name}, f"{name}, ahead of time"):
            _peer(case, name)(*tensors)


def fill_caches(sections: list[str], device: str) -> None:
    """Compiles every peer in worker processes, and ours meanwhile. The workers are gone before anything is timed."""
    jobs = [(name, *job) for name in reversed(CASES) if name in sections for job in enumerate(listed(name, device))]
    if not jobs:
        return
    workers = min(len(os.sched_getaffinity(0)) - 1, 14) or 1
    with concurrent.futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        pending = [pool.submit(_compile_peers, name, index, device) for name, index, case in jobs if case.peers]
        with recorded({}, "warm_up"):
            rtkernels.warm_up([case.problem for _, _, case in jobs], device)
        with recorded({}, "starting torch.compile"):
            torch.compile(lambda x: x + 1)(torch.ones(8, device=device))
        for job in pending:
            job.result()


def _own_timing(problem: str, device: str) -> Row:
    report = rtkernels.report.bench(problem, device)
    return {key: report[key] for key in ("us", "copy_us", "fraction_of_copy", "config") if key in report}


def _measure(case: Case, device: str) -> Row:
    """`us` and `copy_us` come from the library's timer; `times`, ours included, from the harness."""
    row: Row = {"case": case.name, "problem": case.problem, "target": case.target, "times": {}}
    times = row["times"]
    torch.cuda.empty_cache()  # The pools of earlier graphs.
    with recorded(row, "bench"):
        row |= _own_timing(case.problem, device)
    with recorded(row, "rtkernels"):
        with torch.device(device):
            sets = rotation(case.tensors())
        times["rtkernels"] = time_us(case.ours, sets)
        for name in case.peers:
            with recorded(row, name):
                times[name] = time_us(_peer(case, name), sets)
    if "rtkernels" not in times or "us" not in row:
        return row

    leads = {name: us / times["rtkernels"] for name, us in times.items() if name != "rtkernels"}
    met = row["fraction_of_copy"] >= (case.target or 0)
    if leads:
        row["vs_best_peer"] = round(min(leads.values()), 3)
        met &= row["vs_best_peer"] >= PEER_MARGIN
    if case.lead:
        name, least = case.lead
        row["target"] = f"{case.target or ''} {least}x {name}".strip()
        met &= leads.get(name, 0) >= least
    return row | {"met": met}


def transposes(options: Namespace) -> Iterator[Row]:
    return (_measure(case, options.device) for case in listed("transposes", options.device))


def hadamard(options: Namespace) -> Iterator[Row]:
    return (_measure(case, options.device) for case in listed("hadamard", options.device))


def _fused_on_cpu(m: int = 2048) -> list[Case]:
    jobs = [Job("norm", 5120, *sink) for sink in ((1, None), (1, 0), (128, None), (128, 0))]
    jobs += [Job("silu", 5120, width, group) for width in (1, 128) for group in (None, 0, 128)]
    return [
        Case(
            f"{job.name} {m}x{job.n}",
            job.problem(m),
            functools.partial(job.tensors, m),
            job.ours,
            {"eager": job.in_torch("cpu")},
            0.5,
            ("eager", 3),
        )
        for job in jobs
    ]


def cpu(options: Namespace) -> Iterator[Row]:
    rtkernels.warm_up(["copy dtype=u8 n=1"], "cpu")  # Fails once, not once a row, if there is no CPU backend.
    return (_measure(case, "cpu") for case in cases.on_cpu() + _fused_on_cpu())


def _grouped_against_loop(device: str, count: int = 64, side: int = 256) -> Row:
    with torch.device(device):
        pairs = rotation((cases.random("bf16", count, side, side), cases.random("bf16", count, side, side)))
    sets = []
    for src, dst in pairs:
        table = [[a.data_ptr(), b.data_ptr(), side, side, side, side] for a, b in zip(src, dst, strict=True)]
        sets.append((src, dst, torch.tensor(table, device=device)))

    def loop(src: torch.Tensor, dst: torch.Tensor, table: torch.Tensor) -> None:
        for a, b in zip(src, dst, strict=True):
            rtkernels.transpose_copy(a, b)

    grouped = time_us(lambda src, dst, table: rtkernels.grouped_transpose(table, dtype="bf16"), sets)
    looped = time_us(loop, sets)
    times = {"rtkernels": grouped, "loop": looped}
    return {"times": times, "vs_best_peer": round(looped / grouped, 3), "met": looped >= 3 * grouped}


def copies(options: Namespace) -> Iterator[Row]:
    with_target = (
        "copy dtype=bf16 m=8192 n=8192",
        "reduce_into dtype=bf16 m=8192 n=4096 op=add",
        "reduce_into dtype=f32 m=4096 n=4096 op=max",
        "grouped_transpose dtype=bf16 count=16 m=2048 n=2048",
    )
    others = (
        "copy dtype=u8 batch=64 m=1024 n=1001 layout=unaligned",
        "copy dtype=bf16 m=8192 n=8192 tma=true",
        "reduce_into dtype=bf16 m=8192 n=4096 op=add tma=true",
        "grouped_transpose dtype=bf16 count=16 m=2048 n=2048 workspace=true tma=true",
        "transpose_copy dtype=bf16 m=8192 n=8192 tma=true",
        "transpose_add dtype=bf16 m=8192 n=8192 tma=true",
    )
    for problem in with_target + others:
        row: Row = {"case": problem}
        with recorded(row, "bench"):
            row |= _own_timing(problem, options.device)
            if problem in with_target:
                row |= {"target": COPY_TARGET, "met": row["fraction_of_copy"] >= COPY_TARGET}
        yield row
    row = {"case": "grouped_transpose dtype=bf16 count=64 m=256 n=256", "target": "3x loop"}
    with recorded(row, "loop"):
        row |= _grouped_against_loop(options.device)
    yield row


def all_reduce(options: Namespace) -> Iterator[Row]:
    """The ranks are streams of one GPU. The `host` section times the bare protocol."""
    for world in (2, 4, 8):
        row: Row = {"case": f"all_reduce dtype=bf16 n=8192 world={world}"}
        with recorded(row, "bench"):
            row["us"] = _own_timing(row["case"], options.device)["us"]
        yield row


def frozen(options: Namespace) -> Iterator[Row]:
    chosen = listed("transposes", options.device)[1:11:3] + listed("hadamard", options.device)[1:5:3]
    rtkernels.warm_up([case.problem for case in chosen], options.device)
    for case in chosen:
        row: Row = {"case": case.name}
        with recorded(row, "rtkernels"):
            with torch.device(options.device):
                sets = rotation(case.tensors())
            before = rtkernels.stats()
            rtkernels.freeze()
            try:
                row["frozen_us"] = time_us(case.ours, sets)
            finally:
                rtkernels.unfreeze()
            row["fallbacks"] = rtkernels.stats().fallbacks - before.fallbacks
            row["unfrozen_us"] = time_us(case.ours, sets)
        yield row

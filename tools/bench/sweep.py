"""The section that times the default config against every config of a grid."""

import dataclasses
import functools
import itertools
import statistics
from argparse import Namespace
from collections.abc import Iterator

import torch

import rtkernels
from cases import Case
from harness import Buffers, Row, recorded, rotation, time_us
from kernels import listed
from rtkernels import Config

MARGIN = 1.05
FINALISTS = 3
SIDES = (16, 32, 64, 128, 256, 512)
TILE_BYTES = range(4 << 10, (32 << 10) + 1)
THREAD_BYTES = range(16, 256 + 1)


def _tiles(src: torch.Tensor) -> list[Config]:
    size = src.element_size()
    down, across = ([side for side in SIDES if min(64 // size, extent) <= side <= extent] for extent in src.shape)
    return [
        Config(block_m=m, block_n=n, num_warps=warps, num_stages=stages)
        for m, n, warps, stages in itertools.product(down, across, (2, 4, 8, 16), (1, 4))
        if m * n * size in TILE_BYTES and m * n * size // (32 * warps) in THREAD_BYTES
    ]


def _rows(whole: bool) -> list[Config]:
    """A row that is quantised whole decides the warps, and may be shared by a cluster."""
    blocks = [(0, ctas) for ctas in (1, 2, 4, 8)] if whole else [(4, 0), (8, 0)]
    return [
        Config(block_m=m, block_n=n, num_warps=warps, num_stages=stages, num_ctas=ctas)
        for m, n, stages, (warps, ctas) in itertools.product(
            (1, 4, 16, 1024), (256, 512, 1024, 2048), (1, 2, 3), blocks
        )
    ]


def _text(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in dataclasses.asdict(config).items() if value)


def _compare(case: Case, sets: list[Buffers], device: str) -> Row:
    if case.problem.startswith("transpose"):
        grid = _tiles(sets[0][0])
    else:
        grid = _rows("quantize" in case.problem and sets[0][2].shape[1] == 1)
    rtkernels.warm_up([f"{case.problem} {_text(config)}" for config in grid], device)

    def time_of(config: Config) -> float:
        return time_us(functools.partial(case.ours, config=config), sets)

    # The least of many noisy times is too low, so the best few are timed again, in turns with the default.
    finalists = [Config(), *sorted(grid, key=time_of)[:FINALISTS]]
    rounds = [[time_of(config) for config in finalists] for _ in range(3)]
    times = dict(zip(finalists, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    best = min(times, key=times.__getitem__)
    ratio = times[Config()] / times[best]
    return {
        "tried": len(grid),
        "default_us": times[Config()],
        "best_us": times[best],
        "config": _text(best) or "the default",
        "default_over_best": ratio,
        "met": ratio <= MARGIN,
    }


def sweep(options: Namespace) -> Iterator[Row]:
    for case in listed("transposes", options.device) + listed("hadamard", options.device):
        if not case.target and not case.lead:
            continue
        row: Row = {"case": case.name}
        with recorded(row, "sweep"):
            with torch.device(options.device):
                sets = rotation(case.tensors())
            row |= _compare(case, sets, options.device)
        torch.cuda.empty_cache()
        yield row

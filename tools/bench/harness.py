"""Times a function as the library times itself: a replayed graph, rotating over 400 MB of buffers, the median."""

import math
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Row = dict[str, Any]
Buffers = tuple[torch.Tensor, ...]
Kernel = Callable[..., object]

ROTATION_BYTES = 400_000_000
MOST_SETS = 512  # A tiny problem is bound by latency, and cannot fill the rotation anyway.
LEAST_CALLS = 8  # In a graph, so that the gap between two replays counts for little.
REPLAYS = 9
CPU_ROUNDS = 3
CPU_SECONDS = 0.5  # After which no further round starts.


@contextmanager
def recorded(row: Row, what: str) -> Iterator[None]:
    """Notes a failure in the row, and lets the run go on."""
    try:
        yield
    except Exception as error:
        row.setdefault("errors", {})[what] = f"{type(error).__name__}: {error}"[:400]
        place = traceback.extract_tb(error.__traceback__)[-1]
        print(f"FAILED {row.get('case', '')} {what} in {place.name}: {row['errors'][what]}", flush=True)


def rotation(first: Buffers) -> list[Buffers]:
    """Enough copies of a call's tensors that no cache holds them."""
    count = min(math.ceil(ROTATION_BYTES / sum(tensor.nbytes for tensor in first)), MOST_SETS)
    return [first] + [tuple(tensor.clone() for tensor in first) for _ in range(count - 1)]


def time_us(kernel: Kernel, sets: list[Buffers]) -> float:
    """Microseconds a call. The first call, which may compile, is not timed."""
    kernel(*sets[0])
    return round(_time_graph(kernel, sets) if sets[0][0].is_cuda else _time_host(kernel, sets), 3)


def _time_host(kernel: Kernel, sets: list[Buffers]) -> float:
    times = []
    while len(times) < CPU_ROUNDS and sum(times) < CPU_SECONDS:
        start = time.perf_counter()
        for buffers in sets:
            kernel(*buffers)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6 / len(sets)


def _time_graph(kernel: Kernel, sets: list[Buffers]) -> float:
    calls = sets * math.ceil(LEAST_CALLS / len(sets))
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # Not torch.cuda.graph, which collects garbage and empties the allocator each time.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            for buffers in calls:
                kernel(*buffers)
        finally:
            graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    graph.replay()
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, events[:-1], events[1:])) * 1e3 / len(calls)

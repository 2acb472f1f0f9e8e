"""Times a step through each of the interfaces, and a copy of as many bytes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

import rtkernels
import rtkernels.torch
from harness import MOST_SETS, ROTATION_BYTES, time_us
from steps import Step, Tensors


def _flat(results: Any, prefix: str = "") -> Tensors:
    flat = {}
    for name, value in results._asdict().items():
        flat |= (
            _flat(value, f"{name}.") if isinstance(value, tuple) else {} if value is None else {prefix + name: value}
        )
    return flat


@functools.cache
def copy_us(size: int, device: str) -> float:
    return rtkernels.report.bench(f"copy dtype=u8 n={max(size // 32, 1) * 16}", device)["copy_us"]


class StepTimer:
    def __init__(self, step: Step, m: int, device: str) -> None:
        self._step, self._recipe, self._device = step, rtkernels.torch.Recipe(step.text), device
        rtkernels.warm_up(step.line.format(m=m), device)
        first = self._with_outputs(m)
        size = sum(tensor.nbytes for name, tensor in first.items() if name != "cos_sin")
        self.bytes = round(size * step.live(m))
        more = min(math.ceil(ROTATION_BYTES / self.bytes), MOST_SETS, 8 * ROTATION_BYTES // size + 1) - 1
        self.sets = [first, *(self._with_outputs(m) for _ in range(more))]

    def _with_outputs(self, m: int) -> Tensors:
        with torch.device(self._device):
            given = self._step.tensors(m)
        return given | _flat(self._recipe(**given))

    def time(self, call: Callable[..., object]) -> float:
        """The call takes the inputs and the outputs by name."""
        names = list(self.sets[0])
        return time_us(
            lambda *tensors: call(**dict(zip(names, tensors, strict=True))), [tuple(own.values()) for own in self.sets]
        )

    def copy(self) -> float:
        return copy_us(self.bytes, self._device)

    def plain(self, **launch: Any) -> float:
        return self.time(functools.partial(rtkernels.Recipe(self._step.text), **launch))

    def eager(self, **launch: Any) -> float:
        return self.time(functools.partial(self._recipe, **launch))

    def compiled(self, **launch: Any) -> float:
        """It allocates its outputs, as compiled code would."""
        torch.compiler.reset()
        with torch.device(self._device):
            names = list(self._step.tensors(1))
        compiled = torch.compile(lambda tensors: self._recipe(**tensors, **launch), dynamic=False, fullgraph=True)
        kept: list[object] = []  # Or every call would write to the same memory, which the cache would hold.
        return self.time(lambda **tensors: kept.append(compiled({name: tensors[name] for name in names})))

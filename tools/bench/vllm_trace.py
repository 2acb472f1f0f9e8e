"""Finds in a profiler's trace how long a step spends between its matrix products and attention."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_HEAVY = re.compile("cutlass_3x|GemmUniversal|nvjet|fused_moe_kernel|sm90_fp8_gemm|FlashAttnFwd|unified_attention")


def _is_heavy(kernel: Event) -> bool:
    return bool(_HEAVY.search(kernel["name"]))


@dataclasses.dataclass(frozen=True)
class Step:
    kernels: list[Event]  # By their starts.

    @property
    def us(self) -> float:
        return max(kernel["ts"] + kernel["dur"] for kernel in self.kernels) - self.kernels[0]["ts"]

    @property
    def between_us(self) -> float:
        """Kernels overlap under dependent launch, so this is the time that no heavy kernel covers."""
        covered, until = 0.0, 0.0
        for kernel in filter(_is_heavy, self.kernels):
            end = max(until, kernel["ts"] + kernel["dur"])
            covered, until = covered + end - max(until, kernel["ts"]), end
        return self.us - covered

    @property
    def launches_between(self) -> int:
        return sum(not _is_heavy(kernel) for kernel in self.kernels)

    def timeline(self) -> str:
        start = self.kernels[0]["ts"]
        return "".join(f"{one['ts'] - start:9.1f} {one['dur']:7.1f} {one['name'][:150]}\n" for one in self.kernels)


def _from_first_to_last_product(kernels: list[Event]) -> list[Event]:
    """Around those, the GPU waits for the scheduler and the sampler."""
    heavy = [at for at, kernel in enumerate(kernels) if _is_heavy(kernel)]
    return kernels[heavy[0] : heavy[-1] + 1]


def median_step(trace: Path) -> Step:
    """A step is a range named "prefill", or else the replay of a graph."""
    events = json.loads(trace.read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    kernels.sort(key=lambda kernel: kernel["ts"])
    prefills = [event for event in events if event.get("cat") == "user_annotation" and event["name"] == "prefill"]
    replays = [event["args"]["correlation"] for event in events if "GraphLaunch" in event.get("name", "")]
    if prefills:
        within = [[one for one in kernels if 0 <= one["ts"] - span["ts"] <= span["dur"]] for span in prefills]
        steps = [Step(_from_first_to_last_product(some)) for some in within]
    else:
        steps = [Step([one for one in kernels if one["args"]["correlation"] == replay]) for replay in replays]
    return sorted(steps, key=lambda step: step.between_us)[len(steps) // 2]

"""Times the steps of a real vLLM with the plug-in and without. docs/vllm.md gives the method.

The engines start together, which is most of the time taken, and then measure one at a time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vllm_cases import BATCHES, CASES, READY, VARIANTS
from vllm_trace import median_step

ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # The profiler sees only its own process.
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "TEARDOWN_CUPTI": "0",  # CUDA graphs do not survive the profiler's teardown.
    "DISABLE_CUPTI_LAZY_REINIT": "1",
    "OMP_NUM_THREADS": "2",
    # Loopback only: no usage statistics, and no probing for this machine's address.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
STEPS = (*(f"batch {batch}" for batch in BATCHES), "prefill")


class Engine:
    def __init__(self, case: str, variant: str, scratch: Path, out: Path) -> None:
        self.name = f"{case} {variant}"
        self.folder, self.log = scratch / f"{case}-{variant}", out / f"{case}-{variant}.log"
        self.folder.mkdir()
        own = {
            "RTK_VLLM": str(int(variant == "rtk")),
            "VLLM_CACHE_ROOT": str(self.folder / "vllm"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
        }
        command = [sys.executable, Path(__file__).with_name("vllm_engine.py"), case, variant, self.folder]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | ENVIRONMENT | own, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def is_starting(self) -> bool:
        return self.process.poll() is None and READY not in self.log.read_text(errors="replace")

    def measure(self) -> None:
        """It does not wait for the engine's slow shutdown."""
        result = self.folder / "result.json"
        if self.process.poll() is None and self.process.stdin is not None:
            self.process.stdin.close()
        while self.process.poll() is None and not (result.exists() and result.stat().st_size):
            time.sleep(0.1)
        self.process.kill()
        self.result = json.loads(result.read_text()) if result.exists() else None

    def times(self, step: str) -> tuple[float, float, int]:
        """The step, the time between its products, and the launches there. Its timeline goes beside the log."""
        median = median_step(self.folder / f"{step}.json")
        with self.log.with_suffix(".txt").open("a") as timelines:
            timelines.write(f"{step}: start and length in us, and kernel\n{median.timeline()}")
        return self.result.get(step, median.us), median.between_us, median.launches_between

    def distance(self, other: "Engine") -> float:
        pairs = zip(self.result["log_probabilities"], other.result["log_probabilities"], strict=True)
        return statistics.fmean(abs(one - another) for one, another in pairs)


def report(case: str, engines: dict[str, Engine]) -> None:
    stock, ours = engines["stock"], engines["rtk"]
    print(f"\n{case}, on {stock.result['card']}; stock -> with the plug-in")
    for step in STEPS:
        (us, between, launches), (our_us, our_between, our_launches) = stock.times(step), ours.times(step)
        print(
            f"  {step:9} step {us:7.0f} -> {our_us:7.0f} us, between {between:6.1f} -> {our_between:6.1f} us "
            f"({our_between / between:.2f}), launches {launches} -> {our_launches}"
        )
    for variant, engine in engines.items():
        if engine is not stock:
            print(f"  mean distance of a log-probability from stock's: {variant} {engine.distance(stock):.4f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the logs and the timelines")
    parser.add_argument("--times-only", action="store_true", help="start no third engine to compare the logits with")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    variants = VARIANTS[:2] if options.times_only else VARIANTS
    with tempfile.TemporaryDirectory() as scratch:
        cases = {
            case: {variant: Engine(case, variant, Path(scratch), options.out) for variant in variants}
            for case in options.cases
        }
        every = [engine for engines in cases.values() for engine in engines.values()]
        while any(engine.is_starting() for engine in every):
            time.sleep(0.5)
        for case, engines in cases.items():
            for engine in engines.values():
                engine.measure()
            finished = {variant: engine for variant, engine in engines.items() if engine.result is not None}
            if {"stock", "rtk"} <= set(finished):
                report(case, finished)
    for engine in every:
        if engine.result is None:
            print(f"{engine.name} failed: see {engine.log}", file=sys.stderr)
    return any(engine.result is None for engine in every)


if __name__ == "__main__":
    sys.exit(main())

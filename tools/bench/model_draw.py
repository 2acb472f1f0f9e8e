"""The section `models`: a seeded draw of the calls that today's open models make, each beside its tuned config."""

import math
import random
import statistics
from argparse import Namespace
from collections.abc import Iterator

import rtkernels
import steps
from harness import Row, recorded
from step_timer import StepTimer

HIDDEN = (896, 1024, 1152, 1536, 2048, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 5376, 6144, 7168, 8192)
MLP = (768, 1408, 1536, 2048, 2880, 4864, 6144, 8960, 11008, 12288, 14336, 17408, 18944, 21504, 25600, 28672)
VISION = (768, 1024, 1152, 1280, 1536, 3072, 5120)
HEADS = ((14, 2, 64), (64, 8, 64), (16, 8, 128), (28, 4, 128), (32, 4, 128), (32, 8, 128), (64, 8, 128), (16, 8, 256))
EXPERTS = ((8, 4096, 2), (64, 2048, 6), (128, 2048, 8), (128, 4096, 8), (256, 7168, 8), (384, 7168, 8), (512, 2048, 10))
SINKS = ("store", "quantize", "quantize", "quantize group=128", "quantize group=128", "quantize to=i8",
         "quantize like=vllm_static", "quantize format=mxfp8 scale_layout=swizzled",
         "quantize format=nvfp4 scale_layout=swizzled")  # fmt: skip
INTERFACES = ("C++", "Python", "C++", "PyTorch", "C++", "Python", "C++", "PyTorch", "C++", "compiled")

BOUND_BY_MEMORY = 16 << 20  # A call that moves fewer bytes spends over a quarter of its time starting and ending.
MEDIAN_TARGET, WORST_TARGET, NEAR_TUNED, NEAR_TUNED_TARGET = 0.93, 0.70, 1.05, 0.9
TUNING_SECONDS = 3  # A round of compiles takes up to one.
WORST = 10


class Draw(random.Random):
    def tokens(self) -> int:
        """Half are batches of decoding and half prompts. Within either, each octave is as likely as any other."""
        least, most = self.choice(((1, 512), (512, 8192)))
        return round(math.exp(self.uniform(math.log(least), math.log(most))))

    def _quantized(self, stages: str, n: int, dtype: str) -> steps.Step:
        sink = self.choice(SINKS if stages else SINKS[1:])
        rotates = self.random() < 0.15 and n % 128 == 0 and "format" not in sink
        text = " | ".join(filter(None, [stages, "rotate width=128" * rotates, sink]))
        return steps.rows(text, n, dtype, "pre" * (rotates and self.random() < 0.5))

    def step(self) -> steps.Step:
        dtype, choice = self.choice(("bf16", "bf16", "bf16", "f16")), self.choice
        kind = self.choices(("norm", "gate", "quantiser", "attention", "experts", "vision"), (5, 4, 2, 3, 3, 3))[0]
        if kind == "norm":
            stages = choice(
                (
                    "rms_norm",
                    *["add_residual | rms_norm"] * 3,
                    "sandwich_norm | add_residual | rms_norm weight_offset=1",
                )
            )
            return self._quantized(stages, choice(HIDDEN), dtype)
        if kind == "gate":
            activation = choice(("silu", "silu", "silu", "gelu_tanh", "swiglu_oai clamp=7"))
            return self._quantized(f"act_and_mul activation={activation}", choice(MLP), dtype)
        if kind == "quantiser":
            return self._quantized("", choice(HIDDEN), dtype)
        if kind == "attention":
            cache = choice(("bf16", "bf16", "fp8", "fp8", "rotated"))
            return steps.attention(
                *choice(HEADS), dtype, choice((True, False)), cache, cache == "fp8" and choice((True, False))
            )
        if kind == "experts":
            experts, n, k = choice(EXPERTS)
            routers = [
                steps.route(experts, n, k, dtype, layout, grouped=experts == 256) for layout in ("packed", "sorted")
            ]
            return choice((choice(routers), steps.combine(n, k, dtype, choice(SINKS[:4]))))
        n, sink, activation = choice(VISION), choice(SINKS[:2]), choice(("gelu", "gelu_tanh", "quick_gelu"))
        return choice((
            steps.rows(f"add_residual | layer_norm | {sink}", n, dtype, "bias"),
            steps.rows(f"add_residual | layer_norm | modulate | {sink}", n, dtype, "residual_gate"),
            steps.rows(f"act activation={activation} | {sink}", 4 * n, dtype, choice(("", "act_bias"))),
        ))  # fmt: skip


def calls(seed: int, count: int) -> list[tuple[steps.Step, int]]:
    draw = Draw(seed)
    drawn = [(draw.step(), draw.tokens()) for _ in range(count)]
    return list({step.line.format(m=m): (step, m) for step, m in drawn}.values())


def _measure(step: steps.Step, m: int, interface: str, device: str) -> Row:
    row: Row = {"case": step.name, "rows": m, "interface": interface, "problem": step.line.format(m=m)}
    with recorded(row, interface):
        if interface == "C++":
            report = rtkernels.report.bench(row["problem"], device)
            size, us, copy_us = report["gb_per_s"] * report["us"] * 1e3, report["us"], report["copy_us"]
        else:
            timer = StepTimer(step, m, device)
            time = {"Python": timer.plain, "PyTorch": timer.eager, "compiled": timer.compiled}[interface]
            size, us, copy_us = timer.bytes, time(), timer.copy()
        row |= {"MB": size / 1e6, "us": us, "fraction_of_copy": copy_us / us}
    return row


def _verdict(case: str, key: str, value: float, target: float) -> Row:
    return {"case": case, key: value, "target": target, "met": value >= target}


def models(options: Namespace) -> Iterator[Row]:
    """The medians, and then the worst cases and the defaults that are furthest from their tuned configs."""
    drawn = calls(options.seed, options.count)
    lines = [step.line.format(m=m) for step, m in drawn]
    rtkernels.warm_up(lines, options.device)
    rows = [_measure(step, m, INTERFACES[at % len(INTERFACES)], options.device) for at, (step, m) in enumerate(drawn)]
    yield from (row for row in rows if "errors" in row)
    timed = [row for row in rows if "errors" not in row]
    compared = timed[: options.tuned]
    results = rtkernels.autotune([row["problem"] for row in compared], options.device, seconds=TUNING_SECONDS)
    for row, tuned in zip(compared, results, strict=True):
        row |= {
            "default_over_tuned": tuned.default_us / tuned.best_us,
            "tried": tuned.tried,
            "tuned": str(tuned.config),
        }

    large = [row for row in timed if row["MB"] * 1e6 >= BOUND_BY_MEMORY]
    groups = {f"all {len(timed)}, with seed {options.seed}": timed, f"the {len(large)} of 16 MiB or more": large}
    groups |= {
        f"those through {name}": [row for row in timed if row["interface"] == name]
        for name in dict.fromkeys(INTERFACES)
    }
    for name, some in groups.items():
        if some:
            median = statistics.median(row["fraction_of_copy"] for row in some)
            yield _verdict(f"the median of {name}", "fraction_of_copy", median, MEDIAN_TARGET)
    near = statistics.fmean(row["default_over_tuned"] <= NEAR_TUNED for row in compared)
    yield _verdict(
        f"of {len(compared)} defaults, those within 5% of their tuned configs", "share", near, NEAR_TUNED_TARGET
    )
    share = statistics.fmean(row["fraction_of_copy"] >= WORST_TARGET for row in timed)
    yield _verdict("the calls that reach 0.70 of a copy", "share", share, 1)
    for some in (large, [row for row in timed if row not in large]):
        for row in sorted(some, key=lambda row: row["fraction_of_copy"])[:WORST]:
            yield row | {"target": WORST_TARGET, "met": row["fraction_of_copy"] >= WORST_TARGET}
    yield from sorted(compared, key=lambda row: -row["default_over_tuned"])[:WORST]

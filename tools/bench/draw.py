"""The section that looks for cliffs: a seeded draw of shapes, types and layouts over every op on one device."""

import math
import random
import statistics
from argparse import Namespace
from collections.abc import Iterator

import rtkernels
from harness import Row, recorded

LEAST_BYTES = 64 << 20  # A call that moves fewer is bound by latency as well.
MOST_BYTES = 256 << 20
WORST = 10
MEDIAN_TARGET, WORST_TARGET = 0.92, 0.70

BYTES = {"u8": 1, "e4m3": 1, "f16": 2, "bf16": 2, "f32": 4, "i64": 8}
FLOATS = ("bf16", "bf16", "f16", "f32")
MODEL_SIZES = (2048, 2880, 3072, 3584, 4096, 5120, 7168, 8192, 11008, 14336, 18944, 28672)
ROW_OPS = ("hadamard", "quantize", "dequantize", "rms_norm", "act_and_mul", "tensor_scale")
FUSED_QUANTIZERS = ("hadamard_quantize", "rms_norm_quantize", "act_and_mul_quantize")
MATRIX_OPS = ("transpose_copy", "transpose_add", "transpose_quantize", "grouped_transpose", "copy", "reduce_into")

# A format's options, and what a row's length has to be a multiple of.
FORMATS = {
    "group=0": 1,
    "group=128": 1,
    "group=128 format=int4": 2,
    "format=mxfp8": 32,
    "format=mxfp4": 32,
    "format=nvfp4 scale_layout=swizzled": 16,
}


class Draw(random.Random):
    def between(self, least: int, most: int) -> int:
        """Each octave is as likely as any other."""
        return round(math.exp(self.uniform(math.log(least), math.log(most))))

    def side(self, least: int, most: int) -> int:
        """Half of all sides are whole tiles or vectors, and the rest are any number."""
        step = self.choice((1, 1, 16, 256))
        side = self.between(least, most)
        return side // step * step or side

    def elements(self, dtype: str) -> int:
        """So many that the input alone is within the bounds."""
        return self.between(LEAST_BYTES, MOST_BYTES) // BYTES[dtype]

    def matrices(self, op: str) -> str:
        computes = op in ("transpose_add", "transpose_quantize", "reduce_into")
        dtype = self.choice(FLOATS if computes else tuple(BYTES))
        elements = self.elements(dtype)
        if op == "grouped_transpose":
            m, n = self.side(64, 4096), self.side(64, 4096)
            return f"dtype={dtype} count={math.ceil(elements / (m * n))} m={m} n={n}"
        batch = self.choice((1, self.between(2, 65536)))
        short = self.side(2, math.isqrt(elements // batch))
        m, n = self.sample((short, math.ceil(elements / (batch * short))), 2)
        is_view = op in ("copy", "reduce_into") and self.random() < 0.5  # Its source is contiguous along k.
        return f"dtype={dtype} batch={batch} {'k' if is_view else 'm'}={m} n={n}" + " op=add" * (op == "reduce_into")

    def rows(self, op: str) -> str:
        dtype = self.choice(FLOATS)
        options, multiple = self.choice(list(FORMATS.items())) if op.endswith("quantize") else ("", 1)
        n = self.choice((self.choice(MODEL_SIZES), self.side(64, 32768)))
        if op not in ("quantize", "dequantize", "tensor_scale"):
            width = self.choice((32, 128, 1024, 384) if op.startswith("hadamard") else (1, 1, 128))
            options, multiple = f"{options} width={width}", math.lcm(multiple, width)
        if op.startswith("rms_norm"):
            options += f" residual={self.choice(('true', 'false'))}"
        n = math.ceil(n / multiple) * multiple
        return f"dtype={dtype} m={math.ceil(self.elements(dtype) / n)} n={n} {options}"


def problems(seed: int, count: int) -> list[str]:
    """The ops take turns."""
    draw = Draw(seed)
    ops = (MATRIX_OPS + ROW_OPS + FUSED_QUANTIZERS) * count
    drawn = []
    for op in ops[:count]:
        fields = draw.matrices(op) if op in MATRIX_OPS else draw.rows(op)
        layout = draw.choices(("", "layout=unaligned"), weights=(7, 1))[0]
        drawn.append(" ".join(f"{op} {fields} {layout}".split()))
    return drawn


def draw(options: Namespace) -> Iterator[Row]:
    """The median, and then the worst cases."""
    drawn = problems(options.seed, options.count)
    rtkernels.warm_up(drawn, options.device)
    timed = []
    for problem in drawn:
        row: Row = {"case": problem}
        with recorded(row, "bench"):
            report = rtkernels.report.bench(problem, options.device)
            timed.append(row | {key: report[key] for key in ("us", "copy_us", "fraction_of_copy")})
        if "errors" in row:
            yield row
    median = statistics.median(row["fraction_of_copy"] for row in timed)
    name = f"the median of {len(timed)}, with seed {options.seed}"
    yield {"case": name, "fraction_of_copy": median, "target": MEDIAN_TARGET, "met": median >= MEDIAN_TARGET}
    for row in sorted(timed, key=lambda row: row["fraction_of_copy"])[:WORST]:
        yield row | {"target": WORST_TARGET, "met": row["fraction_of_copy"] >= WORST_TARGET}

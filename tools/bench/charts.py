"""Draws the benchmark's results."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from render import Row

COLOURS = {
    "rtkernels": "#0969da",
    "humming": "#d55e00",
    "triton": "#e69f00",
    "cuda": "#009e73",
    "torch.compile": "#cc79a7",
    "eager": "#999999",
}
LABELS = {"humming": "Humming", "triton": "Triton", "cuda": "CUDA, 4 values a lane", "eager": "PyTorch eager"}
CHARTED = (
    "copy bf16 50304x768",
    "copy e4m3 8192x50304",
    "copy bf16 2097152x16",
    "copy bf16 8191x8193",
    "add bf16 50257x768",
    "rotate+quantize 8192x17408",
    "rotate+scale 8192x17408",
    "transpose_quantize 8192x8192",
)
WIDTH_INCHES = 8


def fractions_of_copy(results: Row) -> Figure:
    """A bar for each contender, as a fraction of the speed of a copy."""
    timed = [row for rows in results["sections"].values() for row in rows if row.get("times") and "copy_us" in row]
    rows = [row for row in timed if row["case"] in CHARTED and row not in results["sections"].get("cpu", [])] or timed
    if not rows:
        raise ValueError("there is nothing to chart: measure the section transposes, hadamard or cpu")
    bars: dict[str, list[tuple[int, float]]] = {}
    middles, y = [], 0
    for row in rows:
        names = [name for name in COLOURS if name in row["times"]]
        for at, name in enumerate(names):
            bars.setdefault(name, []).append((y + at, row["copy_us"] / row["times"][name]))
        middles.append(y + (len(names) - 1) / 2)
        y += len(names) + 1

    figure = Figure((WIDTH_INCHES, 1 + y / 7), layout="constrained")
    plot = figure.subplots()
    for name, points in bars.items():
        drawn = plot.barh(*zip(*points, strict=True), color=COLOURS[name], label=LABELS.get(name, name))
        plot.bar_label(drawn, fmt="%.2f", fontsize=8, padding=2)
    cases = [f"transpose {row['case']}" if row["case"].startswith(("copy", "add")) else row["case"] for row in rows]
    plot.set_yticks(middles, cases)
    plot.invert_yaxis()
    plot.axvline(1, color="#cccccc", linestyle="--", zorder=0)
    figure.legend(loc="outside lower center", ncols=len(bars))
    figure.suptitle(f"Speed as a fraction of a plain copy, on {results['about']['model']}")
    return figure


def times_by_tokens(results: Row) -> Figure:
    """A plot for each case of the section `tokens`, two abreast, on logarithmic axes."""
    cases: dict[str, list[Row]] = {}
    for row in results["sections"].get("tokens", []):
        if row.get("times"):
            cases.setdefault(f"{row['case']}, {row['n']} columns", []).append(row)
    if not cases:
        raise ValueError("there is nothing to chart: measure the section tokens")
    down = math.ceil(len(cases) / 2)
    figure = Figure((WIDTH_INCHES, 1 + 2.5 * down), layout="constrained")
    legend = {}
    for at, (title, rows) in enumerate(cases.items()):
        plot = figure.add_subplot(down, 2, at + 1, title=title, xscale="log", yscale="log")
        for axis in (plot.xaxis, plot.yaxis):
            axis.set_major_formatter(ScalarFormatter())
        for name, colour in COLOURS.items():
            for key, style in ((name, "-"), (f"{name} pdl", "--")):
                if points := [(row["rows"], row["times"][key]) for row in rows if key in row["times"]]:
                    (line,) = plot.plot(*zip(*points, strict=True), style, color=colour)
                    legend.setdefault(LABELS.get(name, name), line)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend))
    figure.suptitle(f"Time in µs against tokens, on {results['about']['model']}. Dashed lines have dependent launch.")
    return figure


def save(figure: Figure, path: Path) -> None:
    """As SVG whose text stays text, and which is the same for the same results."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rtkernels"}):
        figure.savefig(path, format="svg", metadata={"Date": None})

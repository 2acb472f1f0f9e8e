"""Draws results as SVG. It needs no package but Python's own."""

import math
from html import escape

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
WIDTH, LEFT, TOP, FULL, BAR = 760, 220, 66, 470, 11
PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 300, 190, 56


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def _document(title: str, rows: list[Row], height: int, parts: list[str]) -> str:
    """The title and a legend of the contenders in `rows`, above `parts`."""
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(16, 24, title, 'font-size="15" font-weight="bold"'),
    ]
    x = 16
    for name in (name for name in COLOURS if any(name in row["times"] for row in rows)):
        label = LABELS.get(name, name)
        lines += [_box(x, 37, 10, COLOURS[name]), _text(x + 15, 46, label)]
        x += 36 + 7 * len(label)
    return "\n".join([*lines, *parts, "</svg>\n"])


def fractions_of_copy(results: Row) -> str:
    """A bar for each contender, as a fraction of the speed of a copy."""
    timed = [row for rows in results["sections"].values() for row in rows if row.get("times") and "copy_us" in row]
    rows = [row for row in timed if row["case"] in CHARTED and row not in results["sections"].get("cpu", [])] or timed
    if not rows:
        raise ValueError("there is nothing to chart: measure the section transposes, hadamard or cpu")
    parts = []
    y = TOP
    for row in rows:
        names = [name for name in COLOURS if name in row["times"]]
        label = f"transpose {row['case']}" if row["case"].startswith(("copy", "add")) else row["case"]
        parts.append(_text(LEFT - 8, y + BAR * len(names) / 2 + 4, label, 'text-anchor="end"'))
        for name in names:
            fraction = row["copy_us"] / row["times"][name]
            length = min(fraction, 1.08) * FULL
            parts.append(_box(LEFT, y, length, COLOURS[name]))
            parts.append(_text(LEFT + length + 4, y + 9, f"{fraction:.2f}", 'font-size="10"'))
            y += BAR
        y += 12
    ceiling = f'<path d="M{LEFT + FULL} {TOP - 6}V{y - 6}" stroke="#cccccc" stroke-dasharray="3"/>'
    title = f"Speed as a fraction of a plain copy, on {results['about']['model']}"
    return _document(title, rows, y, [ceiling, *parts])


def _plot(rows: list[Row], left: int, top: int) -> list[str]:
    """One case's times against its numbers of tokens, on logarithmic axes."""
    octaves = max(math.log2(max(row["rows"] for row in rows)), 1)
    times = [us for row in rows for us in row["times"].values()]
    decades = max(math.ceil(math.log10(max(times))), 1)
    least = min(1, *times)  # A few rows can take less than 1 µs.
    bottom = top + PLOT_HEIGHT

    def x(tokens: int) -> float:
        return left + math.log2(tokens) / octaves * PLOT_WIDTH

    def y(us: float) -> float:
        return bottom - math.log(us / least, 10**decades / least) * PLOT_HEIGHT

    parts = [_text(left, top - 8, f"{rows[0]['case']}, {rows[0]['n']} columns", 'font-weight="bold"')]
    for us in (10**decade for decade in range(decades + 1)):
        parts.append(f'<path d="M{left} {y(us):.0f}h{PLOT_WIDTH}" stroke="#dddddd"/>')
        parts.append(_text(left - 6, y(us) + 4, str(us), 'text-anchor="end"'))
    for tokens in (2**octave for octave in range(0, int(octaves) + 1, 2)):
        parts.append(_text(x(tokens), bottom + 16, str(tokens), 'text-anchor="middle"'))
    for name, colour in COLOURS.items():
        for key, dashes in ((name, "none"), (f"{name} pdl", "4")):
            if points := [f"{x(row['rows']):.1f},{y(row['times'][key]):.1f}" for row in rows if key in row["times"]]:
                style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
                parts.append(f'<polyline points="{" ".join(points)}" {style}/>')
    return parts


def times_by_tokens(results: Row) -> str:
    """A plot for each case of the section `tokens`, two abreast."""
    rows = [row for row in results["sections"].get("tokens", []) if row.get("times")]
    if not rows:
        raise ValueError("there is nothing to chart: measure the section tokens")
    cases: dict[tuple[str, int], list[Row]] = {}
    for row in rows:
        cases.setdefault((row["case"], row["n"]), []).append(row)
    pitch = PLOT_HEIGHT + MARGIN
    parts = []
    for at, of_case in enumerate(cases.values()):
        parts += _plot(of_case, MARGIN + at % 2 * WIDTH // 2, TOP + 20 + at // 2 * pitch)
    title = f"Time in µs against tokens, on {results['about']['model']}. Dashed lines have dependent launch."
    return _document(title, rows, TOP + math.ceil(len(cases) / 2) * pitch, parts)
